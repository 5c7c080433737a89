"""Working out an actor's forward pass from the shapes and values of its tensors.

A file records neither the order of operations nor the activations. docs/converting.md lists the rules.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from protos.errors import InputError
from protos.policy import Activation, Layer, Network
from volley.convert.pth_reading import Doubles
from volley.convert.stored import Module, StoredNetwork

HiddenActivation = Literal["relu", "leaky-relu"]

# PyTorch's defaults, which a file does not record.
BATCH_NORM_EPSILON, LEAKY_SLOPE = 1e-5, 0.01


@dataclass(frozen=True)
class Inferred:
    network: Network
    steps: list[str]
    """The forward pass, for people."""
    notes: list[str]


@dataclass
class _Parts:
    """A network's other modules. Slot 0 is the input, and slot n the output of the nth linear layer."""

    norms: dict[int, Module] = field(default_factory=dict)
    slopes: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def infer(stored: StoredNetwork, activation: HiddenActivation | None) -> Inferred:
    _check(stored)
    parts, linears = _sort_parts(stored), stored.linears
    activations = _activations(stored, parts, activation)
    steps = [f"{linears[0].inputs} observations"]
    mean, scale = np.zeros(linears[0].inputs), np.ones(linears[0].inputs)
    # A BatchNorm in front of a linear layer is gain * x + shift, and goes into that layer.
    pending: tuple[Doubles, Doubles] | None = None
    if norm := parts.norms.get(0):
        mean, scale, gain, shift = _batch_norm(norm)
        pending = gain, shift
        steps.append(f"BatchNorm {norm.name}")
    layers = []
    for slot, (linear, (kind, slope)) in enumerate(zip(linears, activations, strict=True), start=1):
        weight, bias = linear.tensors["weight"], linear.tensors.get("bias", np.zeros(linear.outputs))
        if pending:
            weight, bias, pending = weight * pending[0], bias + weight @ pending[1], None
        operations = [f"{kind} (slope {slope:g})" if kind == "leaky-relu" else kind]
        norm = parts.norms.get(slot)
        if norm and _is_batch_norm(norm):
            centre, inverse_spread, gain, shift = _batch_norm(norm)
            gain, shift = gain * inverse_spread, shift - gain * inverse_spread * centre
            # Only what has been through a ReLU has no negative mean at all.
            if slot < len(linears) and (centre >= 0).all():
                pending = gain, shift
                operations.append(f"BatchNorm {norm.name}")
            else:
                weight, bias = gain[:, None] * weight, gain * bias + shift
                operations.insert(0, f"BatchNorm {norm.name}")
        elif norm:
            operations.insert(0, f"LayerNorm {norm.name}")
        layer_norm = norm is not None and not _is_batch_norm(norm)
        layers.append(Layer(weight.astype(np.float32), bias.astype(np.float32), kind, slope, layer_norm))
        steps += [f"linear {linear.name} ({linear.outputs})", *operations]
    network = Network(tuple(layers), mean.astype(np.float32), scale.astype(np.float32))
    return Inferred(network, steps, parts.notes)


def _check(stored: StoredNetwork) -> None:
    for module in stored.modules:
        if not all(np.isfinite(tensor).all() for tensor in module.tensors.values()):
            raise InputError(
                f"{stored} has NaN or infinite values in {module.name}. Use an earlier checkpoint."
            )
        if module.is_linear and not _has_shape(module, module.outputs, "bias"):
            raise _unsupported(stored, f"the bias of {module.name} does not fit its weight")
    for before, layer in pairwise(stored.linears):
        if layer.inputs != before.outputs:
            raise _unsupported(
                stored, f"{layer.name} takes {layer.inputs} inputs, but {before.name} gives {before.outputs}"
            )


def _sort_parts(stored: StoredNetwork) -> _Parts:
    linears, parts = stored.linears, _Parts()
    widths = [linears[0].inputs, *(linear.outputs for linear in linears)]
    free, passed = list(range(len(widths))), 0
    for module in stored.modules:
        weight = module.tensors.get("weight")
        if module.is_linear:
            passed += 1
        elif weight is None and not _is_batch_norm(module):
            names = ", ".join(".".join((*module.path, name)) for name in module.tensors)
            parts.notes.append(f"Left out, because they belong to no layer: {names}.")
        elif weight is not None and weight.size == 1 and len(module.tensors) == 1:
            parts.slopes.append(weight.item())
        else:
            width = _norm_width(stored, module)
            fits = [slot for slot in free if widths[slot] == width]
            # One stored between two linear layers belongs there. The rest fill the free places in order.
            between = passed in fits and 0 < passed < len(linears)
            slot = passed if between else min(fits, default=-1)
            free = [other for other in free if other != slot]
            if _is_unused(module):
                parts.notes.append(f"BatchNorm {module.name} was never trained, so it is left out.")
            elif slot < 0 or (slot == 0 and not _is_batch_norm(module)):
                raise _unsupported(stored, f"{module.name}, of width {width}, follows none of its layers")
            else:
                parts.norms[slot] = module
    return parts


def _norm_width(stored: StoredNetwork, module: Module) -> int:
    tensors = module.tensors
    if _is_batch_norm(module):
        width = tensors["running_mean"].size
        if not _has_shape(module, width, *tensors) or (tensors["running_var"] < 0).any():
            raise _unsupported(stored, f"the statistics of {module.name} are damaged")
        return width
    if "weight" not in tensors or tensors["weight"].ndim != 1:
        shapes = [list(tensor.shape) for tensor in tensors.values()]
        raise _unsupported(stored, f"{module.name} has tensors of shape {shapes}, like a convolution")
    if "bias" not in tensors:
        raise _unsupported(stored, f"{module.name} looks like a PReLU with a slope for each unit")
    if (tensors["weight"] != 1).any() or tensors["bias"].any():
        raise _unsupported(stored, f"{module.name} looks like a LayerNorm with a learned gain and shift")
    return len(tensors["weight"])


def _activations(
    stored: StoredNetwork, parts: _Parts, chosen: HiddenActivation | None
) -> list[tuple[Activation, float]]:
    hidden = len(stored.linears) - 1
    activations: list[tuple[Activation, float]]
    if chosen == "leaky-relu":
        activations = [("leaky-relu", LEAKY_SLOPE)] * hidden
    elif chosen or not parts.slopes:
        activations = [("relu", 0.0)] * hidden
        if not chosen:
            parts.notes.append("ReLU is assumed. If the script used leaky ReLU, add --activation leaky-relu.")
    elif len(parts.slopes) in (1, hidden):
        activations = [("leaky-relu", slope) for slope in (parts.slopes * hidden)[:hidden]]
    else:
        raise _unsupported(stored, f"it has {len(parts.slopes)} PReLU slopes for {hidden} hidden layers")
    return [*activations, ("tanh", 0.0)]


def _is_batch_norm(module: Module) -> bool:
    return {"running_mean", "running_var"} <= module.tensors.keys()


def _is_unused(module: Module) -> bool:
    """Training moves a BatchNorm's bias off zero, or its mean if it has no bias."""
    tensors = module.tensors
    return _is_batch_norm(module) and not tensors.get("bias", tensors["running_mean"]).any()


def _batch_norm(module: Module) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """The terms of (x - mean) * scale * gain + shift."""
    mean, variance = module.tensors["running_mean"], module.tensors["running_var"]
    gain, shift = module.tensors.get("weight", np.ones_like(mean)), module.tensors.get("bias", 0 * mean)
    return mean, 1 / np.sqrt(variance + BATCH_NORM_EPSILON), gain, shift


def _has_shape(module: Module, width: int, *names: str) -> bool:
    return all(module.tensors[name].shape == (width,) for name in names if name in module.tensors)


def _unsupported(stored: StoredNetwork, reason: str) -> InputError:
    return InputError(
        f"Cannot import {stored}: {reason}. Volley imports a chain of linear layers, with or without "
        "BatchNorm. Save the actor's own state_dict, or choose it with --key."
    )
