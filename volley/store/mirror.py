"""Keeps a copy of a run folder beside its checkpoints, so a new cluster can resume from storage alone."""

import logging
import threading
from pathlib import Path

from volley.files import Signature, signature, write_atomically
from volley.store import segments
from volley.store.layout import KEPT_POLICY, RunFolder
from volley.store.policies import keep_policy, stored_policy
from volley.store.storage import Storage
from volley_core.errors import InputError

_FILES = ("config.yaml", "policy.safetensors", "best.safetensors", "summary.json", "progress.png")
_HISTORY = ("episodes", "evaluations", "metrics")
_EVALUATED = "evaluated"
_FOLDERS = (*_HISTORY, _EVALUATED, "snapshots", "recordings", "opponents")
_METADATA = "run.json"
_OWN_NAMES = ("behaviours", "checkpoints", segments.FOLDER, *_FOLDERS, *_FILES, _METADATA)

log = logging.getLogger("volley")


class Mirror:
    """Copies a run's files between its folder and its storage. Only the run's store writes through it."""

    def __init__(self, folder: RunFolder, storage: Storage) -> None:
        self.storage, self._folder = storage, folder
        self._sent: dict[str, Signature | None] = {}
        self._metadata_lock = threading.Lock()

    def stored_metadata(self) -> bytes | None:
        return self.storage.read(_METADATA) if self.storage.exists(_METADATA) else None

    def push_metadata(self) -> None:
        folder = self._folder
        with self._metadata_lock:
            if not self.storage.exists(_METADATA):
                self._sent.clear()
            if _METADATA not in self._sent:
                # This tells every other line of the run that the storage is taken, before anything changes.
                self._send(folder.identity)
            # Policies come before the run.json that has their scores.
            policies = (*folder.kept_policies(), *folder.evaluated_policies())
            for file in (*policies, folder.config, folder.best, folder.identity):
                self._send(file)

    def push(self) -> None:
        """Sends what has changed, and removes pruned policies and the history that a resume has cut off."""
        self.push_metadata()
        root = self._folder.path
        for name in _FOLDERS:
            files = sorted((root / name).glob("[!.]*"))
            if name in (*_HISTORY, _EVALUATED) and files:
                for stale in set(self.storage.names(name)) - {file.name for file in files}:
                    # Parts before the folder's first are what it lost when it was deleted.
                    if name == _EVALUATED or stale > files[0].name:
                        self.storage.remove(f"{name}/{stale}")
            for file in files:
                self._send(file)
        for name in _FILES:
            self._send(root / name)

    def pull(self) -> None:
        """Makes the folder match storage, except for run.json. Policies that storage lacks are kept."""
        folder = self._folder
        for file in (folder.policy, folder.best, *map(folder.snapshot, folder.snapshot_numbers())):
            self._keep_if_not_stored(file)
        for name in set(_FOLDERS) - {_EVALUATED}:
            names = self.storage.names(name)
            for file in (folder.path / name).glob("[!.]*"):
                if file.name not in names:
                    file.unlink()
        for stale in (folder.status, folder.summary):
            stale.unlink(missing_ok=True)
        for name in self._stored_files():
            self.fetch(name)

    def fetch_missing(self) -> None:
        for name in self._stored_files():
            if not (self._folder.path / name).exists():
                self.fetch(name)

    def fetch(self, name: str) -> None:
        file = self._folder.path / name
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, self.storage.read(name), durable=True)
        self._sent[name] = signature(file)

    def clear(self) -> None:
        for name in (*self._kept_policies(), *_OWN_NAMES):
            self.storage.remove(name)

    def check_empty(self) -> None:
        """Refuses a storage that has something under a name that a run would write to."""
        if name := next(filter(self.storage.exists, _OWN_NAMES), None):
            raise InputError(
                f"{self.storage.place} holds no run, but a run would replace its {name}. "
                "Choose another place."
            )

    def _kept_policies(self) -> list[str]:
        return [name for name in self.storage.names("") if KEPT_POLICY.fullmatch(name)]

    def _stored_files(self) -> list[str]:
        nested = [f"{folder}/{name}" for folder in _FOLDERS for name in self.storage.names(folder)]
        return [*nested, *self._kept_policies(), *filter(self.storage.exists, _FILES)]

    def _keep_if_not_stored(self, file: Path) -> None:
        name = file.relative_to(self._folder.path).as_posix()
        if (policy := stored_policy(file)) is None or not policy.updates:
            return
        if not self.storage.exists(name) or self.storage.read(name) != file.read_bytes():
            log.info("The folder's own %s is kept as %s.", name, keep_policy(self._folder, file))

    def _send(self, file: Path) -> None:
        if not file.is_relative_to(root := self._folder.path):
            raise OSError("the run's folder moved while it was being copied")
        name = file.relative_to(root).as_posix()
        if (stamp := signature(file)) is None or self._sent.get(name) == stamp:
            return
        try:
            data = file.read_bytes()
        except FileNotFoundError:
            # The coordinator's thread has just pruned it.
            return
        self.storage.write(name, data)
        self._sent[name] = stamp


def mirror_for(folder: RunFolder, place: str | None) -> Mirror | None:
    """None where the run has no storage apart from its folder."""
    storage = None if place is None else Storage(place)
    return None if storage is None or storage.is_folder(folder.path) else Mirror(folder, storage)
