"""What a policy consists of, which is all that its formats need to know."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from volley_core.policy.graph_network import GraphNetwork
from volley_core.policy.mlp_network import MlpNetwork
from volley_core.spaces import Space
from volley_core.spec import (
    ActionSpec,
    Bounds,
    EnvSpec,
    Shapes,
    vector_sensors,
)

Networks = tuple[MlpNetwork | GraphNetwork, ...]
"""All of one class."""


@dataclass(frozen=True, eq=False)
class PolicyContents:
    """One network that all agents share, or one for each agent of a scene, in order."""

    networks: Networks
    sensors: Shapes
    action_low: Bounds
    action_high: Bounds
    environment: str = ""
    run_id: str = ""
    version: int = 0
    updates: int = 0
    branches: tuple[int, ...] = ()
    agent_branches: tuple[tuple[int, ...], ...] = ()
    """Both are as in `ActionSpec`."""
    sensor_names: tuple[str, ...] = ()
    """Empty where they are obs_0, obs_1 and so on."""
    observation_space: Space | None = None
    action_space: Space | None = None
    """Either is None where the values are a plain array."""
    imported: bool = False
    """Whether it is an imported model's graph. A run can learn to act as that does, but cannot copy it."""
    joins_vectors: bool = False
    """Whether the imported model takes all vector sensors as one input, before the others."""
    samples: bool = False
    """Whether it draws its discrete choices by their probabilities. Otherwise it takes the best ones."""
    may_have_misread: bool = False
    """Whether it learnt from Unity's pictures under Volley 0.2.0 or earlier. See `EnvSpec.once_misread`."""

    @classmethod
    def for_environment(cls, networks: Networks, spec: EnvSpec) -> Self:
        actions, named = spec.actions, [sensor.name for sensor in spec.sensors]
        seen, taken = spec.observation_space, spec.action_space
        return cls(
            networks,
            spec.shapes,
            actions.low,
            actions.high,
            spec.name,
            branches=actions.branches,
            agent_branches=actions.agent_branches,
            sensor_names=() if named == [s.name for s in vector_sensors(spec.shapes)] else tuple(named),
            observation_space=None if seen and seen.is_vector else seen,
            action_space=None if taken and taken.is_vector else taken,
        )

    @property
    def shared(self) -> bool:
        return self.networks[0].drives is None

    @property
    def learnt_unity_pictures(self) -> bool:
        """Other environments' pictures come with an observation space."""
        has_pictures = any(sensor.is_spatial for each in self.graph_networks for sensor in each.sensors)
        return has_pictures and self.observation_space is None and not self.imported

    @property
    def observation_size(self) -> int:
        return sum(math.prod(shape) for shape in self.sensors)

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(self.action_low, self.action_high, self.branches, self.agent_branches)

    @property
    def continuous_size(self) -> int:
        return len(self.action_low[0])

    @property
    def action_size(self) -> int:
        return self.continuous_size + len(self.branches)

    @cached_property
    def memory_size(self) -> int:
        """How many values each agent carries from one step to the next."""
        return max((network.memory_size for network in self.graph_networks), default=0)

    @property
    def distinct_agents(self) -> int:
        """A scene's agents, if they have networks, bounds or choices of their own, and otherwise 1."""
        return max(len(self.networks), len(self.action_low), len(self.agent_branches))

    @property
    def mlp_networks(self) -> tuple[MlpNetwork, ...]:
        """The networks of a format 1 policy. Empty for one of format 2."""
        return tuple(network for network in self.networks if isinstance(network, MlpNetwork))

    @property
    def graph_networks(self) -> tuple[GraphNetwork, ...]:
        """The networks of a format 2 policy. Empty for one of format 1."""
        return tuple(network for network in self.networks if isinstance(network, GraphNetwork))
