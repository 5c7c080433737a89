"""A frozen copy of the policy reader of Volley 0.1.0, with all its checks. It imports nothing from Volley.

It is that release's `protos/policy.py`, `policy_format.py` and `tensors.py`, without the code that writes
policies or fits them to an environment.
"""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

FORMAT = "volley-policy"
FORMAT_VERSION = 1
LAYER_NORM_EPSILON = 1e-5

_FLOAT32_MAX = float(np.finfo(np.float32).max)

Floats = NDArray[np.float32]
Sensors = tuple[tuple[int, ...], ...]
Bounds = tuple[tuple[float, ...], ...]
Activation = Literal["relu", "leaky-relu", "tanh"]


class InputError(ValueError):
    """The release refuses this policy, or these observations."""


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


@dataclass(frozen=True, eq=False)
class Policy:
    """One network that all agents share, or one for each agent of a scene, in order."""

    networks: tuple[Network, ...]
    sensors: Sensors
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


def decode(data: bytes, source: str = "The data") -> Policy:
    """Reads and checks a policy. `source` names it in errors."""
    try:
        description, tensors = unpack(data, FORMAT, FORMAT_VERSION)
        policy = Policy(
            networks=tuple(
                _network(entry, tensors, f"networks.{n}") for n, entry in enumerate(description["networks"])
            ),
            sensors=tuple(tuple(map(int, shape)) for shape in description["sensors"]),
            action_low=tuple(tuple(map(float, row)) for row in description["action_low"]),
            action_high=tuple(tuple(map(float, row)) for row in description["action_high"]),
            environment=str(description["environment"]),
            run_id=str(description["run_id"]),
            version=int(description["version"]),
            updates=int(description["updates"]),
        )
        _check(policy, tensors)
    except (SafetensorError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{source} is not a Volley policy, or is damaged ({error}). "
            "If it is a PyTorch file, convert it with `volley import`."
        ) from None
    except (KeyError, IndexError) as error:
        raise InputError(f"{source} is not a whole policy: it lacks {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source} cannot be used as a policy: {error}.") from None
    return policy


def unpack(data: bytes, name: str, newest_version: int) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The description and the tensors. Raises ValueError for another format or a later version."""
    tensors = load(data)
    # The library reads metadata only from a path. The header is JSON behind its 8-byte length.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.get("__metadata__") or {}
    if metadata.get("format") != name:
        raise ValueError(f"it is a safetensors file, but its format is not {name!r}")
    if int(metadata["format_version"]) > newest_version:
        raise ValueError(
            f"it has format version {metadata['format_version']}, and this Volley reads up to "
            f"{newest_version}. Upgrade Volley"
        )
    return json.loads(metadata["description"]), tensors


def _network(entry: dict[str, Any], tensors: dict[str, Floats], prefix: str) -> Network:
    layers = tuple(
        Layer(
            # Column-major, so that `x @ weight.T` takes BLAS's faster untransposed path.
            np.asfortranarray(tensors[f"{prefix}.layers.{i}.weight"]),
            tensors[f"{prefix}.layers.{i}.bias"],
            layer["activation"],
            float(layer["negative_slope"]),
            bool(layer["layer_norm"]),
        )
        for i, layer in enumerate(entry["layers"])
    )
    observes = None if entry["observes"] is None else tuple(map(int, entry["observes"]))
    return Network(layers, tensors[f"{prefix}.mean"], tensors[f"{prefix}.scale"], entry["drives"], observes)


def _check(policy: Policy, tensors: dict[str, Floats]) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype != np.float32 or not np.isfinite(tensor).all():
            raise ValueError(f"{name} does not hold finite float32 values")
    agents = list(range(len(policy.networks)))
    if not agents or [network.drives for network in policy.networks] not in ([None], agents):
        raise ValueError("it needs one shared network, or one for each agent in order")
    if not 0 <= policy.version < 2**64:
        raise ValueError(f"its version, {policy.version}, is not an unsigned 64-bit number")
    if any(size < 0 for shape in policy.sensors for size in shape):
        raise ValueError("one of its sensors has a negative size")
    _check_bounds(policy)
    for n, network in enumerate(policy.networks):
        if network.observes is not None and (policy.shared or not set(network.observes) <= set(agents)):
            raise ValueError(f"network {n} observes agents that the policy does not have")
        width = policy.observation_size * len(network.observes or (n,))
        if network.mean.shape != (width,) or network.scale.shape != (width,):
            raise ValueError(f"network {n} does not normalise {width} inputs")
        for i, layer in enumerate(network.layers):
            if layer.activation not in get_args(Activation):
                raise ValueError(f"layer {i} has the unknown activation {layer.activation!r}")
            if not abs(layer.negative_slope) <= _FLOAT32_MAX:
                raise ValueError(f"layer {i} has a negative slope that is not finite")
            if layer.bias.ndim != 1 or layer.weight.shape != (len(layer.bias), width):
                raise ValueError(f"layer {i} of network {n} does not take {width} inputs")
            width = len(layer.bias)
        if width != policy.action_size or network.layers[-1].activation != "tanh":
            raise ValueError(f"network {n} does not end in {policy.action_size} tanh outputs")


def _check_bounds(policy: Policy) -> None:
    low, high = policy.action_low, policy.action_high
    rows_fit = len(low) == len(high) and (policy.shared or len(low) in (1, len(policy.networks)))
    if not rows_fit or len({len(row) for row in (*low, *high)}) != 1:
        raise ValueError("its action bounds are not one row for all agents, or an equal row for each")
    if not (np.abs([low, high]) <= _FLOAT32_MAX).all() or np.greater(low, high).any():
        raise ValueError("its action bounds are not finite, or a low one is above its high one")
