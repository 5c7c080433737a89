"""A policy, and how to act on it in NumPy. `policy_format` stores it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from protos.arrays import Floats
from protos.errors import InputError
from protos.spec import Bounds, EnvSpec, Shapes

LAYER_NORM_EPSILON = 1e-5

Activation = Literal["relu", "leaky-relu", "tanh"]


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(layer_norm(weight @ x + bias)). LayerNorm has no gain or shift of its own."""

    weight: Floats
    """[outputs, inputs]"""
    bias: Floats
    activation: Activation | Literal["linear"]
    """Only a critic has a linear layer."""
    negative_slope: float = 0.0
    layer_norm: bool = False

    def __call__(self, inputs: Floats) -> Floats:
        x = inputs @ self.weight.T
        x += self.bias
        if self.layer_norm:
            x -= x.mean(axis=-1, keepdims=True)
            x /= np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + LAYER_NORM_EPSILON)
        if self.activation == "linear":
            return x
        if self.activation == "tanh":
            return np.tanh(x, out=x)
        if self.activation == "relu":
            return np.maximum(x, 0, out=x)
        return np.where(x > 0, x, x * np.float32(self.negative_slope))


@dataclass(frozen=True, eq=False)
class Network:
    """One actor network: its layers applied to (x - mean) * scale."""

    layers: tuple[Layer, ...]
    mean: Floats
    scale: Floats
    drives: int | None = None
    """The agent of a scene that it acts for, or None for every agent."""
    observes: tuple[int, ...] | None = None
    """The agents whose observations, joined, are its input, or None for the agent that it acts for."""

    def __call__(self, inputs: Floats) -> Floats:
        x = (inputs - self.mean) * self.scale
        for layer in self.layers:
            x = layer(x)
        return x

    def folded(self) -> "Network":
        """The same function, with the normalisation moved into the first layer."""
        first = self.layers[0]
        weight = first.weight.astype(np.float64) * self.scale
        bias = first.bias - weight @ self.mean
        first = replace(first, weight=weight.astype(np.float32), bias=bias.astype(np.float32))
        layers = (first, *self.layers[1:])
        return replace(self, layers=layers, mean=np.zeros_like(self.mean), scale=np.ones_like(self.scale))


@dataclass(frozen=True, eq=False)
class Policy:
    """One network that all agents share, or one for each agent of a scene, in order."""

    networks: tuple[Network, ...]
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

    def act(self, observations: ArrayLike) -> Floats:
        """Noise-free actions within the environment's bounds.

        A shared policy maps [..., obs] to [..., act], and any other [..., agents, obs] to [..., agents, act].
        """
        x = np.asarray(observations, dtype=np.float32)
        expected = (self.observation_size,) if self.shared else (len(self.networks), self.observation_size)
        if x.shape[-len(expected) :] != expected:
            sizes = ", ".join(map(str, expected))
            raise InputError(f"This policy takes observations of shape [..., {sizes}], not {list(x.shape)}.")
        low, high = np.array(self.action_low, np.float32), np.array(self.action_high, np.float32)
        if len(low) == 1:
            low, high = low[0], high[0]
        elif x.shape[-2:-1] != (len(low),):
            raise InputError(
                f"This policy's {len(low)} agents have different action bounds, so it takes observations "
                f"of shape [..., {len(low)}, {self.observation_size}], not {list(x.shape)}."
            )
        return (high + low) / 2 + (high - low) / 2 * self.unit_actions(x)

    def unit_actions(self, observations: Floats) -> Floats:
        """As `act`, but unchecked and in [-1, 1]."""
        if self.shared:
            return self.networks[0](observations)
        actions = [
            network(np.concatenate([observations[..., seen, :] for seen in network.observes or (agent,)], -1))
            for agent, network in enumerate(self.networks)
        ]
        return np.stack(actions, axis=-2)

    def fitted_to(self, spec: EnvSpec) -> "Policy":
        """This policy with the environment's sensors and bounds. Refuses one whose sizes do not fit.

        A file cannot show that a network reads a whole scene, so that is inferred here from its width.
        """
        agents = spec.scene_size
        networks = self.networks
        sizes = (self.observation_size, self.action_size)
        whole_scene = agents > 1 and sizes[0] == agents * spec.observation_size
        if whole_scene and sizes[1] == spec.action_size:
            networks = _observing_all(networks * agents if self.shared else networks)
        elif whole_scene and self.shared and sizes[1] == agents * spec.action_size:
            networks = _observing_all(_split_outputs(networks[0], agents))
        elif sizes != (spec.observation_size, spec.action_size):
            raise InputError(
                f"The policy takes {sizes[0]} observations and gives {sizes[1]} actions, but {spec.name} has "
                f"{spec.observation_size} and {spec.action_size}. Use the environment that it was trained in."
            )
        if networks[0].drives is not None:
            if len(networks) != agents:
                raise InputError(
                    f"The policy has a network for each of {len(networks)} agents, but a scene of "
                    f"{spec.name} has {agents}. Use the environment and settings that it was trained with."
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


def _observing_all(networks: tuple[Network, ...]) -> tuple[Network, ...]:
    everyone = tuple(range(len(networks)))
    return tuple(replace(network, drives=i, observes=everyone) for i, network in enumerate(networks))


def _split_outputs(network: Network, agents: int) -> tuple[Network, ...]:
    *hidden, last = network.layers
    parts = zip(np.split(last.weight, agents), np.split(last.bias, agents), strict=True)
    return tuple(replace(network, layers=(*hidden, replace(last, weight=w, bias=b))) for w, b in parts)
