"""Fetches a policy over gRPC and acts on it, using only weights.proto, safetensors and NumPy.

    pip install grpcio grpcio-tools numpy safetensors
    python -m grpc_tools.protoc -I protos --python_out=examples --grpc_python_out=examples weights.proto
    python examples/act_from_grpc.py HOST:PORT [OBSERVATIONS]

OBSERVATIONS is JSON, with a row for each agent of a scene. It defaults to zeros.
docs/policy-format.md specifies what `act` does.
"""

import json
import math
import os
import sys
from typing import Any

import grpc
import numpy as np
import weights_pb2
import weights_pb2_grpc
from numpy.typing import NDArray
from safetensors.numpy import load

Array = NDArray[Any]


def fetch(address: str) -> Any:
    token = os.environ.get("VOLLEY_TOKEN")
    metadata = [("authorization", f"Bearer {token}")] if token else []
    options = [("grpc.max_receive_message_length", 257 * 2**20), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        service = weights_pb2_grpc.WeightServiceStub(channel)
        return service.GetWeights(weights_pb2.WeightsRequest(), metadata=metadata, timeout=30)


def read_description(policy: bytes) -> dict[str, Any]:
    length = int.from_bytes(policy[:8], "little")
    metadata = json.loads(policy[8 : 8 + length])["__metadata__"]
    if (metadata["format"], metadata["format_version"]) != ("volley-policy", "1"):
        raise ValueError(f"This client cannot read {metadata['format']} {metadata['format_version']}.")
    return json.loads(metadata["description"])


def run_network(description: dict[str, Any], tensors: dict[str, Array], n: int, x: Array) -> Array:
    x = (x - tensors[f"networks.{n}.mean"]) * tensors[f"networks.{n}.scale"]
    for i, layer in enumerate(description["networks"][n]["layers"]):
        x = tensors[f"networks.{n}.layers.{i}.weight"] @ x + tensors[f"networks.{n}.layers.{i}.bias"]
        if layer["layer_norm"]:
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-5)
        if layer["activation"] == "tanh":
            x = np.tanh(x)
        elif layer["activation"] == "relu":
            x = np.maximum(x, 0)
        else:
            x = np.where(x > 0, x, x * layer["negative_slope"])
    return x


def act(description: dict[str, Any], tensors: dict[str, Array], observations: Array) -> Array:
    """[agents, obs] to [agents, act], within the environment's bounds."""
    networks = description["networks"]
    actions = []
    for agent in range(len(observations)):
        n = 0 if networks[0]["drives"] is None else agent
        inputs = observations[networks[n]["observes"] or [agent]].ravel()
        actions.append(run_network(description, tensors, n, inputs))
    low, high = np.array(description["action_low"]), np.array(description["action_high"])
    return (high + low) / 2 + (high - low) / 2 * np.array(actions)


def main(address: str, observations_json: str | None = None) -> None:
    weights = fetch(address)
    description = read_description(weights.policy)
    if observations_json:
        observations = np.array(json.loads(observations_json), np.float32)
    else:
        agents = max(len(description["networks"]), len(description["action_low"]))
        observations = np.zeros((agents, sum(map(math.prod, description["sensors"]))), np.float32)
    actions = act(description, load(weights.policy), observations)
    print(json.dumps({"run_id": weights.run_id, "version": weights.version, "actions": actions.tolist()}))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
