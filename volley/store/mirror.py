"""Keeps a copy of a run folder beside its checkpoints, so a new cluster can resume from storage alone."""

import threading
from pathlib import Path

from volley.files import write_atomically
from volley.store.folder import RunFolder
from volley.store.storage import Storage

_FILES = ("config.yaml", "policy.safetensors", "best.safetensors", "summary.json", "progress.png")
_FOLDERS = ("episodes", "evaluations", "metrics", "snapshots")
_METADATA = "run.json"
_OWN_NAMES = ("checkpoints", *_FOLDERS, *_FILES, _METADATA)


class Mirror:
    """Copies a run's files between its folder and its storage. Only `RunStore` writes through it."""

    def __init__(self, folder: RunFolder, storage: Storage) -> None:
        self.storage, self._folder = storage, folder
        self._sent: dict[str, tuple[int, ...]] = {}
        self._metadata_lock = threading.Lock()

    def stored_metadata(self) -> bytes | None:
        return self.storage.read(_METADATA) if self.storage.exists(_METADATA) else None

    def push_metadata(self) -> None:
        with self._metadata_lock:
            for file in (self._folder.config, self._folder.best, self._folder.identity):
                self._send(file)

    def push(self) -> None:
        """Sends what has changed, and removes the history that a resume has cut off."""
        root = self._folder.path
        for name in _FOLDERS:
            files = sorted((root / name).glob("[!.]*"))
            for stale in set(self.storage.names(name)) - {file.name for file in files}:
                self.storage.remove(f"{name}/{stale}")
            for file in files:
                self._send(file)
        for name in _FILES:
            self._send(root / name)
        self.push_metadata()

    def pull(self) -> None:
        """Makes the folder match storage. run.json comes last, so a pull that was cut short is repeated."""
        root = self._folder.path
        for folder in _FOLDERS:
            names = self.storage.names(folder)
            for file in (root / folder).glob("[!.]*"):
                if file.name not in names:
                    file.unlink()
            for name in names:
                self.fetch(f"{folder}/{name}")
        for stale in (self._folder.status, self._folder.summary):
            stale.unlink(missing_ok=True)
        for name in (*_FILES, _METADATA):
            if self.storage.exists(name):
                self.fetch(name)

    def fetch(self, name: str) -> None:
        file = self._folder.path / name
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, self.storage.read(name), durable=True)
        self._sent[name] = _stamp(file)

    def clear(self) -> None:
        for name in _OWN_NAMES:
            self.storage.remove(name)

    def in_the_way(self) -> str | None:
        """A name in storage that a run would write to."""
        return next((name for name in _OWN_NAMES if self.storage.exists(name)), None)

    def _send(self, file: Path) -> None:
        name = file.relative_to(self._folder.path).as_posix()
        if file.exists() and self._sent.get(name) != (stamp := _stamp(file)):
            self.storage.write(name, file.read_bytes())
            self._sent[name] = stamp


def mirror_for(folder: RunFolder, place: str | None) -> Mirror | None:
    """None where the run has no storage apart from its folder."""
    storage = None if place is None else Storage(place)
    return None if storage is None or storage.is_folder(folder.path) else Mirror(folder, storage)


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_mtime_ns, status.st_ino, status.st_size
