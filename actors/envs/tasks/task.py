"""What the built-in tasks have in common: a fixed set of agents that all act on every step."""

import numpy as np

from actors.envs.interface import Environment
from protos.arrays import Floats
from protos.errors import InputError
from protos.spec import EnvSpec


class Task(Environment):
    def __init__(self, spec: EnvSpec, episode_steps: int, seed: int) -> None:
        self.spec = spec
        self._episode_steps = episode_steps
        self._random = np.random.default_rng(seed)
        self._agents = np.arange(spec.agents, dtype=np.int64)
        self._observation_shape = (spec.agents, spec.observation_size)
        self._action_shape = (spec.agents, spec.action_size)

    def close(self) -> None:
        """A task holds nothing but arrays."""

    def _checked(self, actions: Floats) -> Floats:
        """Compiled code checks no bounds, and would be compiled again for another type of array."""
        actions = np.array(actions, np.float32, order="C")
        if actions.shape != self._action_shape:
            raise InputError(
                f"{self.spec.name} takes actions of shape {list(self._action_shape)}, "
                f"not {list(actions.shape)}. Give one row for each agent."
            )
        return actions
