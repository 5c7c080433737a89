"""A policy as bytes, for files, the Ray broadcast and gRPC. See docs/policy-format.md.

A client can run version 1 with no library, so version 2 is written only where version 1 cannot serve.
"""

import json
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from safetensors import SafetensorError

from volley_core.errors import InputError
from volley_core.policy.contents import PolicyContents
from volley_core.policy.graph_network import GraphNetwork
from volley_core.policy.mlp_network import Activation, Layer, MlpNetwork
from volley_core.spaces import Space, sensors_of
from volley_core.spec import Sensor, SensorDtype, Shapes
from volley_core.tensors import Tensors, pack, unpack

FORMAT = "volley-policy"
MLP_VERSION, GRAPH_VERSION = 1, 2
MAX_BYTES = 256 * 2**20

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def encode(policy: PolicyContents) -> bytes:
    description = {
        "environment": policy.environment,
        "run_id": policy.run_id,
        "version": policy.version,
        "updates": policy.updates,
        "sensors": policy.sensors,
        "action_low": policy.action_low,
        "action_high": policy.action_high,
    }
    only_some_have = {
        "branches": policy.branches,
        "agent_branches": policy.agent_branches,
        "sensor_names": policy.sensor_names,
        "observation_space": policy.observation_space and policy.observation_space.as_json(),
        "action_space": policy.action_space and policy.action_space.as_json(),
        "imported": policy.imported,
        "joins_vectors": policy.joins_vectors,
        "samples": policy.samples,
        "true_pictures": policy.learnt_unity_pictures and not policy.may_have_misread,
    }
    description |= {key: value for key, value in only_some_have.items() if value}
    if policy.graph_networks:
        version, (networks, tensors) = GRAPH_VERSION, _encode_graphs(policy.graph_networks)
    else:
        version, (networks, tensors) = MLP_VERSION, _encode_mlps(policy.mlp_networks)
    return pack(FORMAT, version, description | networks, tensors)


def decode_contents(data: bytes, source: str, *, check: bool = True) -> PolicyContents:
    """Reads a policy. `source` names it in errors. Checking one of version 2 runs its graph."""
    try:
        version, description, tensors = unpack(data, FORMAT, GRAPH_VERSION)
        shapes = tuple(tuple(map(int, shape)) for shape in description["sensors"])
        policy = PolicyContents(
            networks=(
                _decode_graphs(description, tensors, shapes)
                if version == GRAPH_VERSION
                else _decode_mlps(description, tensors)
            ),
            sensors=shapes,
            action_low=tuple(tuple(map(float, row)) for row in description["action_low"]),
            action_high=tuple(tuple(map(float, row)) for row in description["action_high"]),
            environment=str(description["environment"]),
            run_id=str(description["run_id"]),
            version=int(description["version"]),
            updates=int(description["updates"]),
            branches=tuple(map(int, description.get("branches", ()))),
            agent_branches=tuple(tuple(map(int, row)) for row in description.get("agent_branches", ())),
            sensor_names=tuple(map(str, description.get("sensor_names", ()))),
            observation_space=_space(description.get("observation_space")),
            action_space=_space(description.get("action_space")),
            imported=version == GRAPH_VERSION and bool(description.get("imported")),
            joins_vectors=bool(description.get("joins_vectors")),
            samples=bool(description.get("samples")),
        )
        if policy.learnt_unity_pictures and not description.get("true_pictures"):
            policy = replace(policy, may_have_misread=True)
        if check:
            _check(policy)
    except (SafetensorError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{source} is not a Volley policy, or is damaged ({error}). "
            "If it is a file of PyTorch or Stable-Baselines3, convert it with `volley import`."
        ) from None
    except (KeyError, IndexError) as error:
        raise InputError(f"{source} is not a whole policy: it lacks {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source} cannot be used as a policy: {error}.") from None
    return policy


def _space(value: Any) -> Space | None:
    return None if value is None else Space.from_json(value)


def _encode_mlps(networks: tuple[MlpNetwork, ...]) -> tuple[dict[str, Any], Tensors]:
    entries, tensors = [], {}
    for n, network in enumerate(networks):
        tensors[f"networks.{n}.mean"] = network.mean
        tensors[f"networks.{n}.scale"] = network.scale
        for i, layer in enumerate(network.layers):
            tensors[f"networks.{n}.layers.{i}.weight"] = layer.weight
            tensors[f"networks.{n}.layers.{i}.bias"] = layer.bias
        if network.deviation is not None:
            tensors[f"networks.{n}.deviation.weight"] = network.deviation.weight
            tensors[f"networks.{n}.deviation.bias"] = network.deviation.bias
        layers = [
            {
                "activation": each.activation,
                "negative_slope": each.negative_slope,
                "layer_norm": each.layer_norm,
            }
            for each in network.layers
        ]
        entries.append({"drives": network.drives, "observes": network.observes, "layers": layers})
    return {"networks": entries}, {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


def _encode_graphs(networks: tuple[GraphNetwork, ...]) -> tuple[dict[str, Any], Tensors]:
    tensors: Tensors = {"graph": np.frombuffer(networks[0].graph, np.uint8)}
    for n, network in enumerate(networks):
        tensors |= {f"networks.{n}.{name}": weight for name, weight in network.weights.items()}
    return {
        "sensor_types": [
            {"name": s.name, "dtype": s.dtype, "kind": s.kind, "channels_last": s.channels_last}
            for s in networks[0].sensors
        ],
        "networks": [{"drives": network.drives} for network in networks],
    }, tensors


def _decode_mlps(description: dict[str, Any], tensors: Tensors) -> tuple[MlpNetwork, ...]:
    for name, tensor in tensors.items():
        if tensor.dtype != np.float32 or not np.isfinite(tensor).all():
            raise ValueError(f"{name} does not hold finite float32 values")
    return tuple(_mlp(entry, tensors, f"networks.{n}") for n, entry in enumerate(description["networks"]))


def _mlp(entry: dict[str, Any], tensors: Tensors, prefix: str) -> MlpNetwork:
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
    deviation = None
    if f"{prefix}.deviation.weight" in tensors:
        deviation = Layer(
            tensors[f"{prefix}.deviation.weight"], tensors[f"{prefix}.deviation.bias"], "linear"
        )
    return MlpNetwork(
        layers, tensors[f"{prefix}.mean"], tensors[f"{prefix}.scale"], entry["drives"], observes, deviation
    )


def _decode_graphs(description: dict[str, Any], tensors: Tensors, shapes: Shapes) -> tuple[GraphNetwork, ...]:
    # Infinity is allowed, because attention masks hold it.
    if spoilt := [name for name, tensor in tensors.items() if np.isnan(tensor).any()]:
        raise ValueError(f"{spoilt[0]} holds NaN")
    sensors = tuple(
        Sensor(str(entry["name"]), shape, entry["dtype"], entry["kind"], bool(entry.get("channels_last")))
        for entry, shape in zip(description["sensor_types"], shapes, strict=True)
    )
    if any(sensor.dtype not in get_args(SensorDtype) for sensor in sensors):
        raise ValueError("one of its sensors has an unknown dtype")
    graph, networks = tensors["graph"].tobytes(), []
    for n, entry in enumerate(description["networks"]):
        prefix = f"networks.{n}."
        weights = {name.removeprefix(prefix): w for name, w in tensors.items() if name.startswith(prefix)}
        networks.append(GraphNetwork(graph, weights, sensors, entry["drives"]))
    return tuple(networks)


def _check(policy: PolicyContents) -> None:
    agents = list(range(len(policy.networks)))
    if not agents or [network.drives for network in policy.networks] not in ([None], agents):
        raise ValueError("it needs one shared network, or one for each agent in order")
    if not 0 <= policy.version < 2**64:
        raise ValueError(f"its version, {policy.version}, is not an unsigned 64-bit number")
    if any(size < 0 for shape in policy.sensors for size in shape):
        raise ValueError("one of its sensors has a negative size")
    if policy.sensor_names and len(policy.sensor_names) != len(policy.sensors):
        raise ValueError("it does not have a name for each sensor")
    space = policy.observation_space
    if space is not None and tuple(sensor.shape for sensor in sensors_of(space)) != policy.sensors:
        raise ValueError("its observation space does not have its sensors")
    _check_bounds(policy)
    _check_branches(policy)
    for n, network in enumerate(policy.networks):
        if isinstance(network, GraphNetwork):
            _check_graph(policy, network)
        else:
            _check_mlp(policy, network, n)


def _check_mlp(policy: PolicyContents, network: MlpNetwork, n: int) -> None:
    agents = set(range(len(policy.networks)))
    if network.observes is not None and (policy.shared or not set(network.observes) <= agents):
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
    last, deviation = network.layers[-1], network.deviation
    if deviation and (deviation.weight.shape, deviation.bias.shape) != (last.weight.shape, last.bias.shape):
        raise ValueError(f"the deviations of network {n} do not have the shape of its last layer")


def _check_graph(policy: PolicyContents, network: GraphNetwork) -> None:
    """Only running a graph shows that it fits its sensors and its weights."""
    size = policy.observation_size
    if size > MAX_BYTES // 4:
        raise ValueError(f"its sensors have {size:,} values, over the limit of {MAX_BYTES // 4:,}")
    try:
        if not 0 <= network.memory_size <= MAX_BYTES // 4:
            raise ValueError(f"it asks for a memory of {network.memory_size:,} values")
        actions = network(np.zeros((1, size), np.float32), np.zeros((1, size), np.uint8))
    except Exception as error:  # The errors of protobuf and onnxruntime have no common base.
        raise ValueError(f"its ONNX graph does not run: {str(error).rstrip('.')}") from None
    outputs = policy.continuous_size + sum(policy.branches) + network.memory_size
    if actions.shape != (1, outputs) or actions.dtype != np.float32:
        raise ValueError(f"its ONNX graph does not give {outputs} float32 actions and logits")
    if network.mask_size not in (0, sum(policy.branches)):
        raise ValueError(f"its ONNX graph does not take masks of {sum(policy.branches)} choices")


def _check_branches(policy: PolicyContents) -> None:
    branches = policy.branches
    if min(branches, default=1) < 1 or (branches and policy.mlp_networks):
        raise ValueError("one of its branches has no choices")
    space = policy.action_space
    if space is not None and (space.continuous_size, space.branches) != (policy.continuous_size, branches):
        raise ValueError("its action space does not have its actions")
    for own in policy.agent_branches:
        if len(own) != len(branches) or not all(0 < n <= most for n, most in zip(own, branches, strict=True)):
            raise ValueError("an agent's branches do not fit into the policy's")


def _check_bounds(policy: PolicyContents) -> None:
    low, high = policy.action_low, policy.action_high
    rows_fit = len(low) == len(high) and (policy.shared or len(low) in (1, len(policy.networks)))
    if not rows_fit or len({len(row) for row in (*low, *high)}) != 1:
        raise ValueError("its action bounds are not one row for all agents, or an equal row for each")
    if not (np.abs([low, high]) <= _FLOAT32_MAX).all() or np.greater(low, high).any():
        raise ValueError("its action bounds are not finite, or a low one is above its high one")
