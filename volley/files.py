"""Writing files so that a reader, or a crash, never sees half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from protos.errors import InputError


def user_path(given: str | os.PathLike[str]) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it takes `~name` as it stands if there is no such user."""
    return Path(os.path.expanduser(given))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, with its suffix, that replaces it if the block succeeds."""
    draft = path.with_name(f".draft-{secrets.token_hex(4)}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, *, durable: bool = False, private: bool = False) -> None:
    """`durable` waits for the disk. `private` lets only the owner read the file."""
    mode = 0o600 if private else 0o666
    with (
        replacing(path) as draft,
        open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """`replacing` for a file that the user named: makes its folder, and explains a failure."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of the file to write.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None
