"""An actor network as the ONNX model that Unity ML-Agents loads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from protos.policy import LAYER_NORM_EPSILON, Layer, Network
from protos.spec import Shapes

OPSET, IR_VERSION, UNITY_MODEL_VERSION = 9, 4, 3


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, np.float32, ndmin=1, order="C"), name))
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], name=output, **attributes))
        return output


def onnx_bytes(network: Network, sensors: Shapes, low: Sequence[float], high: Sequence[float]) -> bytes:
    """A model with an input for each sensor, whose actions lie between `low` and `high`."""
    graph, size = _Graph(), len(low)
    inputs: dict[str, list[Any]] = {f"obs_{index}": ["batch", *shape] for index, shape in enumerate(sensors)}
    flat = [name if len(shape) == 2 else graph.add("Flatten", name, axis=1) for name, shape in inputs.items()]
    x = graph.add("Concat", *flat, axis=1)
    x = graph.add("Mul", graph.add("Sub", x, graph.constant(network.mean)), graph.constant(network.scale))
    for layer in network.layers:
        x = _layer(graph, layer, x)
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
    for name, (source, _) in outputs.items():
        graph.add("Identity", source, output=name)
    body = helper.make_graph(
        graph.nodes,
        "policy",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, out[1]) for name, out in outputs.items()],
        graph.constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(body, producer_name="volley", ir_version=IR_VERSION, opset_imports=opsets)
    return model.SerializeToString()


def _layer(graph: _Graph, layer: Layer, x: str) -> str:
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
