"""Groups the tensors of a .pth file into networks."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path

from volley.convert.pth_names import (
    DEVIATION_WORDS,
    OBSERVATION_WORDS,
    OPTIMISER_WORDS,
    has_word,
    roles_in_key,
)
from volley.convert.pth_reading import Doubles, PthFile

_LAYER_TENSORS = ("weight", "bias", "running_mean", "running_var")
_OPTIMISER_STATE = re.compile(r"(^|\.)(state\.\d+|param_groups)\.")


@dataclass(frozen=True, eq=False)
class PthModule:
    """The tensors of one layer. They share a prefix, as `fc1.weight` and `fc1.bias` do."""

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
    """The layers of one network in a .pth file, in the order that they are stored."""

    file: Path
    key: str
    """The prefix of its tensors' names, which is empty if the network is the whole file."""
    modules: list[PthModule]
    extras: dict[str, Doubles] = field(default_factory=dict)
    """The arrays in or beside it that are no network's layers, by their full names."""
    vectors: frozenset[str] = frozenset()
    """Those extras that are lists or NumPy arrays, which no module's state dictionary holds."""
    chosen_key: str = ""
    """The --key that chose it, if any. The user has then said that it has no layers outside that key."""

    def __str__(self) -> str:
        return f"{self.file} [{self.key}]" if self.key else str(self.file)

    @property
    def linears(self) -> list[PthModule]:
        return _linears(self.modules)

    @property
    def inputs(self) -> int:
        return self.linears[0].inputs

    @property
    def outputs(self) -> int:
        return self.linears[-1].outputs

    @property
    def is_chain(self) -> bool:
        """Whether each linear layer takes what the one before it gives."""
        return all(before.outputs == layer.inputs for before, layer in pairwise(self.linears))

    @property
    def deviation_layers(self) -> list[str]:
        """The full names of the layers that give a Gaussian's deviations."""
        return [
            name.removesuffix(".weight")
            for name, array in self.extras.items()
            if name.endswith(".weight") and array.ndim == 2 and _names_deviations(self.local_name(name))
        ]

    @property
    def loose_arrays(self) -> dict[str, Doubles]:
        """The extras, without the tensors of the deviation layers."""
        layers = self.deviation_layers
        return {name: array for name, array in self.extras.items() if name.rpartition(".")[0] not in layers}

    def local_name(self, name: str) -> str:
        """An array's name without the leading keys that it shares with the network."""
        return ".".join(name.split(".")[_shared_depth(name, self.key) :])


def find_networks(content: PthFile) -> list[PthNetwork]:
    by_prefix: dict[tuple[str, ...], dict[str, Doubles]] = defaultdict(dict)
    for name, tensor in content.tensors.items():
        *prefix, last = name.split(".")
        if last in _LAYER_TENSORS:
            by_prefix[tuple(prefix)][last] = tensor
    modules = [PthModule(prefix, parts) for prefix, parts in by_prefix.items()]
    layers = [module for module in modules if _is_layer(module, content)]
    # Only the mean of a Gaussian is needed to act.
    if _linears(means := [layer for layer in layers if not _names_deviations(layer.name)]):
        layers = means
    if not _linears(layers):
        return []
    whole = _split_into_networks(content.path, (), layers)
    return _with_extras([part for network in whole for part in _split_off_critic(network)], content)


def is_under(name: str, key: str) -> bool:
    return not key or f"{name}.".startswith(f"{key}.")


def _is_layer(module: PthModule, content: PthFile) -> bool:
    """An observation normaliser is none, though it can have the same tensors as a BatchNorm."""
    if "weight" in module.tensors:
        return True
    if not {"running_mean", "running_var"} <= module.tensors.keys():
        return False
    if ".".join((*module.path, "num_batches_tracked")) in content.names:
        return True
    counts = ".".join((*module.path, "count")) in content.names
    return not counts and not has_word("".join(module.path[-1:]), OBSERVATION_WORDS)


def _names_deviations(name: str) -> bool:
    return has_word(name, DEVIATION_WORDS) or "log_scale" in name


def _split_into_networks(file: Path, path: tuple[str, ...], modules: list[PthModule]) -> list[PthNetwork]:
    branches: dict[tuple[str, ...], list[PthModule]] = defaultdict(list)
    for module in modules:
        branches[module.path[:1]].append(PthModule(module.path[1:], module.tensors))
    if () in branches or not _are_separate_networks(list(branches.values())):
        return [PthNetwork(file, ".".join(path), modules)]
    found = [
        _split_into_networks(file, path + key, parts) for key, parts in branches.items() if _linears(parts)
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


def _split_off_critic(network: PthNetwork) -> list[PthNetwork]:
    """Parts an actor-critic whose value layers are stored among the actor network's."""
    named = [module for module in network.modules if roles_in_key(module.name) == {"critic"}]
    critic = replace(network, modules=named)
    actor = replace(network, modules=[module for module in network.modules if module not in named])
    if network.is_chain or not critic.linears or not actor.linears or not actor.is_chain:
        return [network]
    if critic.inputs not in {actor.inputs + actor.outputs, *(layer.inputs for layer in actor.linears)}:
        return [network]
    return [actor, replace(critic, key=".".join(filter(None, (network.key, critic.linears[-1].name))))]


def _with_extras(networks: list[PthNetwork], content: PthFile) -> list[PthNetwork]:
    """Gives each array that is left over to the networks that are stored nearest to it."""
    used = {id(array) for each in networks for module in each.modules for array in module.tensors.values()}
    extras: list[dict[str, Doubles]] = [{} for _ in networks]
    for name, array in (content.tensors | content.vectors).items():
        if id(array) in used or _OPTIMISER_STATE.search(name):
            continue
        nearness = [_shared_depth(name, network.key) for network in networks]
        nearest = max(nearness)
        for network, own, depth in zip(networks, extras, nearness, strict=True):
            if depth == nearest and not has_word(network.local_name(name), OPTIMISER_WORDS):
                own[name] = array
    vectors = frozenset(content.vectors)
    return [replace(each, extras=own, vectors=vectors) for each, own in zip(networks, extras, strict=True)]


def _shared_depth(name: str, key: str) -> int:
    pairs = zip(name.split("."), key.split("."), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _linears(modules: list[PthModule]) -> list[PthModule]:
    return [module for module in modules if module.is_linear]
