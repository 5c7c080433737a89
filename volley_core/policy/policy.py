"""A policy, and how to act on it without torch. `policy_format` stores it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from volley_core.arrays import Bools, Bytes, Floats
from volley_core.choices import choose, closed_branches, own_choices, with_gumbel_noise
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.policy import policy_files, policy_format
from volley_core.policy.contents import PolicyContents
from volley_core.policy.policy_fitting import fitted_networks
from volley_core.policy.sensor_values import SensorValues, join_sensors, with_channels_first
from volley_core.space_tree import KeyPath
from volley_core.spaces import Space, find_mask, read_mask, read_observation, write_action
from volley_core.spaces.observations import check_not_scaled
from volley_core.spec import (
    EnvSpec,
    Sensor,
    vector_sensors,
)


@dataclass(frozen=True, eq=False)
class Policy(PolicyContents):
    """A trained or imported policy, which acts without torch."""

    @classmethod
    def decode(cls, data: bytes, source: str = "The data", *, check: bool = True) -> Self:
        """Reads a policy file's bytes. `source` names them in errors. Checking a graph runs it."""
        return cls(**vars(policy_format.decode_contents(data, source, check=check)))

    def act(self, observations: SensorValues, masks: Any = None, *, sample: bool | None = None) -> Any:
        """The action, as the environment takes it. In `masks`, true allows a discrete choice.

        It takes an observation as the environment gives it, a list or a dict of the sensors, or their values
        flattened and joined. Leading dimensions are a batch. Where the agents have networks or actions of
        their own, the last of those dimensions is the agents'.

        Continuous actions have no noise. Choices are taken as `samples` says, unless `sample` is given.
        """
        if self.memory_size:
            raise InputError(
                "This policy has memory, so `act` cannot use it. Call `action, memory = "
                "policy.step(observations, memory)`, with memory=None at the start of each episode."
            )
        return self.step(observations, None, masks, sample=sample)[0]

    def step(
        self,
        observations: SensorValues,
        memory: Floats | None = None,
        masks: Any = None,
        *,
        sample: bool | None = None,
    ) -> tuple[Any, Floats]:
        """As `act`, for any policy. Gives the action, and the memory for the next step.

        None starts an episode, and so does a row of zeros in a batch. Most policies' memory is empty.
        """
        x, frames, observed_masks = self._read(observations)
        if (agents := self.distinct_agents) > 1 or not self.shared:
            self._check_agents(x, agents)
        allowed = self._allowed(observed_masks if masks is None else masks, x.shape[:-1])
        if memory is not None:
            memory, shape = np.asarray(memory, np.float32), [*x.shape[:-1], self.memory_size]
            if list(memory.shape) != shape:
                raise InputError(
                    f"The memory needs the shape {shape}, not {list(memory.shape)}. Give what the last step "
                    "returned, or None."
                )
        outputs = self._outputs(x, frames, None, allowed, memory)
        size, end = self.continuous_size, self.continuous_size + sum(self.branches)
        action = self._action(outputs[..., :size], outputs[..., size:end], allowed, sample)
        return action, outputs[..., end:]

    def save(self, path: str | PathLike[str]) -> list[Path]:
        """Writes a policy file, or an ONNX model if the name ends in .onnx. Returns the files it wrote.

        Agents that act differently get a model each, as X-0.onnx, X-1.onnx and so on.
        """
        return policy_files.save(self, user_path(path))

    def unit_actions(
        self,
        observations: Floats,
        frames: Bytes | None = None,
        noise: Floats | None = None,
        memory: Floats | None = None,
    ) -> Floats:
        """The continuous actions in [-1, 1], each discrete choice's logit, and the next memory.

        Nothing is checked. Given normal `noise`, a stochastic policy samples the continuous actions.
        """
        outputs = self._outputs(observations, frames, noise, None, memory)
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
        self,
        observations: Floats,
        frames: Bytes | None,
        noise: Floats | None,
        masks: Bools | None,
        memory: Floats | None,
    ) -> Floats:
        if self.shared:
            return self.networks[0](observations, frames, noise, masks, memory)
        outputs = []
        for agent, network in enumerate(self.networks):
            seen = np.concatenate([observations[..., each, :] for each in network.observes or (agent,)], -1)
            own: list[Any] = [None if x is None else x[..., agent, :] for x in (frames, noise, masks, memory)]
            outputs.append(network(seen, *own))
        return np.stack(outputs, axis=-2)

    def _action(self, units: Floats, logits: Floats, allowed: Bools | None, sample: bool | None) -> Any:
        """From the networks' outputs to what the environment takes."""
        low, high = np.array(self.action_low, np.float32), np.array(self.action_high, np.float32)
        if len(low) == 1:
            low, high = low[0], high[0]
        values = (high + low) / 2 + (high - low) / 2 * units
        if not self.branches and self.action_space is None:
            return values
        if self.samples if sample is None else sample:
            logits = with_gumbel_noise(logits, np.random.default_rng())
        # A model that takes the masks has the last word, as it has in Unity.
        masked_already = any(network.mask_size for network in self.graph_networks)
        choices = choose(logits, self.branches, None if masked_already else allowed)
        if self.action_space is not None:
            return write_action(self.action_space, np.concatenate([values, choices], -1))
        return (values, choices.astype(np.int64)) if self.continuous_size else choices.astype(np.int64)

    @cached_property
    def _bright_images(self) -> set[KeyPath]:
        return set()

    def _read(self, given: Any) -> tuple[Floats, Bytes | None, Bools | None]:
        """An observation, its frame, and the mask that it holds."""
        sensors, space = self._named_sensors, self.observation_space
        if all(sensor.dtype == "float32" and sensor.kind != "image" for sensor in sensors):
            with suppress(ValueError, TypeError):
                flat = np.asarray(given, dtype=np.float32)
                if space and self.action_space and space.kind == "box" and flat.shape == space.shape:
                    # One of the shape [1, n] is no batch. A plain array of actions has always kept that axis.
                    return flat.reshape(-1), None, None
                if flat.shape[-1:] == (self.observation_size,) and not _is_batch_of(space, given, flat):
                    return flat, None, None
                if space is None and self.sensors == ((flat.size,),):
                    return flat.reshape(-1), None, None
        by_sensor = isinstance(given, list) if space and space.kind == "dict" else isinstance(given, Mapping)
        if space is not None and not by_sensor:
            given = with_channels_first(space, given) if self.imported else given
            x, frames, mask = read_observation(space, given)
            if frames.size:
                check_not_scaled(space, given, self._bright_images)
            if mask is None and self.branches:
                mask = find_mask(given, (*x.shape[:-1], sum(self.branches)))
            return x, frames, mask
        if by_sensor or len(sensors) > 1 or len(sensors[0].shape) > 1:
            return *join_sensors(sensors, given, counted_grids=space is not None), None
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
