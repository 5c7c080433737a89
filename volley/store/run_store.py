"""The owner of a run's folder and storage while the run trains."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from actors.envs.source import EnvArgument
from protos.errors import InputError
from protos.transitions import TransitionLayout
from replay_server.shard import Slice
from volley.config.overrides import Overrides, file_overrides, resolve, value_overrides
from volley.config.schema import CheckpointSettings, Config
from volley.config.writing import to_yaml
from volley.files import user_path, write_atomically
from volley.store import inheritance, ownership
from volley.store.checkpoints import Checkpoint, Checkpoints, Progress
from volley.store.folder import RunFolder
from volley.store.history import History, HistoryMark
from volley.store.metadata import RunMetadata, installed_packages, parse_metadata
from volley.store.mirror import Mirror, mirror_for
from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, Status, Summary
from volley.store.storage import Storage, is_uri, storage_errors

VERSIONS_PER_BLOCK = 10_000


class NotOwnerError(OSError):
    """The run's folder has been replaced by that of another run."""


@dataclass(frozen=True)
class ReopenedRun:
    """A stored run that is about to be resumed."""

    store: "RunStore"
    earlier: Config
    """The settings that it last ran with."""
    overrides: tuple[Overrides, ...]
    """Those settings, with the ones given for the resume on top."""


class RunStore:
    """Does every write, prune and resume of a run. Get one from `create` or `reopen`, which lock the folder.

    It never replaces something trained with something less trained, unless `create` was told to overwrite.
    Once training has begun, a write that fails raises OSError and leaves the earlier file whole.
    `save_checkpoint` may run on a second thread. All other methods belong to the coordinator's.
    """

    _history: History

    def __init__(self, folder: RunFolder, settings: CheckpointSettings, metadata: RunMetadata) -> None:
        self.folder, self.metadata = folder, metadata
        self.checkpoint: Checkpoint | None = None
        """The checkpoint that the run resumes from."""
        self._mirror = mirror_for(folder, settings.storage)
        self._storage = self._mirror.storage if self._mirror else Storage(folder.path)
        self._checkpoints = Checkpoints(self._storage, settings.keep)
        self._last_handed_out = metadata.reserved_version
        self._saved_version = 0

    @classmethod
    @contextmanager
    def create(cls, config: Config, name: str, *, overwrite: bool = False) -> Iterator[Self]:
        """The store of a new run. Without run.dir, its folder is named after `name`."""
        ownership.check_unused(config, overwrite=overwrite)
        folder = RunFolder(user_path(config.run.dir)) if config.run.dir else ownership.new_folder(name)
        with ownership.locked(folder):
            store = cls(folder, config.checkpoint, RunMetadata(packages=installed_packages()))
            with storage_errors(folder.path):
                if overwrite:
                    ownership.clear(folder)
                    if store._mirror is not None:
                        store._mirror.clear()
                elif folder.holds_run():
                    raise InputError(f"Another run has just used {folder.path}. Choose another --run-dir.")
                store._record()
            yield store

    @classmethod
    @contextmanager
    def reopen(cls, place: str, env: EnvArgument | None, given: Sequence[Overrides]) -> Iterator[ReopenedRun]:
        """The store of the run in a folder or a storage, with the checkpoint that it resumes from."""
        # The cluster that the run last had may be gone.
        changes: dict[str, str | None] = {"cluster.address": None}
        folder, wanted = RunFolder(user_path(place)), resolve(given).run.dir
        if is_uri(place) or (wanted and user_path(wanted).resolve() != folder.path.resolve()):
            folder = RunFolder(user_path(wanted)) if wanted else ownership.new_folder("resumed")
            _start_download(place, folder)
            changes["checkpoint.storage"] = place
        with ownership.locked(folder):
            stored = (file_overrides(folder.config), value_overrides(changes, "the resume"))
            earlier, config = resolve(stored), resolve(overrides := (*stored, *given))
            if env is not None and not inheritance.is_same_env(earlier, env):
                raise InputError(
                    f"The run in {place} trains in {earlier.env.name}, not in {env}. Give that environment, "
                    "or start a new run in another folder."
                )
            store = cls(folder, config.checkpoint, _read_metadata(folder))
            with storage_errors(config.checkpoint.storage or folder.path):
                store._catch_up_with_storage()
                store.checkpoint = store._checkpoints.newest()
                if store.checkpoint is None and earlier.checkpoint.storage != config.checkpoint.storage:
                    store.checkpoint = Checkpoints(
                        Storage(earlier.checkpoint.storage or folder.path)
                    ).newest()
            store.metadata = replace(store.metadata, packages=installed_packages())
            yield ReopenedRun(store, earlier, overrides)

    @property
    def start(self) -> Progress:
        """How far the run had come at the checkpoint that it resumes from."""
        return self.checkpoint.manifest.progress if self.checkpoint else Progress()

    @property
    def storage_place(self) -> str:
        """Where checkpoints go."""
        return self._storage.place

    def owned_folder(self) -> RunFolder:
        """The folder, after a check that it is still this run's. Every write begins here."""
        # A missing or damaged run.json names no other owner.
        with suppress(FileNotFoundError, InputError):
            if _read_metadata(self.folder).run_id != self.metadata.run_id:
                raise NotOwnerError("it now holds another run")
        return self.folder

    def begin(self, config: Config) -> None:
        """Records the settings of the training that now begins, and removes the marks of an earlier end."""
        with storage_errors(self.folder.path):
            folder = self.owned_folder()
            write_atomically(folder.config, to_yaml(config, help=False).encode(), durable=True)
            for stale in (folder.summary, folder.status, *folder.path.glob(".draft-*")):
                stale.unlink(missing_ok=True)
            folder.logs.mkdir(exist_ok=True)
        if self._mirror is not None:
            with storage_errors(self.storage_place):
                self._storage.remove(folder.summary.name)
                self._mirror.push_metadata()

    def reserve_versions(self) -> range:
        """Policy versions above all that were ever handed out, even by a cluster that has since been lost."""
        block = range(self._last_handed_out + 1, self._last_handed_out + 1 + VERSIONS_PER_BLOCK)
        self._record(reserved_version=block[-1])
        if self._mirror is not None:
            self._mirror.push_metadata()
        self._last_handed_out = block[-1]
        return block

    def save_port(self, port: int) -> None:
        """Records where the hub serves weights, so that its replacement can use the same port."""
        self._record(port=port)

    def save_policy(self, version: int, policy: bytes, *, durable: bool = False) -> None:
        """Ignores a version older than the saved one. The same version is written again only if `durable`."""
        if version > self._saved_version or (durable and version == self._saved_version):
            write_atomically(self.owned_folder().policy, policy, durable=durable)
            self._saved_version = version

    def save_if_best(self, evaluation: EvaluationRecord, policy: bytes) -> bool:
        """Keeps the policy unless an earlier one scored higher. Returns whether it was kept."""
        best = self.metadata.best_evaluation
        if best is not None and evaluation.mean_score < best:
            return False
        write_atomically(self.owned_folder().best, policy, durable=True)
        self._record(best_evaluation=evaluation.mean_score, best_version=evaluation.policy_version)
        return True

    def read_best(self) -> bytes | None:
        return self.folder.best.read_bytes() if self.folder.best.is_file() else None

    def save_snapshot(self, policy: bytes) -> None:
        """Keeps a copy of the policy under the next free number."""
        folder = self.owned_folder()
        folder.snapshots.mkdir(exist_ok=True)
        write_atomically(folder.snapshot(self._last_snapshot + 1), policy)
        self._last_snapshot += 1

    def save_status(self, status: Status) -> None:
        _write_json(self.owned_folder().status, asdict(status))

    def save_summary(self, status: Status) -> None:
        values = asdict(status)
        summary = {field.name: values[field.name] for field in fields(Summary)}
        _write_json(self.owned_folder().summary, summary, durable=True)

    def open_history(self) -> None:
        """Cuts the history back to the checkpoint that the run resumes from, so that it can be added to."""
        self._history = History(self.owned_folder(), self.start.history)

    def add_episodes(self, episodes: Sequence[EpisodeRecord]) -> None:
        self._history.add_episodes(episodes)

    def add_evaluation(self, evaluation: EvaluationRecord) -> None:
        self._history.add_evaluation(evaluation)

    def add_metrics(self, metrics: MetricsRecord) -> None:
        self._history.add_metrics(metrics)

    def write_history(self) -> None:
        """Writes the rows that were added, without waiting for the disk."""
        self.owned_folder()
        self._history.write()

    def flush_history(self) -> HistoryMark:
        """Writes the rows that were added, waits for the disk, and returns how many there are now."""
        self.owned_folder()
        return self._history.flush()

    def save_checkpoint(
        self, progress: Progress, layout: TransitionLayout, learner_state: bytes, replay: Iterable[Slice]
    ) -> str:
        """Saves a checkpoint and prunes the old ones. Returns the name of its folder."""
        # This comes first, so that the history in storage is never shorter than a checkpoint there says.
        self.copy_to_storage()
        self.owned_folder()
        return self._checkpoints.save(progress, layout, learner_state, replay)

    def copy_to_storage(self) -> None:
        """Brings the copy of the run in checkpoint.storage up to date, if there is one."""
        if self._mirror is not None:
            self.owned_folder()
            self._mirror.push()

    @cached_property
    def _last_snapshot(self) -> int:
        return max(self.folder.snapshot_numbers(), default=0)

    def _record(self, **changes: Any) -> None:
        """Changes the metadata. The change counts only once it is on disk."""
        metadata = replace(self.metadata, **changes)
        write_atomically(self.owned_folder().identity, metadata.to_json(), durable=True)
        self.metadata = metadata

    def _catch_up_with_storage(self) -> None:
        """Takes the storage's copy of the run, if the run has trained elsewhere since it was last here."""
        if self._mirror is None or (data := self._mirror.stored_metadata()) is None:
            return
        stored = parse_metadata(data, self.storage_place)
        if stored.run_id != self.metadata.run_id:
            raise InputError(
                f"{self.storage_place} holds another run than {self.folder.path}. Choose another place."
            )
        if stored.reserved_version > self.metadata.reserved_version:
            self.owned_folder()
            self._mirror.pull()
            self.metadata, self._last_handed_out = stored, stored.reserved_version


def _start_download(place: str, folder: RunFolder) -> None:
    """Marks a folder as an outdated copy of the run in storage, so that the resume fetches the rest."""
    mirror = Mirror(folder, Storage(place))
    with storage_errors(place):
        stored = parse_metadata(mirror.storage.read(folder.identity.name), place)
    own = _read_metadata(folder) if folder.holds_run() else None
    if own is None or own.run_id != stored.run_id:
        ownership.check_free(folder, overwrite=False)
    with ownership.locked(folder), storage_errors(place):
        if own is None:
            write_atomically(folder.identity, replace(stored, reserved_version=-1).to_json(), durable=True)
        if own is None or own.reserved_version < stored.reserved_version or not folder.config.exists():
            mirror.fetch(folder.config.name)


def _read_metadata(folder: RunFolder) -> RunMetadata:
    return parse_metadata(folder.identity.read_bytes(), folder.path)


def _write_json(path: Path, values: dict[str, object], *, durable: bool = False) -> None:
    write_atomically(path, json.dumps(values, indent=2).encode() + b"\n", durable=durable)
