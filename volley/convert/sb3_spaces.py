"""Reads Gymnasium's spaces from the text that Stable-Baselines3 stores beside their pickles."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from actors.envs.space_descriptions import describe_action_space, describe_observation_space
from volley_core.errors import InputError
from volley_core.spaces import Space

# One entry of a Dict, as in 'goal': Box(-1.0, 1.0, (3,), float32). Bounds can be arrays, on several lines.
_ENTRY = re.compile(r"'([^']+)'[:,] (\w+)\(((?:[^()]|\([^()]*\))*)\)")
_BOX = re.compile(r"([^(),]*), ([^(),]*), \(([\d, ]*)\), (\w+)")
_SIZES = {"Discrete": "n", "MultiDiscrete": "nvec", "MultiBinary": "n"}
_LARGEST = 2**26
_UNREADABLE = (ValueError, TypeError, LookupError, AssertionError, OverflowError)


def read_observation_space(file: Path, described: dict[str, Any]) -> spaces.Space[Any]:
    """A Box's bounds are only as exact as telling a picture needs, since long arrays are printed in part."""
    try:
        if _kind(described) != "Dict":
            return _leaf(described)
        return spaces.Dict([(key, _leaf(entry)) for key, entry in _entries(described).items()])
    except _UNREADABLE:
        raise InputError(
            f"{file} has an observation space of the kind {_kind(described)} that Volley cannot import. It "
            "takes Box, MultiBinary, and Discrete or MultiDiscrete that start at 0, or a Dict of those."
        ) from None


def read_action_space(file: Path, described: dict[str, Any]) -> Space:
    try:
        space = _leaf(described)
        if isinstance(space, spaces.Box):
            low, high = (np.reshape(_numbers(str(described[side])), space.shape) for side in ("low", "high"))
            space = spaces.Box(np.float32(low), np.float32(high))
        return describe_action_space(space, str(file))
    except (InputError, *_UNREADABLE):
        raise InputError(
            f"{file} has an action space of the kind {_kind(described)} that Volley cannot import. It takes "
            "a Box with finite bounds, MultiBinary, and Discrete or MultiDiscrete that start at 0."
        ) from None


def as_observed(file: Path, space: spaces.Space[Any]) -> Space:
    """As an environment with that space is read. But floats up to 1 are not rounded, as an image's are."""

    def exact(leaf: Space) -> Space:
        is_rounded = leaf.kind == "image" and leaf.high == (1,)
        return replace(leaf, kind="grid", high=()) if is_rounded else leaf

    observed = describe_observation_space(space, Space("box"), str(file), flat_boards=False)
    return replace(exact(observed), parts=tuple(map(exact, observed.parts)))


def is_image(space: spaces.Space[Any]) -> bool:
    """Whether Stable-Baselines3 takes it for one."""
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
    return bool(is_bytes) and len(space.shape or ()) == 3


def bounded_boxes(described: dict[str, Any]) -> list[Space]:
    """A space, or those of a Dict. A bound has one value for all, each value, or none if it was cut short."""
    return [
        Space(
            "box",
            _shape(each),
            str(each.get("dtype")),
            low=_numbers(str(each.get("low"))),
            high=_numbers(str(each.get("high"))),
        )
        for each in (_entries(described).values() if _kind(described) == "Dict" else [described])
    ]


def _kind(described: dict[str, Any]) -> str:
    return str(described.get(":type:", "unknown")).removesuffix("'>").rpartition(".")[2]


def _entries(described: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each entry of a Dict, in the form in which a whole space is described."""
    entries = {}
    for key, kind, arguments in _ENTRY.findall(str(described.get("spaces"))):
        entries[key] = {":type:": kind}
        if kind in _SIZES:
            sizes, _, start = arguments.partition(", dtype")[0].partition("start=")
            entries[key] |= {_SIZES[kind]: sizes, "start": start}
        elif box := _BOX.fullmatch(arguments):
            entries[key] |= zip(("low", "high", "shape", "dtype"), box.groups(), strict=True)
    return entries


def _leaf(described: dict[str, Any]) -> spaces.Space[Any]:
    kind = _kind(described)
    sizes = _shape(described) if kind == "Box" else _integers(described[_SIZES[kind]])
    values = sum(sizes) if kind.endswith("Discrete") else math.prod(sizes)
    if not 0 < values <= _LARGEST or any(_integers(described.get("start"))):
        raise ValueError(kind)
    if kind == "Discrete":
        return spaces.Discrete(sizes[0])
    if kind != "Box":
        return spaces.MultiBinary(sizes) if kind == "MultiBinary" else spaces.MultiDiscrete(list(sizes))
    dtype = np.dtype(described["dtype"])
    low, high = (_numbers(str(described.get(side, "")).replace("...", "")) for side in ("low", "high"))
    if dtype.kind == "f":
        return spaces.Box(min(low, default=-np.inf), max(high, default=np.inf), sizes, np.float64)
    # The bounds of whole numbers only tell an image from a board.
    return spaces.Box(0, 255 if (dtype, {*low}, {*high}) == (np.uint8, {0}, {255}) else 1, sizes, dtype.type)


def _shape(described: dict[str, Any]) -> tuple[int, ...]:
    return _integers(described.get("_shape", described.get("shape")))


def _integers(value: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\b\d+", str(value))))


def _numbers(text: str) -> tuple[float, ...]:
    """The values of a printed array. It is empty if any is missing."""
    try:
        return tuple(map(float, re.findall(r"[^\s\[\],]+", text)))
    except ValueError:
        return ()
