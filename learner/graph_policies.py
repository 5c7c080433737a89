"""Moves actor networks that have encoders to and from policy format 2, an ONNX graph with its weights."""

import copy
import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch
from torch import Tensor

from learner.hyperparameters import ActorShape
from learner.networks.policy import AgentPolicy, PolicyModule
from protos.errors import InputError
from protos.graph_network import OUTPUT, GraphNetwork, input_name, sensor_inputs
from protos.spec import Sensor

OPSETS = (9, 15)
"""Unity's own trainer writes the first. Attention, among others, needs the second, the newest in Sentis."""
TOLERANCE = 2e-3


class GraphExporter:
    """Exports a policy's graph once, and then joins it to the weights of each version."""

    def __init__(self, policy: PolicyModule, sensors: Sequence[Sensor], *, shared: bool) -> None:
        self._policy, self._sensors, self._shared = policy, tuple(sensors), shared
        model = onnx.ModelProto.FromString(_export(_on_cpu(policy, 0), sensors))
        # The exporter leaves out a sensor that the network ignores, but callers give every one.
        inputs = sensor_inputs(sensor.shape for sensor in sensors)
        weights = [each for each in model.graph.input if each.name not in {one.name for one in inputs}]
        del model.graph.input[:]
        model.graph.input.extend([*inputs, *weights])
        self._graph, self._weight_names = model.SerializeToString(), [each.name for each in weights]

    def networks(self) -> tuple[GraphNetwork, ...]:
        """A copy of each agent's network."""
        networks = []
        for agent in range(self._policy.actor.agents):
            tensors = _tensors(AgentPolicy(self._policy, agent))
            weights = {name: tensors[name].to("cpu", copy=True).numpy() for name in self._weight_names}
            networks.append(
                GraphNetwork(self._graph, weights, self._sensors, None if self._shared else agent)
            )
        return tuple(networks)


def load_graph_networks(policy: PolicyModule, networks: tuple[GraphNetwork, ...]) -> bool:
    """Gives the policy these networks' weights and normalisation. Returns whether it now acts as they do."""
    for agent in range(policy.actor.agents):
        network, tensors = networks[agent % len(networks)], _tensors(AgentPolicy(policy, agent))
        for name, weight in network.weights.items():
            if name not in tensors or tensors[name].shape != weight.shape:
                return False
            tensors[name].copy_(torch.tensor(weight))
        if largest_difference(policy, agent, network) > TOLERANCE:
            return False
    return True


def graph_shape(networks: tuple[GraphNetwork, ...], otherwise: ActorShape) -> ActorShape:
    """The trunk's widths, which its weights show. The rest is taken from `otherwise`."""
    weights = networks[0].weights
    widths: list[int] = []
    while (bias := weights.get(f"trunk.layers.{len(widths)}.bias")) is not None:
        widths.append(len(bias))
    return replace(otherwise, hidden=tuple(widths[:-1]) or otherwise.hidden)


def largest_difference(policy: PolicyModule, agent: int, network: GraphNetwork) -> float:
    """Between an agent's actions in torch and in onnxruntime, over several sizes of batch and of values."""
    module, random, largest = _on_cpu(policy, agent), np.random.default_rng(0), 0.0
    mean, scale = (
        tensor[agent].cpu().numpy() for tensor in (policy.normaliser.mean, policy.normaliser.scale)
    )
    frame_size = sum(sensor.size for sensor in network.sensors if sensor.dtype == "uint8")
    for rows, centre, spread in ((1, 0, 1), (5, 2, 0.5), (3, -2, 0.5), (8, 0, 3), (4, 0, 0.01)):
        observations = (mean + random.normal(centre, spread, (rows, len(mean))) / scale).astype(np.float32)
        frames = random.integers(256, size=(rows, frame_size), dtype=np.uint8)
        with torch.no_grad():
            expected = module(*map(torch.tensor, network.inputs(observations, frames).values())).numpy()
        differences = np.abs(network(observations, frames) - expected)
        # A module may give NaN for made-up values, which is no fault of the export.
        largest = max(largest, np.nan_to_num(differences, nan=np.inf)[np.isfinite(expected)].max(initial=0))
    return float(largest)


def _tensors(module: AgentPolicy) -> dict[str, Tensor]:
    """Views of everything that the exporter may take for a weight, under each of its names."""
    tensors = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    return {name: tensor.detach() for name, tensor in tensors}


def _on_cpu(policy: PolicyModule, agent: int) -> AgentPolicy:
    return copy.deepcopy(AgentPolicy(policy, agent)).cpu().eval()


def _export(module: AgentPolicy, sensors: Sequence[Sensor]) -> bytes:
    """In the lowest opset that has the module's operations."""
    names = [input_name(index) for index in range(len(sensors))]
    # Without gradients, torch's attention layers take a fused path that cannot be exported.
    module.requires_grad_()
    failure: Any = None
    for opset in OPSETS:
        stream = io.BytesIO()
        try:
            # The exporter warns that it is the older one, and of each size that the tracer fixes. When it
            # fails it prints its whole graph, even with `verbose=False`.
            with warnings.catch_warnings(action="ignore"), patch.object(torch._C, "_jit_onnx_log"):
                torch.onnx.export(
                    module,
                    tuple(torch.rand(2, *sensor.shape) for sensor in sensors),
                    stream,  # type: ignore[arg-type]
                    dynamo=False,
                    opset_version=opset,
                    # The weights stay inputs, and none is folded into another or merged with an equal one.
                    export_params=False,
                    keep_initializers_as_inputs=True,
                    do_constant_folding=False,
                    input_names=names,
                    output_names=[OUTPUT],
                    dynamic_axes={name: {0: "batch"} for name in (*names, OUTPUT)},
                )
            return stream.getvalue()
        except RuntimeError as error:
            failure = error
    cause = str(failure).strip().splitlines()[0].partition("  [Caused by")[0].rstrip(".")
    raise InputError(
        f"The encoder cannot be exported to ONNX, which is how workers and clients run it: {cause}. "
        "Write that operation with others."
    )
