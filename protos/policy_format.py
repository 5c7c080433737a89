"""The policy's one format, for files, the Ray broadcast and gRPC. See docs/policy-format.md."""

import json
from typing import Any, get_args

import numpy as np
from safetensors import SafetensorError

from protos.arrays import Floats
from protos.errors import InputError
from protos.policy import Activation, Layer, Network, Policy
from protos.tensors import pack, unpack

FORMAT = "volley-policy"
FORMAT_VERSION = 1
MAX_BYTES = 256 * 2**20

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def encode(policy: Policy) -> bytes:
    tensors: dict[str, Floats] = {}
    for n, network in enumerate(policy.networks):
        tensors[f"networks.{n}.mean"] = network.mean
        tensors[f"networks.{n}.scale"] = network.scale
        for i, layer in enumerate(network.layers):
            tensors[f"networks.{n}.layers.{i}.weight"] = layer.weight
            tensors[f"networks.{n}.layers.{i}.bias"] = layer.bias
    description = {
        "environment": policy.environment,
        "run_id": policy.run_id,
        "version": policy.version,
        "updates": policy.updates,
        "sensors": policy.sensors,
        "action_low": policy.action_low,
        "action_high": policy.action_high,
        "networks": [_describe(network) for network in policy.networks],
    }
    return pack(FORMAT, FORMAT_VERSION, description, tensors)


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


def _describe(network: Network) -> dict[str, Any]:
    layers = [
        {"activation": each.activation, "negative_slope": each.negative_slope, "layer_norm": each.layer_norm}
        for each in network.layers
    ]
    return {"drives": network.drives, "observes": network.observes, "layers": layers}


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
