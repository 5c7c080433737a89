"""Builds the ONNX graph that acts as a model of Stable-Baselines3 does, with operators of opset 9."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import helper

from volley.convert.sb3_layers import Affine, Sb3Layers
from volley.convert.vec_normalize import Statistics
from volley_core.policy.graph_builder import GraphBuilder
from volley_core.policy.graph_network import ACTIONS, LOGITS, GraphNetwork, input_name
from volley_core.policy.imported.wrapping import Wrapper
from volley_core.policy.onnx_writing import IR_VERSION, OPSET
from volley_core.spaces import Space, sensors_of
from volley_core.spaces.observations import vector_size

_NATURE_STRIDES = (4, 2, 1)


def _gelu(graph: GraphBuilder, x: str) -> str:
    erf = graph.add("Erf", graph.add("Mul", x, graph.constant(math.sqrt(0.5))))
    return graph.add(
        "Mul", graph.add("Mul", x, graph.constant(0.5)), graph.add("Add", erf, graph.constant(1))
    )


ACTIVATIONS: dict[str, Callable[[GraphBuilder, str], str]] = {
    "ReLU": lambda graph, x: graph.add("Relu", x),
    "Tanh": lambda graph, x: graph.add("Tanh", x),
    "LeakyReLU": lambda graph, x: graph.add("LeakyRelu", x, alpha=0.01),
    "ELU": lambda graph, x: graph.add("Elu", x),
    "SELU": lambda graph, x: graph.add("Selu", x),
    "GELU": _gelu,
    "SiLU": lambda graph, x: graph.add("Mul", x, graph.add("Sigmoid", x)),
    "Mish": lambda graph, x: graph.add("Mul", x, graph.add("Tanh", graph.add("Softplus", x))),
    "Sigmoid": lambda graph, x: graph.add("Sigmoid", x),
    "Softplus": lambda graph, x: graph.add("Softplus", x),
    "ReLU6": lambda graph, x: graph.add("Clip", x, min=0.0, max=6.0),
    "Identity": lambda graph, x: x,
}
"""By the names of their classes in torch.nn."""


@dataclass(frozen=True)
class Sb3Actor:
    """All that a model's `predict` goes by. Keys are a Dict's, or "" for any other observation space."""

    layers: Sb3Layers
    activation: str
    observations: Space
    actions: Space
    scaled_images: frozenset[str]
    """The keys whose values it divides by 255."""
    statistics: Mapping[str, Statistics]


def graph_network(actor: Sb3Actor) -> GraphNetwork:
    nothing = helper.make_model(
        helper.make_graph([], "nothing", [], []),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    graph = Wrapper(nothing, sensors_of(actor.observations), 0, 0)
    x, (*hidden, last) = _features(graph, actor), actor.layers.linears
    for layer in hidden:
        x = ACTIVATIONS[actor.activation](graph, _linear(graph, layer, x))
    if actor.layers.ending == "choices":
        last = _as_branches(last) if actor.actions.kind == "multi_binary" else last
        graph.output(LOGITS, _linear(graph, last, x), len(last.bias))
    else:
        graph.output(ACTIONS, _unit_actions(graph, actor, _linear(graph, last, x)), len(last.bias))
    return graph.network()


def _features(graph: GraphBuilder, actor: Sb3Actor) -> str:
    """Volley joins all vectors into its first sensor, while the model joins its features key by key."""
    sensors = enumerate(sensors_of(actor.observations))
    pictures = iter([(input_name(index), sensor) for index, sensor in sensors if sensor.is_spatial])
    parts, column = [], 0
    for path, leaf in actor.observations.leaves:
        key = "".join(map(str, path))
        if leaf.kind in ("image", "grid"):
            x, sensor = next(pictures)
            # A graph is given its bytes divided by 255.
            if sensor.dtype == "uint8" and key not in actor.scaled_images:
                x = graph.add("Mul", x, graph.constant(255))
        else:
            x, columns = input_name(0), range(column, column := column + vector_size(leaf))
            if path:
                x = graph.add("Gather", x, graph.constant(columns, np.int64), axis=1)
        if key in actor.layers.cameras:
            x = _nature_cnn(graph, actor.layers.cameras[key], x, leaf.shape)
        x = graph.add("Flatten", x, axis=1)
        parts.append(_normalised(graph, actor.statistics[key], x) if key in actor.statistics else x)
    return graph.add("Concat", *parts, axis=1)


def _normalised(graph: GraphBuilder, statistics: Statistics, x: str) -> str:
    # The mean is subtracted in two parts, since a small deviation would magnify its rounding to float32.
    mean = statistics.mean.ravel()
    for part in (mean, mean - mean.astype(np.float32)):
        x = graph.add("Sub", x, graph.constant(part))
    x = graph.add("Div", x, graph.constant(statistics.deviation.ravel()))
    return graph.add("Clip", x, min=-statistics.limit, max=statistics.limit)


def _nature_cnn(graph: GraphBuilder, layers: list[Affine], x: str, shape: tuple[int, ...]) -> str:
    *convolutions, linear = layers
    x = graph.add("Reshape", x, graph.constant([-1, *shape], np.int64))
    for layer, stride in zip(convolutions, _NATURE_STRIDES, strict=True):
        weight, bias, kernel = (
            graph.constant(layer.weight),
            graph.constant(layer.bias),
            layer.weight.shape[2:],
        )
        x = graph.add("Relu", graph.add("Conv", x, weight, bias, kernel_shape=kernel, strides=[stride] * 2))
    return graph.add("Relu", _linear(graph, linear, graph.add("Flatten", x, axis=1)))


def _linear(graph: GraphBuilder, layer: Affine, x: str) -> str:
    return graph.add("Gemm", x, graph.constant(layer.weight), graph.constant(layer.bias), transB=1)


def _as_branches(layer: Affine) -> Affine:
    """A Bernoulli's logit becomes a branch of two choices, with the logits 0 and that."""
    weight, bias = (np.insert(each, range(len(each)), 0, axis=0) for each in (layer.weight, layer.bias))
    return Affine(weight, bias)


def _unit_actions(graph: GraphBuilder, actor: Sb3Actor, x: str) -> str:
    if actor.layers.ending == "tanh":
        if (limit := actor.layers.mean_limit) is not None:
            x = graph.add("Clip", x, min=-limit, max=limit)
        return graph.add("Tanh", x)
    low, high = np.array(actor.actions.low), np.array(actor.actions.high)
    radius = np.where(high > low, (high - low) / 2, 1)
    x = graph.add("Div", graph.add("Sub", x, graph.constant((high + low) / 2)), graph.constant(radius))
    return graph.add("Clip", x, min=-1.0, max=1.0)
