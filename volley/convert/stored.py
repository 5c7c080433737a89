"""Finding the networks among a file's tensors, and telling actors from critics."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from volley.convert.pth_reading import Doubles


@dataclass(frozen=True, eq=False)
class Module:
    """Tensors that share a prefix, such as `fc1.weight` and `fc1.bias`."""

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
class StoredNetwork:
    file: Path
    key: str
    """Where it is in the file: empty if it is the whole file."""
    modules: list[Module]

    def __str__(self) -> str:
        return f"{self.file} [{self.key}]" if self.key else str(self.file)

    @property
    def linears(self) -> list[Module]:
        return _linears(self.modules)

    def critic_evidence(self, one_action: bool) -> str | None:
        """Why this is taken for a critic, if it is.

        Shapes cannot tell an actor with one action from a critic, so there the name or `one_action` decides.
        """
        linears = self.linears
        for before, layer in pairwise(linears):
            if layer.inputs > before.outputs:
                return (
                    f"{layer.name} takes {layer.inputs} inputs where the layer before gives "
                    f"{before.outputs}, as when actions join in"
                )
        said = _roles_named(self.key) or _roles_named(self.file.stem)
        if said == {"critic"}:
            return "its name says so"
        if linears[-1].outputs == 1 and not one_action and (not said or "critic" in said):
            return "it has a single output (if it is an actor with one action, add --one-action)"
        return None


def find_networks(file: Path, tensors: dict[str, Doubles]) -> list[StoredNetwork]:
    by_prefix: dict[tuple[str, ...], dict[str, Doubles]] = defaultdict(dict)
    for name, tensor in tensors.items():
        *prefix, last = name.split(".")
        by_prefix[tuple(prefix)][last] = tensor
    modules = [Module(prefix, parts) for prefix, parts in by_prefix.items()]
    return _split(file, (), modules) if _linears(modules) else []


def _split(file: Path, path: tuple[str, ...], modules: list[Module]) -> list[StoredNetwork]:
    branches: dict[tuple[str, ...], list[Module]] = defaultdict(list)
    for module in modules:
        branches[module.path[:1]].append(Module(module.path[1:], module.tensors))
    layered = {key: parts for key, parts in branches.items() if any(map(_is_layer, parts))}
    if () in layered or not _are_separate(list(layered.values())):
        return [StoredNetwork(file, ".".join(path), modules)]
    found = [_split(file, path + key, parts) for key, parts in layered.items() if _linears(parts)]
    return [network for networks in found for network in networks]


def _are_separate(branches: list[list[Module]]) -> bool:
    """Whether each branch holds whole networks, and is not a stage of one."""
    chains = [chain for chain in map(_linears, branches) if chain]
    if any(len(chain) < 2 for chain in chains):
        return False
    if len(chains) == 1:
        return len(branches) == 1
    shapes = {tuple((layer.inputs, layer.outputs) for layer in chain) for chain in chains}
    return len(shapes) < len(chains) or any(a[-1].outputs != b[0].inputs for a, b in pairwise(chains))


def _is_layer(module: Module) -> bool:
    return "weight" in module.tensors or "running_mean" in module.tensors


def _linears(modules: list[Module]) -> list[Module]:
    return [module for module in modules if module.is_linear]


def _roles_named(name: str) -> set[str]:
    return set(re.findall("actor|policy|critic", name.lower()))
