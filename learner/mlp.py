"""A stack of MLPs on one flat tensor, which autograd sees as a single operation.

At these sizes the cost of an update is mostly the overhead of each operation. Stacking runs twin critics and
all agents in one batched product per layer, and flat parameters make Adam and the target update one
operation each.
"""

import copy
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from protos.policy import LAYER_NORM_EPSILON

_aten = torch.ops.aten
Views = list[tuple[Tensor, Tensor]]

FEW_OUTPUTS = 16
"""With fewer, BLAS is several times faster with the outputs as rows than as columns."""


@dataclass(frozen=True)
class MlpShape:
    count: int
    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    layer_norm: bool = False
    negative_slope: float = 0.0


class Mlp:
    """Maps [count, batch, inputs] to [count, batch, outputs]. The last layer is linear."""

    def __init__(self, shape: MlpShape, device: torch.device) -> None:
        self.shape = shape
        self._sizes = list(pairwise((shape.inputs, *shape.hidden, shape.outputs)))
        length = sum(shape.count * (inputs + 1) * outputs for inputs, outputs in self._sizes)
        self.flat = torch.zeros(length, device=device)
        self.gradient = torch.zeros_like(self.flat)
        self.layers = self.views(self.flat)
        self._gradients = self.views(self.gradient)
        self._anchor = torch.zeros((), device=device, requires_grad=True)

    def views(self, flat: Tensor) -> Views:
        """Each layer's weights [count, inputs, outputs] and biases [count, 1, outputs] in a flat tensor."""
        count = self.shape.count
        shapes = [(count, rows, outputs) for inputs, outputs in self._sizes for rows in (inputs, 1)]
        parts = flat.split([math.prod(shape) for shape in shapes])
        shaped = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
        return list(zip(shaped[::2], shaped[1::2], strict=True))

    def named(self, prefix: str, flat: Tensor) -> dict[str, Tensor]:
        """`views`, as `prefix.0.weight`, `prefix.0.bias` and so on."""
        return {
            f"{prefix}.{index}.{kind}": tensor
            for index, layer in enumerate(self.views(flat))
            for kind, tensor in zip(("weight", "bias"), layer, strict=True)
        }

    def initialise(self, generator: torch.Generator) -> None:
        """As in the DDPG paper: uniform in ±1/√inputs, and ±0.003 in the last layer."""
        for index, layer in enumerate(self.layers):
            bound = 3e-3 if index == len(self.layers) - 1 else layer[0].shape[1] ** -0.5
            for tensor in layer:
                tensor.copy_(torch.empty(tensor.shape).uniform_(-bound, bound, generator=generator))

    def first(self, count: int) -> "Mlp":
        """The first `count` networks, on the same memory, for use with `through`."""
        part = copy.copy(self)
        part.layers = [(weight[:count], bias[:count]) for weight, bias in self.layers]
        return part

    def __call__(self, inputs: Tensor) -> Tensor:
        """Without gradients."""
        return self._forward(inputs, [], [])

    def learning(self, inputs: Tensor) -> Tensor:
        """A backward pass through the result overwrites `self.gradient`."""
        return _Fused.apply(inputs, self._anchor, self)

    def through(self, inputs: Tensor) -> Tensor:
        """A backward pass through the result reaches `inputs`, and leaves `self.gradient` alone."""
        return _Fused.apply(inputs, None, self)

    def _forward(self, x: Tensor, layer_inputs: list[Tensor], norms: list[tuple[Tensor, ...]]) -> Tensor:
        shape = self.shape
        for weight, bias in self.layers[:-1]:
            layer_inputs.append(x)
            x = torch.baddbmm(bias, x, weight)
            if shape.layer_norm:
                raw = x
                x, mean, inverse_std = torch.native_layer_norm(x, x.shape[2:], None, None, LAYER_NORM_EPSILON)
                norms.append((raw, mean, inverse_std))
            x = (
                torch.nn.functional.leaky_relu_(x, shape.negative_slope)
                if shape.negative_slope
                else x.relu_()
            )
        layer_inputs.append(x)
        weight, bias = self.layers[-1]
        if shape.outputs < FEW_OUTPUTS:
            return torch.baddbmm(bias.mT, weight.mT, x.mT).mT.contiguous()
        return torch.baddbmm(bias, x, weight)

    def _backward(
        self, grad: Tensor, layer_inputs: list[Tensor], norms: list[tuple[Tensor, ...]], learning: bool
    ) -> Tensor:
        """Returns the gradient at the first layer's output."""
        for index in reversed(range(len(self.layers))):
            x = layer_inputs[index]
            if learning:
                weight_grad, bias_grad = self._gradients[index]
                if grad.shape[2] < FEW_OUTPUTS:
                    weight_grad.copy_(torch.bmm(grad.mT, x).mT)
                else:
                    torch.bmm(x.mT, grad, out=weight_grad)
                torch.sum(grad, 1, keepdim=True, out=bias_grad)
            if index == 0:
                break
            weight = self.layers[index][0].mT
            # With one output this is an outer product, which BLAS does slowly.
            grad = grad * weight if grad.shape[2] == 1 else torch.bmm(grad, weight)
            if self.shape.negative_slope:
                grad = _aten.leaky_relu_backward.default(grad, x, self.shape.negative_slope, True)
            else:
                _aten.threshold_backward.grad_input(grad, x, 0, grad_input=grad)
            if self.shape.layer_norm:
                raw, mean, inverse_std = norms[index - 1]
                grad = _aten.native_layer_norm_backward.default(
                    grad, raw, raw.shape[2:], mean, inverse_std, None, None, [True, False, False]
                )[0]
        return grad


class _Fused(torch.autograd.Function):
    """`anchor` stands in for the parameters: it only makes autograd call `backward`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, anchor: Tensor | None, mlp: Mlp) -> Tensor:
        ctx.mlp, ctx.layer_inputs, ctx.norms = mlp, [], []
        return mlp._forward(inputs, ctx.layer_inputs, ctx.norms)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, None]:
        to_inputs, learning, _ = ctx.needs_input_grad
        grad = ctx.mlp._backward(grad, ctx.layer_inputs, ctx.norms, learning)
        return torch.bmm(grad, ctx.mlp.layers[0][0].mT) if to_inputs else None, None, None
