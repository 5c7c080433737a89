"""Reads the tensors of a PyTorch file without running any of its code."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from protos.errors import InputError
from protos.policy_format import MAX_BYTES

Doubles = NDArray[np.float64]

_MAX_DEPTH, _MAX_ENTRIES = 16, 1_000_000
_RESAVE = "Where it was made, save only the weights: torch.save(actor.state_dict(), path)."

# Scripts often save scores and settings beside their weights. These types are not needed, so they are
# replaced with placeholders.
_SKIPPED_TYPES = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    "numpy.ndarray",
    "numpy.dtype",
    "argparse.Namespace",
)


class _Skipped:
    """A placeholder for the skipped types. It accepts and discards whatever the pickle passes to it."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


_SAFE_REPLACEMENTS: list[Any] = [
    *((_Skipped, name) for name in _SKIPPED_TYPES),
    # PyTorch's safe loader appends only to plain lists.
    (lambda *_: [], "collections.deque"),
]


def read_tensors(file: Path) -> dict[str, Doubles]:
    """Returns every floating-point tensor in stored order, named by its keys and indices joined with dots."""
    tensors: dict[str, Doubles] = {}
    values = 0
    for count, (name, entry) in enumerate(_walk(_load(file), ())):
        wanted = isinstance(entry, torch.Tensor) and entry.is_floating_point()
        # Views and shared containers can make a small file stand for any amount of data.
        values += entry.numel() if wanted else 0
        if count > _MAX_ENTRIES or 4 * values > MAX_BYTES:
            raise _too_big_error(file)
        if wanted and entry.layout == torch.strided and not entry.is_meta:
            tensors[".".join(map(str, name))] = entry.detach().double().numpy()
    return tensors


def _load(file: Path) -> object:
    if not file.is_file():
        problem = "is not a file" if file.exists() else "does not exist"
        raise InputError(f"{file} {problem}. Give the .pth file that holds an actor's weights.")
    try:
        if _unpacked_bytes(file) <= MAX_BYTES:
            with (
                file.open("rb") as stream,
                torch.serialization.safe_globals(_SAFE_REPLACEMENTS),
                warnings.catch_warnings(),
            ):
                warnings.simplefilter("ignore")
                return torch.load(stream, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(_explain_load_error(file, str(error))) from None
    raise _too_big_error(file)


def _unpacked_bytes(file: Path) -> int:
    size = file.stat().st_size
    if size > MAX_BYTES or not zipfile.is_zipfile(file):
        return size
    with zipfile.ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())


def _explain_load_error(file: Path, message: str) -> str:
    if found := re.search(r"GLOBAL (\S+)", message):
        return (
            f"{file} holds a pickled Python object, {found[1]}, such as a whole model. Loading that could "
            f"run any code, so Volley will not. {_RESAVE}"
        )
    if "TorchScript" in message:
        return f"{file} is a TorchScript program, and Volley runs no code from a file. {_RESAVE}"
    return f"{file} is damaged, or is not a PyTorch file that can be read safely. {_RESAVE}"


def _too_big_error(file: Path) -> InputError:
    return InputError(f"{file} holds more than the {MAX_BYTES >> 20} MiB that a policy may have. {_RESAVE}")


def _walk(entry: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    yield path, entry
    if len(path) < _MAX_DEPTH and isinstance(entry, Mapping | list | tuple):
        for key, part in entry.items() if isinstance(entry, Mapping) else enumerate(entry):
            if isinstance(key, str | int):
                yield from _walk(part, (*path, key))
