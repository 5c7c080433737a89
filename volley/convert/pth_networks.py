"""Groups the tensors of a .pth file into networks, and tells actor networks from critics."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from volley.convert.pth_reading import Doubles


@dataclass(frozen=True, eq=False)
class PthModule:
    """The tensors of one module. They share a prefix, as `fc1.weight` and `fc1.bias` do."""

    path: tuple[str, ...]
    tensors: dict[str, Doubles]

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_linear(self) -> bool:
        return "weight" in self.tensors and self.tensors["weight"].ndim == 2

    @property
    def inputs(self) -> int:
        return self.tensors["weight"].shape[1]

    @property
    def outputs(self) -> int:
        return self.tensors["weight"].shape[0]


@dataclass(frozen=True, eq=False)
class PthNetwork:
    """The modules of one network in a .pth file, in the order that they are stored."""

    file: Path
    key: str
    """The prefix of its tensors' names, which is empty if the network is the whole file."""
    modules: list[PthModule]

    def __str__(self) -> str:
        return f"{self.file} [{self.key}]" if self.key else str(self.file)

    @property
    def linears(self) -> list[PthModule]:
        return _linears(self.modules)

    def reason_for_critic(self, one_action: bool) -> str | None:
        """Returns why this network appears to be a critic, or None if it appears to be an actor network.

        An actor network with one action has the same shapes as a critic, so in that case its name or
        `one_action` decides.
        """
        linears = self.linears
        for before, layer in pairwise(linears):
            if layer.inputs > before.outputs:
                return (
                    f"{layer.name} takes {layer.inputs} inputs where the layer before gives "
                    f"{before.outputs}, as when actions join in"
                )
        roles = _roles_in_name(self.key) or _roles_in_name(self.file.stem)
        if roles == {"critic"}:
            return "its name says so"
        if linears[-1].outputs == 1 and not one_action and (not roles or "critic" in roles):
            return "it has a single output (if it is an actor with one action, add --one-action)"
        return None


def find_networks(file: Path, tensors: dict[str, Doubles]) -> list[PthNetwork]:
    by_prefix: dict[tuple[str, ...], dict[str, Doubles]] = defaultdict(dict)
    for name, tensor in tensors.items():
        *prefix, last = name.split(".")
        by_prefix[tuple(prefix)][last] = tensor
    modules = [PthModule(prefix, parts) for prefix, parts in by_prefix.items()]
    return _split_into_networks(file, (), modules) if _linears(modules) else []


def _split_into_networks(file: Path, path: tuple[str, ...], modules: list[PthModule]) -> list[PthNetwork]:
    branches: dict[tuple[str, ...], list[PthModule]] = defaultdict(list)
    for module in modules:
        branches[module.path[:1]].append(PthModule(module.path[1:], module.tensors))
    layered = {key: parts for key, parts in branches.items() if any(map(_is_layer, parts))}
    if () in layered or not _are_separate_networks(list(layered.values())):
        return [PthNetwork(file, ".".join(path), modules)]
    found = [
        _split_into_networks(file, path + key, parts) for key, parts in layered.items() if _linears(parts)
    ]
    return [network for networks in found for network in networks]


def _are_separate_networks(branches: list[list[PthModule]]) -> bool:
    """Whether each branch holds whole networks, as opposed to being one stage of a single network."""
    chains = [chain for chain in map(_linears, branches) if chain]
    if any(len(chain) < 2 for chain in chains):
        return False
    if len(chains) == 1:
        return len(branches) == 1
    shapes = {tuple((layer.inputs, layer.outputs) for layer in chain) for chain in chains}
    return len(shapes) < len(chains) or any(a[-1].outputs != b[0].inputs for a, b in pairwise(chains))


def _is_layer(module: PthModule) -> bool:
    return "weight" in module.tensors or "running_mean" in module.tensors


def _linears(modules: list[PthModule]) -> list[PthModule]:
    return [module for module in modules if module.is_linear]


def _roles_in_name(name: str) -> set[str]:
    return set(re.findall("actor|policy|critic", name.lower()))
