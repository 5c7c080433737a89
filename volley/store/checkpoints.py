"""Checkpoints on storage: a numbered folder with the learner's state, which its manifest commits.

The manifest also names the segments that hold its replay. A checkpoint is whole without them.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from learner.stored_critics import Critic, critics_in
from volley.store import segments
from volley.store.formats import check_format_version
from volley.store.history import HistoryMark
from volley.store.layout import RunFolder
from volley.store.metadata import RunMetadata, read_metadata
from volley.store.migrations import manifest_json
from volley.store.records import Counts, CurriculumStatus
from volley.store.segments import Segment, SegmentRows
from volley.store.storage import Storage
from volley.store.stored_settings import stored_config
from volley_core.arrays import Floats
from volley_core.errors import InputError
from volley_core.transitions import TransitionLayout

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
LEARNER = "learner.safetensors"
PRIORITIES = "priorities.safetensors"

log = logging.getLogger("volley")


@dataclass(frozen=True)
class PoolProgress:
    """How far self-play has come."""

    elo: float
    rated_games: int = 0
    snapshots: tuple[tuple[int, float], ...] = ()
    """The number and the rating of each snapshot, oldest first. The newest ones are the pool."""


@dataclass(frozen=True)
class Progress:
    """The coordinator's part of a checkpoint."""

    counts: Counts = field(default_factory=Counts)
    window: tuple[tuple[float, ...], ...] = ()
    """The agents' scores in each episode of the score window."""
    solved_at: Counts | None = None
    solved_target: float | None = None
    history: HistoryMark = field(default_factory=HistoryMark)
    restarts: int = 0
    dropped_transitions: int = 0
    solved_window: int | None = None
    solved_evaluation: float | None = None
    """The mean score of the confirmation behind `solved_at`. None if the score window solved the run."""
    solved_target_evaluation: float | None = None
    chosen_hold: int | None = None
    """What the run has chosen for `exploration.longest_hold`."""
    curricula: dict[str, CurriculumStatus] = field(default_factory=dict)
    lesson_scores: tuple[float, ...] = ()
    """The newest scores in the current lessons, as many as their criteria need."""
    self_play: PoolProgress | None = None
    random_score: float | None = None


@dataclass(frozen=True)
class Manifest:
    """The contents of manifest.json. Field names are its keys, so they never change."""

    progress: Progress
    layout: TransitionLayout
    checksums: dict[str, str]
    """The SHA-256 of each other file in its folder."""
    segments: tuple[Segment, ...] = ()
    """Replay, oldest first."""
    format_version: int = FORMAT_VERSION
    attempt: str | None = None
    """The id, in run.json, of the attempt that saved it."""

    def to_json(self) -> bytes:
        stored = asdict(self)
        return json.dumps(stored | {"sha256": _digest(stored)}).encode()


class _DamagedError(Exception):
    pass


class AllDamagedError(InputError):
    """A place has checkpoints, but no whole one."""


@dataclass(frozen=True)
class Checkpoint:
    """A committed checkpoint. `Checkpoints.newest` gives only those whose state matches its checksum."""

    storage: Storage
    folder: str
    manifest: Manifest

    @property
    def number(self) -> int:
        return number_of(self.folder)

    def is_on_line(self, metadata: RunMetadata) -> bool:
        """Whether the run's training led through this checkpoint, and did not branch off before it."""
        position = metadata.position_of(self.manifest.attempt)
        return position is not None and all(
            later.resumed_from >= self.number for later in metadata.attempts[position:]
        )

    def copy_to(self, storage: Storage) -> None:
        storage.remove(manifest := f"{self.folder}/{MANIFEST}")
        own = [f"{self.folder}/{name}" for name in self.manifest.checksums]
        for file in (*own, *(segment.file for segment in self.manifest.segments), manifest):
            if self.storage.exists(file):
                storage.write(file, self.storage.read(file))

    def learner_state(self) -> bytes:
        return self.storage.read(f"{self.folder}/{LEARNER}")

    def replay(self, only: Collection[Segment] | None = None) -> Iterator[SegmentRows]:
        """Oldest first. It leaves out the segments that are missing or damaged, with a warning."""
        wanted = [segment for segment in self.manifest.segments if only is None or segment in only]
        priorities, lost = self._priorities(), 0
        for segment in wanted:
            if (data := _read_whole(self.storage, segment.file, segment.sha256)) is None:
                lost += 1
                continue
            part = segments.decode(segment, data, self.manifest.layout)
            if (newer := priorities.get(segment.file)) is not None:
                overwritten = np.ones(len(part.rows) - len(newer), np.float32)
                part = replace(part, priorities=np.concatenate([overwritten, newer]))
            yield part
        if lost:
            log.warning(
                "Replay lacks the rows of %d of the %d segments of %s, which are missing or damaged.",
                lost,
                len(wanted),
                self.folder,
            )

    def _priorities(self) -> dict[str, Floats]:
        """By segment, those of its rows that a shard still held. It has older ones itself."""
        sha256 = self.manifest.checksums.get(PRIORITIES)
        data = _read_whole(self.storage, f"{self.folder}/{PRIORITIES}", sha256) if sha256 else None
        return safetensors.numpy.load(data) if data else {}


class Checkpoints:
    """Finds the checkpoints in one place."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._damaged: set[str] = set()

    def newest(self, *, suits: Callable[[Checkpoint], bool] = lambda _: True) -> Checkpoint | None:
        """The newest whole checkpoint that suits, or None if no such one was ever committed."""
        for folder in reversed(self._committed()):
            try:
                if folder not in self._damaged and suits(checkpoint := self._open(folder)):
                    sha256 = checkpoint.manifest.checksums[LEARNER]
                    if _read_whole(self.storage, f"{folder}/{LEARNER}", sha256) is None:
                        raise _DamagedError(f"{LEARNER} is missing or does not match its checksum")
                    return checkpoint
            except _DamagedError as damage:
                self._damaged.add(folder)
                log.warning("%s is damaged: %s. Falling back to the checkpoint before it.", folder, damage)
        if self._damaged:
            raise AllDamagedError(
                f"Every checkpoint in {self.storage.place} is damaged. To keep the policy, start a new run "
                "with --init and this run's policy.safetensors."
            )
        return None

    def unverified(self) -> list[Checkpoint]:
        """Those whose manifest is whole, oldest first. Their other files are not read."""
        found = []
        for folder in self._committed():
            # A live run may be pruning it.
            with suppress(_DamagedError, FileNotFoundError):
                found.append(self._open(folder))
        return found

    def newest_unverified(self) -> Checkpoint | None:
        return next(reversed(self.unverified()), None)

    def _folders(self) -> list[str]:
        names = [name for name in self.storage.names("checkpoints") if name.isdecimal()]
        return [f"checkpoints/{name}" for name in sorted(names, key=int)]

    def _committed(self) -> list[str]:
        return [folder for folder in self._folders() if self.storage.exists(f"{folder}/{MANIFEST}")]

    def _open(self, folder: str) -> Checkpoint:
        try:
            stored = json.loads(self.storage.read(f"{folder}/{MANIFEST}"))
            whole = stored.pop("sha256") == _digest(stored)
        except (ValueError, KeyError, AttributeError, TypeError):
            whole = False
        if not whole:
            raise _DamagedError("its manifest does not match its checksum")
        check_format_version(folder, stored["format_version"], FORMAT_VERSION)
        try:
            manifest = _adapter().validate_python(manifest_json.upgrade(stored, folder))
        except ValueError:
            raise _DamagedError("its manifest has an entry that no run writes") from None
        return Checkpoint(self.storage, folder, manifest)


def newest_on_line(
    places: Sequence[Checkpoints],
    metadata: RunMetadata,
    *,
    suits: Callable[[Checkpoint], bool] = lambda _: True,
) -> Checkpoint | None:
    """The newest whole checkpoint of a run's own line. `places` begins with its folder.

    Of two that are equally new, it is the storage's.
    """
    found, damage = [], None
    for place in reversed(places):
        try:
            found.append(place.newest(suits=lambda one: one.is_on_line(metadata) and suits(one)))
        except AllDamagedError as error:
            damage = error
    if damage is not None and not any(found):
        raise damage

    def age(checkpoint: Checkpoint) -> tuple[int, int]:
        attempt = checkpoint.manifest.attempt
        return metadata.position_of(attempt) or 0, manifest_json.number_across_places(
            checkpoint.number, attempt
        )

    return max(filter(None, found), key=age, default=None)


def newest_checkpoint(path: Path) -> Checkpoint | None:
    """A run's newest, in its folder or in its storage."""
    folder, local = RunFolder(path), Checkpoints(Storage(path))
    if not (folder.holds_run() and folder.config.is_file()):
        return local.newest()
    metadata, place = read_metadata(folder), stored_config(folder).checkpoint.storage
    checkpoint = newest_on_line([local], metadata)
    if place is not None and (checkpoint is None or checkpoint.number < metadata.last_checkpoint):
        return newest_on_line([local, Checkpoints(Storage(place))], metadata)
    return checkpoint


def load_critics(folder: Path) -> tuple[Critic, ...]:
    checkpoint = newest_checkpoint(folder) if folder.is_dir() else None
    if checkpoint is None:
        raise InputError(
            f"Critics are kept in checkpoints, and {folder} has none. Give a run folder that does."
        )
    return critics_in(checkpoint.learner_state())


@cache
def _adapter() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


def number_of(folder: str) -> int:
    return int(folder.removeprefix("checkpoints/"))


def _digest(manifest: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _read_whole(storage: Storage, file: str, sha256: str) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        data = storage.read(file)
    except FileNotFoundError:
        return None
    return data if hashlib.sha256(data).hexdigest() == sha256 else None
