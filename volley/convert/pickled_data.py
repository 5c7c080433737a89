"""Reads the numbers in a pickle by following its opcodes. Nothing that it names is imported or called."""

import pickletools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_IGNORED = ("PROTO", "FRAME")


@dataclass(eq=False)
class Record:
    """Stands for an object: the name of what would have made it, and what that would have been given."""

    maker: str
    arguments: Any = ()
    state: Any = None


def read_pickle(data: bytes) -> Any:
    """Gives plain values, tuples and dicts as they are, an object as a `Record`, and lists as None.

    Raises ValueError for a damaged pickle.
    """
    stacks: list[list[Any]] = [[]]
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(data):
            name = opcode.name
            if name == "MARK":
                stacks.append([])
            elif name == "MEMOIZE" or name.endswith("PUT"):
                memo[len(memo) if argument is None else argument] = stacks[-1][-1]
            elif name.endswith("GET"):
                stacks[-1].append(memo[argument])
            elif name not in _IGNORED:
                result = _apply(name, argument, _pop_operands(stacks, opcode.stack_before))
                stacks[-1] += [result] * len(opcode.stack_after)
                if name == "STOP":
                    return result
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"its opcodes do not fit together: {error}") from None


def array_of(value: Any) -> NDArray[np.float64]:
    """Raises ValueError unless it is NumPy's array of floats, in either way that NumPy pickles one."""
    match value:
        case Record(state=(_, shape, dtype, by_column, raw)):
            order = "F" if by_column else "C"
        case Record(arguments=(raw, dtype, shape, order)):
            pass
        case _:
            raise ValueError("an array is missing")
    match dtype, raw, order:
        case Record(
            arguments=("f4" | "f8" as code, *_), state=(_, "<", *_)
        ), bytes() | bytearray(), "C" | "F":
            return np.frombuffer(raw, f"<{code}").reshape(shape, order=order).astype(np.float64)
    raise ValueError("an array does not hold floats")


def _pop_operands(stacks: list[list[Any]], wanted: list[pickletools.StackObject]) -> list[Any]:
    """Those above a mark follow those below it."""
    marked, count = [], len(wanted)
    if pickletools.markobject in wanted:
        marked, count = stacks.pop(), wanted.index(pickletools.markobject)
    return [stacks[-1].pop() for _ in range(count)][::-1] + marked


def _apply(name: str, argument: Any, operands: list[Any]) -> Any:
    match name, operands:
        case "EMPTY_DICT", _:
            return {}
        case "EMPTY_TUPLE" | "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3", _:
            return tuple(operands)
        case "SETITEM" | "SETITEMS", [dict() as entries, *items]:
            entries.update((k, v) for k, v in zip(items[::2], items[1::2], strict=True) if isinstance(k, str))
            return entries
        case "STACK_GLOBAL", [str(module), str(member)]:
            return f"{module} {member}"
        case "REDUCE" | "NEWOBJ", [str(maker), arguments]:
            return Record(maker, arguments)
        case "BUILD", [Record() as record, state]:
            record.state = state
            return record
        case _, [first, *_]:
            return first
    return _CONSTANTS.get(name, argument)
