"""A policy, and how to act on it without torch. `policy_format` stores it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from protos.arrays import Bools, Bytes, Floats
from protos.choices import choose, closed_branches, own_choices, with_gumbel_noise
from protos.errors import InputError
from protos.files import user_path
from protos.graph_network import GraphNetwork
from protos.mlp_network import MlpNetwork
from protos.policy_fitting import fitted_networks
from protos.sensor_values import SensorValues, join_sensors
from protos.spaces import Space, read_mask, read_observation, write_action
from protos.spec import (
    ActionSpec,
    Bounds,
    EnvSpec,
    Sensor,
    Shapes,
    vector_sensors,
)

Networks = tuple[MlpNetwork | GraphNetwork, ...]
"""All of one class."""


@dataclass(frozen=True, eq=False)
class Policy:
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
    """Whether it wraps an ONNX model. Such a policy acts, but has no layers to train."""
    joins_vectors: bool = False
    """Whether the imported model takes all vector sensors as one input, before the others."""
    samples: bool = False
    """Whether it draws its discrete choices by their probabilities. Otherwise it takes the best ones."""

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
            observation_space=None if seen and seen.kind == "box" and len(seen.shape) == 1 else seen,
            action_space=None if taken and taken.kind == "box" else taken,
        )

    @property
    def shared(self) -> bool:
        return self.networks[0].drives is None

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

    def act(self, observations: SensorValues, masks: Any = None, *, sample: bool | None = None) -> Any:
        """The action, as the environment takes it. In `masks`, true allows a discrete choice.

        It takes an observation as the environment gives it, a list or a dict of the sensors, or their values
        flattened and joined. Leading dimensions are a batch. Where the agents have networks or actions of
        their own, the last of those dimensions is the agents'.

        Continuous actions have no noise. Choices are taken as `samples` says, unless `sample` is given.
        """
        x, frames, observed_masks = self._read(observations)
        if (agents := self.distinct_agents) > 1 or not self.shared:
            self._check_agents(x, agents)
        allowed = self._allowed(observed_masks if masks is None else masks, x.shape[:-1])
        outputs, size = self._outputs(x, frames, None, allowed), self.continuous_size
        low, high = np.array(self.action_low, np.float32), np.array(self.action_high, np.float32)
        if len(low) == 1:
            low, high = low[0], high[0]
        values = (high + low) / 2 + (high - low) / 2 * outputs[..., :size]
        if not self.branches and self.action_space is None:
            return values
        # A model that takes the masks has the last word, as it has in Unity.
        masked_already = any(network.mask_size for network in self.graph_networks)
        logits = outputs[..., size:]
        if self.samples if sample is None else sample:
            logits = with_gumbel_noise(logits, np.random.default_rng())
        choices = choose(logits, self.branches, None if masked_already else allowed)
        if self.action_space is not None:
            return write_action(self.action_space, np.concatenate([values, choices], -1))
        return (values, choices.astype(np.int64)) if size else choices.astype(np.int64)

    def save(self, path: str | PathLike[str]) -> list[Path]:
        """Writes a policy file, or an ONNX model if the name ends in .onnx. Returns the files it wrote.

        Agents that act differently get a model each, as X-0.onnx, X-1.onnx and so on.
        """
        from protos import policy_files

        return policy_files.save(self, user_path(path))

    def unit_actions(
        self, observations: Floats, frames: Bytes | None = None, noise: Floats | None = None
    ) -> Floats:
        """The continuous actions in [-1, 1], and then each discrete choice's logit. Nothing is checked.

        Given normal `noise`, a stochastic policy samples the continuous actions.
        """
        outputs = self._outputs(observations, frames, noise, None)
        if self.imported:
            # Some of ML-Agents' models leave it to the game to clip their actions.
            values = outputs[..., : self.continuous_size]
            np.clip(values, -1, 1, out=values)
        return outputs

    def fitted_to(self, spec: EnvSpec) -> "Policy":
        """This policy with the environment's sensors and bounds. Refuses one whose sizes do not fit."""
        return replace(
            self.for_environment(fitted_networks(self, spec), spec),
            environment=self.environment,
            run_id=self.run_id,
            version=self.version,
            updates=self.updates,
            imported=self.imported,
            samples=self.samples,
        )

    def sampling(self, sample: bool | None) -> "Policy":
        """This policy, made to sample its choices or to take the best ones. None leaves that as it is."""
        if sample and not self.branches:
            raise InputError(
                "Only discrete choices can be sampled, and this policy has none. Leave that out."
            )
        return self if sample is None else replace(self, samples=sample)

    def _outputs(
        self, observations: Floats, frames: Bytes | None, noise: Floats | None, masks: Bools | None
    ) -> Floats:
        if self.shared:
            return self.networks[0](observations, frames, noise, masks)
        actions = [
            network(
                np.concatenate([observations[..., seen, :] for seen in network.observes or (agent,)], -1),
                None if frames is None else frames[..., agent, :],
                None if noise is None else noise[..., agent, :],
                None if masks is None else masks[..., agent, :],
            )
            for agent, network in enumerate(self.networks)
        ]
        return np.stack(actions, axis=-2)

    def _read(self, given: Any) -> tuple[Floats, Bytes | None, Bools | None]:
        """An observation, its frame, and the mask that it holds."""
        sensors, space = self._named_sensors, self.observation_space
        if all(sensor.dtype == "float32" and sensor.kind != "image" for sensor in sensors):
            with suppress(ValueError, TypeError):
                flat = np.asarray(given, dtype=np.float32)
                if flat.shape[-1:] == (self.observation_size,) and not _is_batch_of(space, given, flat):
                    return flat, None, None
        by_sensor = isinstance(given, list) if space and space.kind == "dict" else isinstance(given, Mapping)
        if space is not None and not by_sensor:
            return read_observation(space, given)
        if by_sensor or len(sensors) > 1 or len(sensors[0].shape) > 1:
            return *join_sensors(sensors, given), None
        raise InputError(
            f"This policy takes observations of shape [..., {self.observation_size}], not "
            f"{list(np.shape(given))}."
        )

    @cached_property
    def _named_sensors(self) -> tuple[Sensor, ...]:
        if networks := self.graph_networks:
            return networks[0].sensors
        return tuple(map(Sensor, self.sensor_names, self.sensors)) or vector_sensors(self.sensors)

    def _check_agents(self, x: Floats, agents: int) -> None:
        if x.shape[-2:-1] != (agents,):
            differ = "action bounds" if len(self.action_low) > 1 else "actions" if self.shared else "networks"
            raise InputError(
                f"This policy's {agents} agents have different {differ}, so it takes observations of shape "
                f"[..., {agents}, {self.observation_size}], not {list(x.shape)}."
            )

    def _allowed(self, given: Any, leading: tuple[int, ...]) -> Bools | None:
        if given is None and not self.agent_branches:
            return None
        if not self.branches:
            raise InputError("This policy has no discrete actions, so it takes no masks.")
        masks = np.ones((*leading, sum(self.branches)), bool)
        if given is not None:
            read = read_mask(given, self.branches, self.action_space)
            if read.shape[:-1] != leading[len(leading) + 1 - read.ndim :]:
                raise InputError(f"The masks need the shape {list(masks.shape)}, not {list(read.shape)}.")
            masks &= read
        if self.agent_branches:
            masks &= own_choices(self.actions)
        if (closed := closed_branches(masks, self.branches)).any():
            raise InputError(
                f"A mask forbids every choice of branch {closed.nonzero()[-1][0]}. In masks, true allows."
            )
        return masks


def _is_batch_of(space: Space | None, given: Any, flat: Floats) -> bool:
    """A batch of a space's members can have the shape of flat observations, if its length is their size."""
    if space and space.kind == "discrete":
        return np.asarray(given).dtype.kind in "iu" and bool((flat.sum(-1) != 1).any())
    return bool(space and space.kind == "tuple" and isinstance(given, tuple) and flat.ndim > 1)
