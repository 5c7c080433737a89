"""Opens a run's folder and storage for training, and owns them while it lasts."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from actors.envs.source import EnvArgument, identify
from volley.config.overrides import Overrides, resolve, value_overrides
from volley.config.schema import Config
from volley.config.writing import to_yaml
from volley.store import divergence, free_folders, inheritance
from volley.store.checkpoint_writer import CheckpointWriter
from volley.store.checkpoints import Checkpoint, Progress
from volley.store.history import History, HistoryMark
from volley.store.layout import RunFolder
from volley.store.live_folder import LiveFolder
from volley.store.metadata import RunMetadata, StoredBehaviour
from volley.store.migrations import run_json
from volley.store.policy_writer import PolicyWriter
from volley.store.records import Status
from volley.store.resuming import (
    ResumePoint,
    check_targets,
    find_resume_point,
    new_attempt,
    warn_of_old_rewards,
)
from volley.store.saved_rows import LiveShard
from volley.store.storage import is_uri, storage_errors
from volley.store.stored_settings import resume_overrides, stored_overrides, without_derived
from volley.store.summary_files import write_status, write_summary
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.transitions import TransitionLayout

VERSIONS_PER_BLOCK = 10_000

log = logging.getLogger("volley")


@dataclass(frozen=True)
class ReopenedRun:
    """A stored run that is about to be resumed."""

    store: "RunStore"
    earlier: Config
    """The settings that it last ran with."""
    stored: Overrides
    """Those of them that do not follow the machine."""
    overrides: tuple[Overrides, ...]
    """`stored`, with the ones given for the resume on top."""
    downloaded: bool
    """It was named by its storage."""


class RunStore:
    """With its writers, it does every write, prune and resume of a run. Get one from `create` or `reopen`.

    It never replaces something trained with something less trained, unless `create` was told to overwrite.
    Once training has begun, a write that fails raises OSError and leaves the earlier file whole.
    If the folder is moved or deleted, `folder` changes its path to where the run goes on.
    `save_checkpoint` may run on a second thread. All other methods belong to the coordinator's.
    """

    def __init__(self, live: LiveFolder, checkpoint_writer: CheckpointWriter, point: ResumePoint) -> None:
        self._live, self.folder, self.resume_point = live, live.folder, point
        self.policy_writer, self.checkpoint_writer = PolicyWriter(live), checkpoint_writer
        self._history: History | None = None
        checkpoint_writer.guard_storage()

    @classmethod
    @contextmanager
    def create(
        cls,
        config: Config,
        name: str,
        *,
        overwrite: bool = False,
        metadata: RunMetadata | None = None,
        home: Callable[[], Path] | None = None,
    ) -> Iterator[Self]:
        """The store of a new run. Without run.dir, its folder is named after `name`.

        `metadata` and `home` are for a behaviour's folder within a run's. See `LiveFolder`.
        """
        free_folders.check_unused(config, overwrite=overwrite)
        folder = RunFolder(user_path(config.run.dir)) if config.run.dir else free_folders.new_folder(name)
        with ExitStack() as locks:
            live = LiveFolder(folder, locks, home, metadata or RunMetadata())
            checkpoints = CheckpointWriter(live, config.checkpoint)
            with storage_errors(folder.path):
                if overwrite:
                    free_folders.clear(folder)
                    if checkpoints.mirror is not None:
                        checkpoints.mirror.clear()
                elif folder.holds_run():
                    raise InputError(f"Another run has just used {folder.path}. Choose another --run-dir.")
                live.write_metadata()
            yield cls(live, checkpoints, ResumePoint())

    @classmethod
    @contextmanager
    def reopen(
        cls,
        place: str,
        env: EnvArgument | None,
        given: Sequence[Overrides],
        home: Callable[[], Path] | None = None,
    ) -> Iterator[ReopenedRun]:
        """The store of the run in a folder or a storage, with the point that it resumes from."""
        folder, wanted = RunFolder(user_path(place)), resolve(given).run.dir
        download = is_uri(place) or bool(wanted and user_path(wanted).resolve() != folder.path.resolve())
        if download:
            folder = RunFolder(user_path(wanted)) if wanted else free_folders.new_folder("resumed")
            divergence.start_download(place, folder)
        with ExitStack() as locks:
            live, stored = LiveFolder(folder, locks, home), stored_overrides(folder)
            earlier = resolve([stored])
            if env is not None and not inheritance.is_same_env(earlier, env):
                raise InputError(
                    f"The run in {place} trains in {earlier.env.name}, not in {env}. Give that environment, "
                    "or start a new run in another folder."
                )
            earlier_storage = place if download else earlier.checkpoint.storage
            changed = resume_overrides(earlier_storage)
            settings = resolve((stored, changed, *given)).checkpoint
            checkpoints = CheckpointWriter(live, settings)
            with storage_errors(settings.storage or folder.path):
                places = checkpoints.open(earlier_storage, asked_for_storage=download)
                if live.metadata.behaviour is not None and home is None:
                    raise InputError(
                        f"{place} holds only the behaviour {live.metadata.behaviour}. Resume the run that "
                        "it is part of, two folders up, or start a new run from it with --init."
                    )
                # Catching up with the storage may have brought other settings.
                owner, stored = Overrides(behaviour=live.metadata.owner), stored_overrides(folder)
                earlier = resolve((owner, stored, changed))
                metadata = run_json.for_resume(live.metadata, folder, earlier)
                stored = without_derived(stored, metadata.derived or {})
                overrides = (owner, stored, changed, *given)
                check_targets(earlier, config := _config_in(env, overrides), given, metadata)
                point = find_resume_point(folder, metadata, places, earlier, config)
            live.metadata = metadata
            yield ReopenedRun(cls(live, checkpoints, point), earlier, stored, overrides, download)

    @property
    def metadata(self) -> RunMetadata:
        return self._live.metadata

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The checkpoint that the run resumes from."""
        return self.resume_point.checkpoint

    @property
    def start(self) -> Progress:
        """How far the run had come at the point that it resumes from."""
        return self.resume_point.progress

    @property
    def history(self) -> History:
        """For adding rows, after `open_history`."""
        assert self._history is not None
        return self._history

    def follow_folder(self) -> RunFolder:
        """The folder, which first changes its path if the old one is no longer this run's.

        Every write on the coordinator's thread begins here.
        """
        return self._live.follow()

    def begin(self, config: Config, derived: Mapping[str, int | float | None] | None = None) -> None:
        """Records the training that now begins, and first keeps whatever it would replace.

        `derived` has the values that nobody gave, and that follow the machine.
        """
        point, live, checkpoints = self.resume_point, self._live, self.checkpoint_writer
        with storage_errors(self.folder.path):
            folder = live.follow()
            if point.checkpoint is not None:
                checkpoints.take(point.checkpoint)
            if point.changed and self.metadata.behaviour is None:
                log.info("Since the run last trained, these have changed: %s.", "; ".join(point.changed))
            self.policy_writer.keep_what_a_resume_replaces(point)
            warn_of_old_rewards(point)
            # A storage that is a folder can itself be resumed as one.
            in_storage = checkpoints.mirror is None and config.checkpoint.storage is not None
            changes = new_attempt(live.metadata, point, config, in_storage=in_storage)
            live.record(**changes, derived=dict(derived or {}))
            checkpoints.guard_storage()
            live.write(folder.config.name, to_yaml(config).encode(), durable=True)
            if not self.metadata.has_best:
                folder.best.unlink(missing_ok=True)
            for stale in (folder.summary, folder.status, *folder.path.glob(".draft-*")):
                stale.unlink(missing_ok=True)
            live.remember(folder.policy, folder.best)
            if self.metadata.behaviour is None:
                folder.logs.mkdir(exist_ok=True)
        with storage_errors(checkpoints.wanted_place):
            checkpoints.begin_in_storage(point.checkpoint)

    def reserve_versions(self) -> range:
        """Policy versions above all that were ever handed out, even by a cluster that has since been lost."""
        first = self.metadata.reserved_version + 1
        self._live.record(reserved_version=first + VERSIONS_PER_BLOCK - 1)
        self.checkpoint_writer.share_metadata()
        return range(first, first + VERSIONS_PER_BLOCK)

    def record_behaviours(self, behaviours: dict[str, StoredBehaviour]) -> None:
        self._live.record(behaviours=behaviours)
        self.checkpoint_writer.share_metadata()

    def save_port(self, port: int) -> None:
        """Records where the hub serves weights, so that its replacement can use the same port."""
        self._live.record(port=port)

    def save_status(self, status: Status) -> None:
        write_status(self.follow_folder(), status)

    def save_summary(self, status: Status) -> None:
        write_summary(self.follow_folder(), status)

    def open_history(self) -> None:
        """Cuts the history back to the checkpoint that the run resumes from, so that it can be added to."""
        self._history = History(self.follow_folder(), self.start.history)
        self._live.on_relocated.append(lambda *_: self.history.move_to(self.folder))

    def write_history(self) -> None:
        """Writes the rows that were added, without waiting for the disk."""
        self.follow_folder()
        if self._history is not None:
            self._history.write()

    def flush_history(self) -> HistoryMark:
        """Writes the rows that were added, waits for the disk, and returns how many there are now."""
        self.follow_folder()
        return self._history.flush() if self._history else HistoryMark()

    def save_checkpoint(
        self, progress: Progress, layout: TransitionLayout, learner_state: bytes, shards: Sequence[LiveShard]
    ) -> int:
        """As `CheckpointWriter.save`."""
        return self.checkpoint_writer.save(progress, layout, learner_state, shards)


def _config_in(env: EnvArgument | None, overrides: Sequence[Overrides]) -> Config:
    """An environment that is given again may have moved since the run."""
    config = resolve(overrides)
    if env is None:
        return config
    name = identify(env, config.env, config.unity).name
    return resolve((*overrides, value_overrides({"env.name": name}, "ENV")))
