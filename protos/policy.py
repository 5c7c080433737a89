"""A policy, and how to act on it without torch. `policy_format` stores it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from protos.arrays import Bytes, Floats
from protos.errors import InputError
from protos.graph_network import GraphNetwork
from protos.mlp_network import MlpNetwork
from protos.sensor_values import SensorValues, join_sensors
from protos.spec import Bounds, EnvSpec, Shapes, describe_sensors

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

    @property
    def shared(self) -> bool:
        return self.networks[0].drives is None

    @property
    def observation_size(self) -> int:
        return sum(math.prod(shape) for shape in self.sensors)

    @property
    def action_size(self) -> int:
        return len(self.action_low[0])

    @property
    def mlp_networks(self) -> tuple[MlpNetwork, ...]:
        """The networks of a format 1 policy. Empty for one of format 2."""
        return tuple(network for network in self.networks if isinstance(network, MlpNetwork))

    @property
    def graph_networks(self) -> tuple[GraphNetwork, ...]:
        """The networks of a format 2 policy. Empty for one of format 1."""
        return tuple(network for network in self.networks if isinstance(network, GraphNetwork))

    def act(self, observations: SensorValues) -> Floats:
        """Noise-free actions within the environment's bounds.

        A shared policy maps [..., obs] to [..., act], and any other [..., agents, obs] to [..., agents, act].
        One that reads images takes its sensors in their own shapes, in place of [obs].
        """
        first, agents = self.networks[0], () if self.shared else (len(self.networks),)
        if isinstance(first, GraphNetwork) and any(sensor.dtype == "uint8" for sensor in first.sensors):
            x, frames = join_sensors(first.sensors, observations, agents)
        else:
            x, frames = np.asarray(observations, dtype=np.float32), None
            expected = (*agents, self.observation_size)
            if x.shape[-len(expected) :] != expected:
                sizes = ", ".join(map(str, expected))
                raise InputError(
                    f"This policy takes observations of shape [..., {sizes}], not {list(x.shape)}."
                )
        low, high = np.array(self.action_low, np.float32), np.array(self.action_high, np.float32)
        if len(low) == 1:
            low, high = low[0], high[0]
        elif x.shape[-2:-1] != (len(low),):
            raise InputError(
                f"This policy's {len(low)} agents have different action bounds, so it takes observations "
                f"of shape [..., {len(low)}, {self.observation_size}], not {list(x.shape)}."
            )
        return (high + low) / 2 + (high - low) / 2 * self.unit_actions(x, frames)

    def unit_actions(
        self, observations: Floats, frames: Bytes | None = None, noise: Floats | None = None
    ) -> Floats:
        """As `act`, but unchecked and in [-1, 1]. Given normal `noise`, a stochastic policy samples."""
        if self.shared:
            return self.networks[0](observations, frames, noise)
        actions = [
            network(
                np.concatenate([observations[..., seen, :] for seen in network.observes or (agent,)], -1),
                None if frames is None else frames[..., agent, :],
                None if noise is None else noise[..., agent, :],
            )
            for agent, network in enumerate(self.networks)
        ]
        return np.stack(actions, axis=-2)

    def fitted_to(self, spec: EnvSpec) -> "Policy":
        """This policy with the environment's sensors and bounds. Refuses one whose sizes do not fit."""
        networks = self._fitted_graphs(spec) if self.graph_networks else self._fitted_mlps(spec)
        if networks[0].drives is not None:
            if len(networks) != spec.scene_size:
                raise InputError(
                    f"The policy has a network for each of {len(networks)} agents, but a scene of "
                    f"{spec.name} has {spec.scene_size}. Use the environment and settings that it was "
                    "trained with."
                )
            if spec.out_of_step:
                raise InputError(f"The policy has a network for each agent, but {spec.out_of_step}")
        return replace(
            self,
            networks=networks,
            sensors=spec.shapes,
            action_low=spec.actions.low,
            action_high=spec.actions.high,
        )

    def _fitted_graphs(self, spec: EnvSpec) -> tuple[GraphNetwork, ...]:
        networks = self.graph_networks
        ours, theirs = ([(s.shape, s.dtype) for s in each] for each in (networks[0].sensors, spec.sensors))
        if ours != theirs or self.action_size != spec.action_size:
            raise InputError(
                f"The policy takes {describe_sensors(networks[0].sensors)} and gives {self.action_size} "
                f"actions, but {spec.name} has {describe_sensors(spec.sensors)} and {spec.action_size}. "
                "Use the environment that it was trained in."
            )
        return networks

    def _fitted_mlps(self, spec: EnvSpec) -> tuple[MlpNetwork, ...]:
        """A file cannot show that a network reads a whole scene, so that is inferred here from its width."""
        networks, agents = self.mlp_networks, spec.scene_size
        if spec.frame_size:
            raise InputError(
                f"The policy reads no images, but {spec.name} has {describe_sensors(spec.sensors)}. "
                "Use the environment that it was trained in."
            )
        sizes = (self.observation_size, self.action_size)
        whole_scene = agents > 1 and sizes[0] == agents * spec.observation_size
        if whole_scene and sizes[1] == spec.action_size:
            return _observing_all(networks * agents if self.shared else networks)
        if whole_scene and self.shared and sizes[1] == agents * spec.action_size:
            return _observing_all(_split_outputs(networks[0], agents))
        if sizes != (spec.observation_size, spec.action_size):
            raise InputError(
                f"The policy takes {sizes[0]} observations and gives {sizes[1]} actions, but {spec.name} has "
                f"{spec.observation_size} and {spec.action_size}. Use the environment that it was trained in."
            )
        return networks


def _observing_all(networks: tuple[MlpNetwork, ...]) -> tuple[MlpNetwork, ...]:
    everyone = tuple(range(len(networks)))
    return tuple(replace(network, drives=i, observes=everyone) for i, network in enumerate(networks))


def _split_outputs(network: MlpNetwork, agents: int) -> tuple[MlpNetwork, ...]:
    *hidden, last = network.layers
    parts = zip(np.split(last.weight, agents), np.split(last.bias, agents), strict=True)
    network = replace(network, deviation=None)
    return tuple(replace(network, layers=(*hidden, replace(last, weight=w, bias=b))) for w, b in parts)
