"""An actor network as the ONNX model that Unity ML-Agents loads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, TensorProto, helper, numpy_helper

from protos.graph_network import OUTPUT, GraphNetwork, sensor_inputs
from protos.mlp_network import LAYER_NORM_EPSILON, Layer, MlpNetwork
from protos.spec import Shapes

OPSET, IR_VERSION, UNITY_MODEL_VERSION = 9, 4, 3


class _Builder:
    """Appends nodes and constants to a model, under names that no exporter gives."""

    def __init__(self, model: ModelProto) -> None:
        self._body = model.graph

    def constant(self, value: ArrayLike) -> str:
        name = f"volley/constant_{len(self._body.initializer)}"
        array = np.array(value, np.float32, ndmin=1, order="C")
        self._body.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"volley/{operator.lower()}_{len(self._body.node)}"
        self._body.node.append(helper.make_node(operator, inputs, [output], name=output, **attributes))
        return output


def unity_model(
    network: MlpNetwork | GraphNetwork, sensors: Shapes, low: Sequence[float], high: Sequence[float]
) -> ModelProto:
    """A model with an input for each sensor, whose actions lie between `low` and `high`."""
    model = network.model() if isinstance(network, GraphNetwork) else _mlp_model(network, sensors)
    graph, x, size = _Builder(model), OUTPUT, len(low)
    middle, radius = np.add(high, low) / 2, np.subtract(high, low) / 2
    if middle.any() or (radius != 1).any():
        x = graph.add("Add", graph.add("Mul", x, graph.constant(radius)), graph.constant(middle))

    outputs: dict[str, tuple[str, list[Any]]] = {
        "version_number": (graph.constant(UNITY_MODEL_VERSION), [1]),
        "memory_size": (graph.constant(0), [1]),
        "continuous_actions": (x, ["batch", size]),
        "continuous_action_output_shape": (graph.constant(size), [1]),
        "deterministic_continuous_actions": (x, ["batch", size]),
    }
    del model.graph.output[:]
    for name, (source, shape) in outputs.items():
        graph.add("Identity", source, output=name)
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    model.producer_name, model.producer_version = "volley", ""
    return model


def _mlp_model(network: MlpNetwork, sensors: Shapes) -> ModelProto:
    """A format 1 network, with the inputs and the output that a format 2 graph has."""
    body = helper.make_graph([], "policy", sensor_inputs(sensors), [])
    model = helper.make_model(body, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    graph = _Builder(model)
    flat = [
        each.name if len(shape) == 1 else graph.add("Flatten", each.name, axis=1)
        for each, shape in zip(body.input, sensors, strict=True)
    ]
    x = graph.add("Concat", *flat, axis=1)
    x = graph.add("Mul", graph.add("Sub", x, graph.constant(network.mean)), graph.constant(network.scale))
    for layer in network.layers:
        x = _layer(graph, layer, x)
    graph.add("Identity", x, output=OUTPUT)
    return model


def _layer(graph: _Builder, layer: Layer, x: str) -> str:
    x = graph.add("Gemm", x, graph.constant(layer.weight), graph.constant(layer.bias), transB=1)
    if layer.layer_norm:
        # LayerNormalization became an operator only in opset 17.
        x = graph.add("Sub", x, graph.add("ReduceMean", x, axes=[1]))
        variance = graph.add("ReduceMean", graph.add("Mul", x, x), axes=[1])
        spread = graph.add("Sqrt", graph.add("Add", variance, graph.constant(LAYER_NORM_EPSILON)))
        x = graph.add("Div", x, spread)
    if layer.activation == "leaky-relu":
        return graph.add("LeakyRelu", x, alpha=float(layer.negative_slope))
    return graph.add({"relu": "Relu", "tanh": "Tanh"}[layer.activation], x)
