"""The owner of a run's folder and storage while the run trains."""

import json
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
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
from volley.store import inheritance, lines, ownership
from volley.store.checkpoints import Checkpoint, Checkpoints, Progress
from volley.store.claim import FolderClaim, NotOwnerError
from volley.store.folder import RunFolder
from volley.store.history import History, HistoryMark
from volley.store.metadata import Attempt, RunMetadata, installed_packages, parse_metadata, read_metadata
from volley.store.mirror import mirror_for
from volley.store.policies import keep_policy, stored_policy
from volley.store.records import Counts, EpisodeRecord, EvaluationRecord, MetricsRecord, Status, Summary
from volley.store.resuming import ResumePoint, find_resume_point, score_settings
from volley.store.storage import Storage, is_uri, storage_errors

VERSIONS_PER_BLOCK = 10_000

log = logging.getLogger("volley")


@dataclass(frozen=True)
class SavedCheckpoint:
    """Where the run's newest checkpoint lies, and how far the run had come in it."""

    location: str
    counts: Counts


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
    If the folder is moved or deleted, `folder` changes its path to where the run goes on.
    `save_checkpoint` may run on a second thread. All other methods belong to the coordinator's.
    """

    _history: History

    def __init__(self, claim: FolderClaim, settings: CheckpointSettings, metadata: RunMetadata) -> None:
        self.folder, self.metadata = claim.folder, metadata
        self.resume_point = ResumePoint()
        self.newest_checkpoint: SavedCheckpoint | None = None
        self.storage_failure: OSError | None = None
        """Why the newest checkpoint went to the folder, and not to checkpoint.storage."""
        self._claim, self._keep = claim, settings.keep
        self._mirror = mirror_for(self.folder, settings.storage)
        self._in_folder = self._checkpoints_in_folder()
        self._in_storage = Checkpoints(self._mirror.storage, settings.keep) if self._mirror else None
        self._metadata_lock = threading.RLock()
        self._contents: dict[str, bytes] = {}
        """The config and the policies by file name, to write again if the folder is deleted."""
        self._saved_version = self._last_snapshot = self._last_number = 0
        self._storage_is_new = True
        self._is_refilling = False
        """The run has a new folder in place of one that is gone, and has yet to write its files there."""

    @classmethod
    @contextmanager
    def create(cls, config: Config, name: str, *, overwrite: bool = False) -> Iterator[Self]:
        """The store of a new run. Without run.dir, its folder is named after `name`."""
        ownership.check_unused(config, overwrite=overwrite)
        folder = RunFolder(user_path(config.run.dir)) if config.run.dir else ownership.new_folder(name)
        with FolderClaim(folder) as claim:
            store = cls(claim, config.checkpoint, RunMetadata(packages=installed_packages()))
            with storage_errors(folder.path):
                if overwrite:
                    ownership.clear(folder)
                    if store._mirror is not None:
                        store._mirror.clear()
                elif folder.holds_run():
                    raise InputError(f"Another run has just used {folder.path}. Choose another --run-dir.")
                store._write_metadata()
            store._guard_storage()
            yield store

    @classmethod
    @contextmanager
    def reopen(cls, place: str, env: EnvArgument | None, given: Sequence[Overrides]) -> Iterator[ReopenedRun]:
        """The store of the run in a folder or a storage, with the point that it resumes from."""
        # The cluster that the run last had may be gone.
        changes: dict[str, str | None] = {"cluster.address": None}
        folder, wanted = RunFolder(user_path(place)), resolve(given).run.dir
        download = is_uri(place) or bool(wanted and user_path(wanted).resolve() != folder.path.resolve())
        if download:
            folder = RunFolder(user_path(wanted)) if wanted else ownership.new_folder("resumed")
            lines.start_download(place, folder)
            changes["checkpoint.storage"] = place

        def stored_settings() -> tuple[Overrides, ...]:
            return file_overrides(folder.config), value_overrides(changes, "the resume")

        with FolderClaim(folder) as claim:
            earlier, config = resolve(stored_settings()), resolve((*stored_settings(), *given))
            if env is not None and not inheritance.is_same_env(earlier, env):
                raise InputError(
                    f"The run in {place} trains in {earlier.env.name}, not in {env}. Give that environment, "
                    "or start a new run in another folder."
                )
            changes["checkpoint.storage"] = earlier.checkpoint.storage
            store = cls(claim, config.checkpoint, read_metadata(folder))
            with storage_errors(config.checkpoint.storage or folder.path):
                places = store._open_places(earlier.checkpoint.storage, asked_for_storage=download)
                # Catching up with the storage may have brought other settings.
                stored = stored_settings()
                earlier, config = resolve(stored), resolve(overrides := (*stored, *given))
                store.resume_point = find_resume_point(folder, store.metadata, places, earlier, config)
            store.metadata = replace(store.metadata, packages=installed_packages())
            store._last_snapshot = max(folder.snapshot_numbers(), default=0)
            store._guard_storage()
            yield ReopenedRun(store, earlier, overrides)

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The checkpoint that the run resumes from."""
        return self.resume_point.checkpoint

    @property
    def start(self) -> Progress:
        """How far the run had come at the point that it resumes from."""
        return self.resume_point.progress

    @property
    def storage_place(self) -> str:
        """Where checkpoints should go."""
        return (self._in_storage or self._in_folder).storage.place

    def owned_folder(self) -> RunFolder:
        """The folder, which first changes its path if the old one is no longer this run's.

        Every write on the coordinator's thread begins here.
        """
        with self._metadata_lock:
            if not (self._is_refilling or self._claim.holds(self.metadata)):
                self._relocate()
            if self._is_refilling:
                self._refill_folder()
        return self.folder

    def begin(self, config: Config) -> None:
        """Records the training that now begins, and first keeps whatever it would replace."""
        point, earlier = self.resume_point, self.metadata
        with storage_errors(self.folder.path):
            folder = self.owned_folder()
            self._take_checkpoint()
            self._keep_policies()
            number = point.checkpoint.number if point.checkpoint else 0
            # A storage that is a folder can itself be resumed as one.
            in_storage = self._mirror is None and config.checkpoint.storage is not None
            attempt = Attempt(resumed_from=number, from_storage=earlier.downloaded or in_storage)
            new_record = {
                "best_evaluation": None,
                "best_version": 0,
                "scores_since": len(earlier.attempts) + 1,
            }
            self._record(
                attempts=(*earlier.attempts, attempt),
                last_checkpoint=number,
                downloaded=False,
                score_settings=score_settings(config),
                **(new_record if point.rescored_by else {}),
            )
            self._write(folder.config.name, to_yaml(config, help=False).encode(), durable=True)
            if self.metadata.best_evaluation is None:
                folder.best.unlink(missing_ok=True)
            for stale in (folder.summary, folder.status, *folder.path.glob(".draft-*")):
                stale.unlink(missing_ok=True)
            self._contents |= {
                file.name: file.read_bytes() for file in (folder.policy, folder.best) if file.exists()
            }
            folder.logs.mkdir(exist_ok=True)
        with storage_errors(self.storage_place):
            self._begin_in_storage()

    def reserve_versions(self) -> range:
        """Policy versions above all that were ever handed out, even by a cluster that has since been lost."""
        first = self.metadata.reserved_version + 1
        self._record(reserved_version=first + VERSIONS_PER_BLOCK - 1)
        if self._mirror is not None:
            # Training must not wait for a storage that is failing. The next checkpoint tries again.
            with suppress(OSError):
                self._mirror.push_metadata()
        return range(first, first + VERSIONS_PER_BLOCK)

    def save_port(self, port: int) -> None:
        """Records where the hub serves weights, so that its replacement can use the same port."""
        self._record(port=port)

    def save_policy(self, version: int, policy: bytes, *, durable: bool = False) -> None:
        """Ignores a version older than the saved one. The same version is written again only if `durable`."""
        if version > self._saved_version or (durable and version == self._saved_version):
            self._write(self.folder.policy.name, policy, durable=durable)
            self._saved_version = version

    def keep_policy(self, beyond: str = "the last checkpoint") -> None:
        """Keeps the saved policy under a name of its own, because a less trained one is going to follow."""
        folder = self.owned_folder()
        if (kept := keep_policy(folder, folder.policy)) is not None:
            log.info("The policy had trained beyond %s, so it is kept as %s.", beyond, kept)

    def save_if_best(self, evaluation: EvaluationRecord, policy: bytes) -> bool:
        """Keeps the policy unless an earlier one scored higher. Returns whether it was kept."""
        best = self.metadata.best_evaluation
        if best is not None and evaluation.mean_score < best:
            return False
        self._write(self.folder.best.name, policy, durable=True)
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
        """Saves a checkpoint, prunes the old ones, and returns where it lies.

        If the storage fails, it goes to the folder instead, for which `replay` is read a second time.
        """
        attempt = self.metadata.attempts[-1].id if self.metadata.attempts else None

        def save_in(place: Checkpoints) -> tuple[Checkpoints, int]:
            after = max(self.metadata.last_checkpoint, self._last_number)
            return place, place.save(progress, layout, learner_state, replay, attempt=attempt, after=after)

        try:
            # This comes first, so that the history in storage is never shorter than a checkpoint there says.
            self.copy_to_storage()
            place, number = save_in(self._in_storage or self._in_folder)
            self.storage_failure = None
        except OSError as error:
            if self._in_storage is None:
                raise
            place, number = save_in(self._in_folder)
            self._note_storage_failure(error)
        self._last_number = number
        self._note_checkpoint(place.storage, number, progress.counts)
        # The checkpoint counts even if this cannot be done.
        with suppress(OSError), self._metadata_lock:
            self._check_folder()
            self._write_metadata(last_checkpoint=number)
        if self._mirror is not None and place is self._in_storage:
            with suppress(OSError):
                self._mirror.push_metadata()
                self._in_folder.remove_up_to(number - self._keep)
        return f"checkpoints/{number:06d}"

    def copy_to_storage(self) -> None:
        """Brings the copy of the run in checkpoint.storage up to date, if there is one."""
        if self._mirror is not None:
            self._mirror.push()

    def _open_places(self, earlier_storage: str | None, *, asked_for_storage: bool) -> list[Checkpoints]:
        """Where the checkpoint to resume from may lie. A failing storage is left out if it is not needed."""
        places, mirror = [self._in_folder], self._mirror
        self._storage_is_new = mirror is None or not mirror.storage.is_same(earlier_storage)
        if mirror is not None and self._in_storage is not None:
            try:
                if self._storage_is_new and mirror.stored_metadata() is None:
                    mirror.check_empty()
                self.metadata = lines.reconcile(self.folder, mirror, asked_for_storage=asked_for_storage)
                places.append(self._in_storage)
            except OSError:
                if self._storage_is_new or not self._has_last_checkpoint(places):
                    raise
        needs_old = self._storage_is_new and not self._has_last_checkpoint(places)
        if needs_old and (old := mirror_for(self.folder, earlier_storage)):
            with storage_errors(earlier_storage):
                data = old.stored_metadata()
            if data is not None and parse_metadata(data, earlier_storage).run_id == self.metadata.run_id:
                places.append(Checkpoints(old.storage))
        return places

    def _has_last_checkpoint(self, places: Sequence[Checkpoints]) -> bool:
        newest = (place.newest_unverified() for place in places)
        return any(each is not None and each.number >= self.metadata.last_checkpoint > 0 for each in newest)

    def _take_checkpoint(self) -> None:
        """Copies a checkpoint out of a storage that the run is leaving, where another line may prune it."""
        if (checkpoint := self.checkpoint) is not None:
            storage = checkpoint.storage
            if storage not in (self._in_folder.storage, self._mirror and self._mirror.storage):
                checkpoint.copy_to(storage := self._in_folder.storage)
            self._note_checkpoint(storage, checkpoint.number, checkpoint.manifest.progress.counts)

    def _keep_policies(self) -> None:
        folder, metadata, rescored_by = self.folder, self.metadata, self.resume_point.rescored_by
        if (policy := stored_policy(folder.policy)) and policy.updates > self.start.counts.updates:
            self.keep_policy()
        best = stored_policy(folder.best)
        # A crash can leave a best policy whose score was never recorded, and which a worse one could replace.
        if best is not None and (rescored_by or best.version != metadata.best_version):
            kept = keep_policy(folder, folder.best)
        if rescored_by:
            log.warning(
                "%s changed, so scores mean something else. The score window and the best start afresh.%s",
                " and ".join(rescored_by),
                "" if best is None else f" The earlier best policy is kept as {kept}.",
            )

    def _begin_in_storage(self) -> None:
        if (mirror := self._mirror) is None:
            return
        try:
            mirror.push_metadata()
            mirror.storage.remove(self.folder.summary.name)
            if self.metadata.best_evaluation is None:
                mirror.storage.remove(self.folder.best.name)
        except OSError as error:
            # The run has been doing without this storage, and can go on like that.
            if self._storage_is_new or self.checkpoint is None or self.checkpoint.storage is mirror.storage:
                raise
            self._note_storage_failure(error)

    def _note_checkpoint(self, storage: Storage, number: int, counts: Counts) -> None:
        location = f"{storage.place.rstrip('/')}/checkpoints/{number:06d}"
        self.newest_checkpoint = SavedCheckpoint(location, counts)

    def _note_storage_failure(self, error: OSError) -> None:
        if self.storage_failure is None:
            log.warning(
                "Cannot write in %s: %s. For now checkpoints go to %s, where a resume finds them.",
                self.storage_place,
                error,
                self.folder.checkpoints,
            )
        self.storage_failure = error

    def _guard_storage(self) -> None:
        if self._in_storage is not None:
            self._in_storage.storage.check_owner = self._check_storage
            self._in_storage.shared = self.metadata.shared_checkpoints

    def _check_folder(self, path: Path | None = None) -> None:
        """Unlike `owned_folder` it changes nothing, so the checkpoint's thread may call it."""
        with self._metadata_lock:
            if path not in (None, self.folder.path) or not self._claim.holds(self.metadata):
                raise NotOwnerError("the run's folder has been moved or deleted")

    def _check_storage(self) -> None:
        self._check_folder()
        # A missing or damaged run.json names no other owner.
        with suppress(InputError):
            data = self._mirror.stored_metadata() if self._mirror else None
            if data is not None and not self.metadata.continues(parse_metadata(data, self.storage_place)):
                raise NotOwnerError("another run, or another line of this one, has taken it over")

    def _checkpoints_in_folder(self) -> Checkpoints:
        path = self.folder.path
        return Checkpoints(Storage(path, lambda: self._check_folder(path)), self._keep)

    def _relocate(self) -> None:
        """Follows a folder that was moved. For one that is gone, it makes another."""
        old, folder = self.folder.path, self.folder
        if moved := self._claim.follow_move(self.metadata):
            log.warning("The run's folder has moved from %s. The run goes on in %s.", old, folder.path)
        else:
            self._claim.take_new_folder()
            log.warning("%s is no longer this run's folder. The run goes on in %s.", old, folder.path)
        if (newest := self.newest_checkpoint) and Path(newest.location).parent == old / "checkpoints":
            location = str(folder.checkpoints / Path(newest.location).name)
            self.newest_checkpoint = replace(newest, location=location) if moved else None
        self._in_folder = self._checkpoints_in_folder()
        if hasattr(self, "_history"):
            self._history.move_to(folder)
        self._is_refilling = not moved
        if moved:
            self._write_metadata()

    def _refill_folder(self) -> None:
        """Writes all that the run still has. After a failure, the next write tries again in this folder."""
        self._write_metadata()
        self.folder.logs.mkdir(exist_ok=True)
        for name, data in self._contents.items():
            write_atomically(self.folder.path / name, data, durable=True)
        self._is_refilling = False
        if self._mirror is not None:
            with suppress(OSError):
                self._check_storage()
                self._mirror.fetch_missing()

    def _write(self, name: str, data: bytes, *, durable: bool) -> None:
        write_atomically(self.owned_folder().path / name, data, durable=durable)
        self._contents[name] = data

    def _record(self, **changes: Any) -> None:
        self.owned_folder()
        self._write_metadata(**changes)

    def _write_metadata(self, **changes: Any) -> None:
        """Changes the metadata. The change counts only once it is on disk."""
        with self._metadata_lock:
            path, inode = str(self.folder.path.resolve()), self._claim.inode
            metadata = replace(self.metadata, folder=path, inode=inode, **changes)
            write_atomically(self.folder.identity, metadata.to_json(), durable=True)
            self.metadata = metadata


def _write_json(path: Path, values: dict[str, object], *, durable: bool = False) -> None:
    write_atomically(path, json.dumps(values, indent=2).encode() + b"\n", durable=durable)
