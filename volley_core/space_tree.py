"""The description of an observation space or an action space, and its JSON form."""

import math
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StrictBool, StrictInt, StrictStr, TypeAdapter, ValidationError, model_validator

SpaceKind = Literal[
    "box", "image", "grid", "discrete", "multi_discrete", "multi_binary", "mask", "tuple", "dict", "one_of"
]
Key = StrictStr | StrictInt
KeyPath = tuple[Key, ...]
"""The keys and positions that lead from the top of a space to one of its parts."""

_FIELDS_OF_KIND = {
    "box": {"shape", "dtype", "low", "high"},
    "image": {"shape", "dtype", "high", "channels_last"},
    "grid": {"shape", "dtype", "channels_last"},
    "discrete": {"dtype", "sizes", "starts"},
    "multi_discrete": {"shape", "dtype", "sizes", "starts"},
    "multi_binary": {"shape", "dtype", "sizes", "starts"},
    "mask": {"parts"},
    "tuple": {"parts"},
    "dict": {"parts", "keys"},
    "one_of": {"parts"},
}
_DTYPES = {np.dtype(code).name for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
_DEEPEST_NESTING = 32

_Side = Annotated[StrictInt, Field(ge=0, lt=2**31)]
_Size = Annotated[StrictInt, Field(gt=0, lt=2**62)]
_Start = Annotated[StrictInt, Field(gt=-(2**62), lt=2**62)]
_Bound = Annotated[float, Field(strict=True, gt=-1e38, lt=1e38)]


@dataclass(frozen=True)
class Space:
    """A Gymnasium space, together with what Volley decided about it when the run began.

    An observed array is a "box" if it joins the vector sensor, and otherwise an "image" or a "grid".
    A "mask" is an observation's `action_mask` entry, and its one part is the action space.
    Only `from_json` validates, since reading a mask makes spaces at every step.
    """

    kind: SpaceKind
    shape: Annotated[tuple[_Side, ...], Field(max_length=_DEEPEST_NESTING)] = ()
    dtype: str = "float32"
    """As the environment gives or takes the values."""
    sizes: tuple[_Size, ...] = ()
    starts: tuple[_Start, ...] = ()
    """The number of choices and the first choice, for each element of a discrete space."""
    low: tuple[_Bound, ...] = ()
    high: tuple[_Bound, ...] = ()
    """The bounds of each element of an action's box. An image has a single `high`, which is white."""
    channels_last: StrictBool = False
    parts: tuple["Space", ...] = ()
    keys: tuple[Key, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        return self.kind == "box" and len(self.shape) == 1

    @property
    def is_nested(self) -> bool:
        return self.kind in ("tuple", "dict")

    @cached_property
    def named_parts(self) -> tuple[tuple[Key, "Space"], ...]:
        """A dict's parts with their keys, or a tuple's with their positions."""
        return tuple(zip(self.keys or range(len(self.parts)), self.parts, strict=True))

    @cached_property
    def leaves(self) -> tuple[tuple[KeyPath, "Space"], ...]:
        """Everything that is not a tuple or a dict, in the order in which Gymnasium flattens it."""
        if not self.is_nested:
            return (((), self),)
        return tuple(((key, *path), leaf) for key, part in self.named_parts for path, leaf in part.leaves)

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """The number of choices in each discrete branch of an action space."""
        return tuple(size for _, leaf in self.leaves for size in leaf.sizes)

    @cached_property
    def continuous_size(self) -> int:
        """The number of continuous values of an action space."""
        return sum(leaf.size for _, leaf in self.leaves if leaf.kind == "box")

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the cached properties, one of which refers to the space itself."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def as_json(self) -> dict[str, Any]:
        """Leaves out the fields that are empty or false, or that this kind does not use."""
        stored: dict[str, Any] = {"kind": self.kind}
        for name in sorted(_FIELDS_OF_KIND[self.kind]):
            if value := getattr(self, name):
                stored[name] = list(value) if isinstance(value, tuple) else value
        if self.parts:
            stored["parts"] = [part.as_json() for part in self.parts]
        return stored

    @staticmethod
    def from_json(value: Any) -> "Space":
        """Raises ValueError for anything that `as_json` could not have written."""
        try:
            return _validator().validate_python(value)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"{describe_path('a space', problem['loc'][:8])}: {problem['msg']}") from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if _depth(self) > _DEEPEST_NESTING:
            raise ValueError(f"it is nested more than {_DEEPEST_NESTING} deep")
        unused = [each for each in fields(self) if each.name not in {"kind", *_FIELDS_OF_KIND[self.kind]}]
        has_strays = any(getattr(self, each.name) != each.default for each in unused)
        if has_strays or self.dtype not in _DTYPES or not _is_consistent(self):
            raise ValueError(f"its fields do not fit the kind {self.kind}")
        return self


def describe_path(top: str, path: KeyPath) -> str:
    """For example, observation['arm'][0]."""
    return top + "".join(f"[{key!r}]" for key in path)


@cache
def _validator() -> TypeAdapter[Space]:
    return TypeAdapter(Space)


def _depth(space: Space) -> int:
    return max((_depth(part) + 1 for part in space.parts), default=0)


def _is_consistent(space: Space) -> bool:
    match space.kind:
        case "box":
            bounded = len(space.low) == len(space.high) and len(space.low) in (0, space.size)
            return bounded and all(a <= b for a, b in zip(space.low, space.high, strict=True))
        case "image" | "grid":
            white_is_known = space.kind == "grid" or space.high in ((1,), (255,))
            least_rank = 3 if space.channels_last else 2
            return white_is_known and len(space.shape) >= least_rank and space.size > 0
        case "discrete" | "multi_discrete" | "multi_binary":
            is_whole = len(space.sizes) == len(space.starts) == space.size
            return is_whole and (space.kind != "multi_binary" or set(space.sizes) <= {2})
        case "mask":
            return len(space.parts) == 1 and bool(space.parts[0].branches)
        case "one_of":
            kinds = {leaf.kind for part in space.parts for _, leaf in part.leaves}
            return bool(space.parts) and not kinds & {"image", "grid", "mask"}
        case "dict":
            return len(set(space.keys)) == len(space.keys) == len(space.parts)
        case "tuple":
            return True
