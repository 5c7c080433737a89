"""Brings a user's Unity build or environment file to nodes that lack it, in pieces, so size is no limit."""

import getpass
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from actors.envs.recipe import EnvRecipe
from actors.envs.unity.builds import find_build
from protos.errors import EnvError

PIECE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Item:
    name: str
    size: int
    executable: bool
    sha256: str


class Courier:
    """A Ray actor on the coordinator's node."""

    def read(self, path: str, offset: int) -> bytes:
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)


@dataclass(frozen=True)
class Parcel:
    root: Path
    items: tuple[Item, ...]
    entry: str
    """The environment's name, relative to `root`."""
    courier: Any

    def deliver(self) -> str:
        """The environment's name on this node: where it already lies, or else in a cache."""
        if self._lies_in(self.root):
            return str(self.root / self.entry)
        place = _cache() / hashlib.sha256(repr(self.items).encode()).hexdigest()[:24]
        with FileLock(place.with_suffix(".lock")):
            if not self._lies_in(place):
                shutil.rmtree(place, ignore_errors=True)
                for item in self.items:
                    self._fetch(item, place / item.name)
                if not self._lies_in(place):
                    raise EnvError(f"The files in {self.root} have changed since the run started. Resume it.")
        return str(place / self.entry)

    def _lies_in(self, root: Path) -> bool:
        try:
            return all(_item(root, root / item.name) == item for item in self.items)
        except OSError:
            return False

    def _fetch(self, item: Item, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as stream:
            for offset in range(0, item.size, PIECE_BYTES):
                stream.write(ray.get(self.courier.read.remote(str(self.root / item.name), offset)))
        file.chmod(0o755 if item.executable else 0o644)


def parcel_for(recipe: EnvRecipe, courier_options: dict[str, Any]) -> Parcel | None:
    """None where the environment is installed, and needs no files."""
    source = Path(recipe.name.rpartition(":")[0])
    if recipe.kind == "build":
        build = find_build(recipe.name)
        root, files = build.root, list(_files_under(build.files))
    elif recipe.kind == "callable" and recipe.factory is None and source.suffix == ".py":
        # With the modules beside it, which it may import.
        root, files = source.parent, sorted(source.parent.glob("*.py"))
    else:
        return None
    items = tuple(_item(root, file) for file in files)
    courier = ray.remote(Courier).options(**courier_options).remote()
    return Parcel(root, items, Path(recipe.name).relative_to(root).as_posix(), courier)


def _files_under(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from _files_under(sorted(path.iterdir()))
        elif path.is_file():
            yield path


def _item(root: Path, file: Path) -> Item:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    status = file.stat()
    return Item(
        file.relative_to(root).as_posix(), status.st_size, bool(status.st_mode & stat.S_IXUSR), digest
    )


def _cache() -> Path:
    """Programs run from here, so it must be this user's own."""
    owner = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"volley-environments-{owner}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if isinstance(owner, int) and folder.lstat().st_uid != owner:
        raise EnvError(f"{folder} belongs to another user. Remove it, or set TMPDIR on this node.")
    return folder
