"""Writes a file so that neither a reader nor a crash sees half of it, and notices when one has changed."""

import os
from pathlib import Path

from volley_core.files import replacing

Signature = tuple[int, int, int]


def signature(path: Path) -> Signature | None:
    """It changes when the file is replaced or written, or a folder gains or loses one. None if missing."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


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


def keep_copy(copy: Path, data: bytes) -> None:
    """Writes it durably, unless it has these contents already."""
    if not copy.is_file() or copy.read_bytes() != data:
        copy.parent.mkdir(exist_ok=True)
        write_atomically(copy, data, durable=True)
