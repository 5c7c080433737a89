"""The folder and the storage that a run owns while it trains, and what it found there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from protos.errors import InputError
from volley.config.schema import Config
from volley.config.writing import to_yaml
from volley.files import user_path, write_atomically
from volley.store import ownership
from volley.store.checkpoints import Checkpoint, Checkpoints, Progress
from volley.store.folder import RunFolder, marks_run
from volley.store.ledger import Ledger, new_identity, parse_identity
from volley.store.mirror import Mirror
from volley.store.storage import Storage

log = logging.getLogger("volley")


@dataclass(frozen=True)
class Premises:
    folder: RunFolder
    ledger: Ledger
    checkpoints: Checkpoints
    mirror: Mirror | None
    checkpoint: Checkpoint | None = None
    """The one that the run goes on from."""

    @property
    def progress(self) -> Progress:
        return self.checkpoint.manifest.progress if self.checkpoint else Progress()

    def open_for(self, config: Config) -> None:
        """Records the settings of the training that now begins, and removes what said that it had ended."""
        folder = self.folder
        with storage_errors(folder.path):
            stored = config.model_copy(update={"run": config.run.model_copy(update={"dir": None})})
            write_atomically(folder.config, to_yaml(stored, help=False).encode(), durable=True)
            for stale in (folder.summary, folder.status, *folder.path.glob(".draft-*")):
                stale.unlink(missing_ok=True)
            folder.logs.mkdir(exist_ok=True)
        if self.mirror is not None:
            with storage_errors(self.mirror.storage.place):
                self.mirror.storage.remove(folder.summary.name)
                self.mirror.push_identity()


def check_unused(config: Config, *, overwrite: bool) -> None:
    """Refuses, before anything is written, places in which a new run would replace something."""
    folder = RunFolder(user_path(config.run.dir or "runs/new"))
    if config.run.dir is not None:
        with storage_errors(folder.path):
            ownership.check_free(folder, overwrite=overwrite)
    if (mirror := mirror_for(folder, config.checkpoint.storage)) is not None:
        place = mirror.storage.place
        with storage_errors(place):
            if not marks_run(mirror.stored_identity() or b""):
                if name := mirror.in_the_way():
                    raise InputError(
                        f"{place} holds no run, but a run would replace its {name}. Choose another place."
                    )
            elif not overwrite:
                raise InputError(
                    f"{place} already holds a run. Continue it with --resume-if-exists, replace it with "
                    "--overwrite, or choose another checkpoint.storage."
                )


@contextmanager
def claim(config: Config, name: str, *, overwrite: bool) -> Iterator[Premises]:
    """For a new run."""
    check_unused(config, overwrite=overwrite)
    folder = RunFolder(user_path(config.run.dir)) if config.run.dir else ownership.new_folder(name)
    with ownership.locked(folder):
        mirror = mirror_for(folder, config.checkpoint.storage)
        ledger = Ledger(folder, new_identity(), mirror)
        with storage_errors(folder.path):
            if overwrite:
                ownership.clear(folder)
                if mirror is not None:
                    mirror.clear()
            elif folder.holds_run():
                raise InputError(f"Another run has just used {folder.path}. Choose another --run-dir.")
            ledger.record()
        storage = mirror.storage if mirror else Storage(folder.path)
        yield Premises(folder, ledger, Checkpoints(storage, config.checkpoint.keep), mirror)


def reclaim(folder: RunFolder, config: Config, earlier_storage: str | None) -> Premises:
    """For a run that goes on, in a folder that is already locked."""
    mirror = mirror_for(folder, config.checkpoint.storage)
    identity = parse_identity(folder.identity.read_bytes(), folder.path)
    with storage_errors(config.checkpoint.storage or folder.path):
        if mirror is not None and (data := mirror.stored_identity()) is not None:
            stored = parse_identity(data, mirror.storage.place)
            if stored.run_id != identity.run_id:
                raise InputError(
                    f"{mirror.storage.place} holds another run than {folder.path}. Choose another place."
                )
            if stored.reserved_version > identity.reserved_version:
                # The run has gone on elsewhere since this folder was written.
                mirror.pull()
                identity = stored
        checkpoints = Checkpoints(mirror.storage if mirror else Storage(folder.path), config.checkpoint.keep)
        checkpoint = checkpoints.newest()
        if checkpoint is None and earlier_storage != config.checkpoint.storage:
            checkpoint = Checkpoints(Storage(earlier_storage or folder.path)).newest()
    identity = replace(identity, packages=new_identity().packages)
    return Premises(folder, Ledger(folder, identity, mirror), checkpoints, mirror, checkpoint)


def holds_run(place: str) -> bool:
    storage = Storage(place)
    with storage_errors(place):
        if not (storage.exists("run.json") and marks_run(storage.read("run.json"))):
            return False
        configured = storage.exists("config.yaml")
        if not configured and (storage.names("checkpoints") or storage.exists("policy.safetensors")):
            raise InputError(
                f"{place} holds what a run has learnt, but no config.yaml. Put that back, or start a new run "
                "from this one with --init."
            )
        return configured


def download(place: str, folder: RunFolder) -> None:
    """Makes a folder that of the run in storage, but behind it, so that `reclaim` brings it up to date."""
    mirror = Mirror(folder, Storage(place))
    with storage_errors(place):
        stored = parse_identity(mirror.storage.read("run.json"), place)
    own = parse_identity(folder.identity.read_bytes(), folder.path) if folder.holds_run() else None
    if own is None or own.run_id != stored.run_id:
        ownership.check_free(folder, overwrite=False)
    with ownership.locked(folder), storage_errors(place):
        if own is None:
            Ledger(folder, stored, None).record(reserved_version=-1)
        if own is None or own.reserved_version < stored.reserved_version or not folder.config.exists():
            mirror.fetch(folder.config.name)


def mirror_for(folder: RunFolder, place: str | None) -> Mirror | None:
    storage = None if place is None else Storage(place)
    return None if storage is None or storage.is_folder(folder.path) else Mirror(folder, storage)


@contextmanager
def storage_errors(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot use {place}: {error}. Check the place, its room and your rights to it."
        ) from None
