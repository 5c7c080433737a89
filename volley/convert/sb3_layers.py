"""Finds the layers that a model of Stable-Baselines3 acts with. Critics and noise are left out."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from volley.convert.pth_reading import Doubles, PthFile
from volley_core.errors import InputError

USE_ONNX = "Export the policy to ONNX with Unity's input and output names, and import that."

Ending = Literal["tanh", "clip", "choices"]
"""What the last layer gives: actions before a tanh, actions in the environment's units, or scores."""


@dataclass(frozen=True)
class Affine:
    """A linear layer or a convolution."""

    weight: Doubles
    bias: Doubles


@dataclass(frozen=True)
class Sb3Layers:
    """An actor network, from its features extractor to its last layer."""

    cameras: dict[str, list[Affine]]
    """NatureCNN's three convolutions and its linear layer, by a Dict's keys, or under "" for a Box."""
    linears: list[Affine]
    ending: Ending
    mean_limit: float | None = None
    """With gSDE, SAC and TQC clip the mean before its tanh."""


@dataclass(frozen=True)
class _Family:
    """The algorithms whose policies lay out their actor network alike."""

    modules: tuple[str, ...]
    owner: str
    """What the names of the actor network's tensors start with."""
    chain: tuple[str, ...]
    unused: str
    activation: str = "ReLU"


_ACTOR_CRITIC = _Family(
    ("common", "common.maskable", "ppo", "a2c"),
    "",
    # Up to version 1.7, the first layers could be shared with the critic.
    ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
    r"log_std|(mlp_extractor\.)?value_net\..*|(vf_|sde_)?features_extractor\..*",
    "Tanh",
)
_FAMILIES = (
    _Family(("sac", "td3", "tqc"), "actor.", ("latent_pi", "mu"), r"log_std.*|sde_features_extractor\..*"),
    _Family(("dqn",), "q_net.", ("q_net",), ""),
    _Family(("qrdqn",), "quantile_net.", ("quantile_net",), ""),
    _ACTOR_CRITIC,
)
_POLICY_MODULE = re.compile(r"(?:stable_baselines3|sb3_contrib)\.(.+)\.policies")
_STANDARD_EXTRACTOR = re.compile(
    r"<class 'stable_baselines3\.common\.torch_layers\.(FlattenExtractor|CombinedExtractor|NatureCNN)'>"
)
_CAMERA = re.compile(r"(?:extractors\.(.+)\.)?cnn\.0\.weight")
_NATURE_CNN = ("cnn.0", "cnn.2", "cnn.4", "linear.0")


def default_activation(weights: PthFile) -> str:
    return _family(weights).activation


def find_layers(
    weights: PthFile, module: str | None, settings: dict[str, Any], use_sde: bool, choices: int
) -> Sb3Layers:
    """`module` is that of the policy's class, and `settings` are the model's `policy_kwargs`."""
    _check_classes(weights, module, settings)
    family = _family(weights)
    left = {n.removeprefix(family.owner): t for n, t in weights.tensors.items() if n.startswith(family.owner)}
    if not all(np.isfinite(tensor).all() for tensor in left.values()):
        raise InputError(f"{weights.path} has weights that are not finite. Use an earlier checkpoint.")
    cameras = _take_cameras(left)
    linears = [layer for name in family.chain for layer in _take_sequence(left, name)]
    if others := [name for name in left if not re.fullmatch(family.unused, name)]:
        raise _unknown(weights, f"has the tensor {family.owner}{others[0]}, which no standard policy has")
    if not linears:
        raise _unknown(weights, "has no actor")
    layers = Sb3Layers(cameras, linears, "choices" if choices else "tanh")
    if family.owner == "quantile_net.":
        return replace(layers, linears=[*linears[:-1], _mean_of_quantiles(linears[-1], choices)])
    if family is _ACTOR_CRITIC and not choices:
        if settings.get("squash_output") and not use_sde:
            raise _unknown(weights, "has squash_output without gSDE, so its actions are not bounded")
        return layers if settings.get("squash_output") else replace(layers, ending="clip")
    limit = float(settings.get("clip_mean", 2.0)) if use_sde and not choices else 0.0
    return replace(layers, mean_limit=limit if limit > 0 else None)


def _check_classes(weights: PthFile, module: str | None, settings: dict[str, Any]) -> None:
    if module is not None:
        found = _POLICY_MODULE.fullmatch(module)
        if not found or not any(found[1] in family.modules for family in _FAMILIES):
            raise _unknown(
                weights, f"has a policy class from {module}, whose forward pass Volley does not know"
            )
    extractor = settings.get("features_extractor_class")
    if extractor is not None and not _STANDARD_EXTRACTOR.fullmatch(str(extractor)):
        raise _unknown(weights, f"has the features extractor {extractor}, whose code is not in the file")


def _family(weights: PthFile) -> _Family:
    for family in _FAMILIES:
        if any(name.startswith(f"{family.owner}{family.chain[-1]}.") for name in weights.tensors):
            return family
    raise _unknown(weights, "has no actor")


def _take_cameras(tensors: dict[str, Doubles]) -> dict[str, list[Affine]]:
    """Removes the layers from `tensors`, as the next two do."""
    has_own = any(name.startswith("pi_features_extractor.") for name in tensors)
    prefix, cameras = "pi_features_extractor." if has_own else "features_extractor.", {}
    for name in list(tensors):
        if name.startswith(prefix) and (found := _CAMERA.fullmatch(name.removeprefix(prefix))):
            cameras[found[1] or ""] = [
                _take(tensors, name.removesuffix("cnn.0.weight") + n) for n in _NATURE_CNN
            ]
    return cameras


def _take_sequence(tensors: dict[str, Doubles], name: str) -> list[Affine]:
    """A single layer, or those of a Sequential in which an activation follows each."""
    if f"{name}.weight" in tensors:
        return [_take(tensors, name)]
    layers: list[Affine] = []
    while f"{name}.{2 * len(layers)}.weight" in tensors:
        layers.append(_take(tensors, f"{name}.{2 * len(layers)}"))
    return layers


def _take(tensors: dict[str, Doubles], name: str) -> Affine:
    return Affine(tensors.pop(f"{name}.weight"), tensors.pop(f"{name}.bias"))


def _mean_of_quantiles(layer: Affine, choices: int) -> Affine:
    weight = layer.weight.reshape(-1, choices, layer.weight.shape[1])
    return Affine(weight.mean(0), layer.bias.reshape(-1, choices).mean(0))


def _unknown(weights: PthFile, problem: str) -> InputError:
    return InputError(
        f"{weights.path} {problem}. Volley imports PPO, A2C, TRPO, MaskablePPO, DQN, QR-DQN, DDPG, TD3, SAC "
        f"and TQC, with MlpPolicy, CnnPolicy or MultiInputPolicy. {USE_ONNX}"
    )
