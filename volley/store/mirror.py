"""Keeps a copy of a run folder beside its checkpoints, so a new cluster can resume from storage alone."""

import threading
from contextlib import suppress
from pathlib import Path

from volley.files import write_atomically
from volley.store.folder import RunFolder
from volley.store.storage import Storage

_FILES = ("config.yaml", "policy.safetensors", "best.safetensors", "summary.json", "progress.png")
_FOLDERS = ("episodes", "evaluations", "metrics", "snapshots")
_IDENTITY = "run.json"


class Mirror:
    def __init__(self, folder: RunFolder, storage: Storage) -> None:
        self.storage, self._folder = storage, folder
        self._sent: dict[str, tuple[int, int]] = {}
        self._identity_lock = threading.Lock()

    def stored_identity(self) -> bytes | None:
        return self.storage.read(_IDENTITY) if self.storage.exists(_IDENTITY) else None

    def push_identity(self) -> None:
        with self._identity_lock:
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
        self.push_identity()

    def pull(self) -> None:
        names = [f"{folder}/{name}" for folder in _FOLDERS for name in self.storage.names(folder)]
        for name in (_IDENTITY, *_FILES, *names):
            if self.storage.exists(name):
                file = self._folder.path / name
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, self.storage.read(name))
                self._sent[name] = _stamp(file)

    def clear(self) -> None:
        for name in ("checkpoints", *_FOLDERS, *_FILES, _IDENTITY):
            self.storage.remove(name)

    def in_the_way(self) -> str | None:
        """A name in storage that a run would write to."""
        return next((name for name in ("checkpoints", *_FOLDERS, *_FILES) if self.storage.exists(name)), None)

    def _send(self, file: Path) -> None:
        name = file.relative_to(self._folder.path).as_posix()
        with suppress(FileNotFoundError):
            if self._sent.get(name) != (stamp := _stamp(file)):
                self.storage.write(name, file.read_bytes())
                self._sent[name] = stamp


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_ino
