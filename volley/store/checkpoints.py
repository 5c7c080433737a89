"""Checkpoints on storage: a numbered folder of files, which its manifest commits by being written last."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pyarrow as pa
from pydantic import TypeAdapter

from learner.stored_critics import Critic, critics_in
from protos.errors import InputError
from protos.transition_tables import from_arrow, to_arrow
from protos.transitions import TransitionLayout
from replay_server.shard import Slice
from volley.config.overrides import file_overrides, resolve
from volley.store.folder import RunFolder
from volley.store.history import HistoryMark
from volley.store.records import Counts
from volley.store.storage import Storage

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LEARNER = "learner.safetensors"

log = logging.getLogger("volley")


@dataclass(frozen=True)
class Progress:
    """The coordinator's part of a checkpoint."""

    counts: Counts = field(default_factory=Counts)
    window: tuple[tuple[float, ...], ...] = ()
    """The agents' returns in each episode of the score window."""
    solved_at: Counts | None = None
    solved_target: float | None = None
    history: HistoryMark = field(default_factory=HistoryMark)
    restarts: int = 0
    dropped_transitions: int = 0


@dataclass(frozen=True)
class Manifest:
    """The contents of manifest.json. Field names are its keys, so they never change."""

    progress: Progress
    layout: TransitionLayout
    checksums: dict[str, str]
    """Each file's SHA-256, with replay's slices in the order of their age."""
    format_version: int = FORMAT_VERSION


class _DamagedError(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose files match their checksums."""

    storage: Storage
    folder: str
    manifest: Manifest

    def learner_state(self) -> bytes:
        return self.storage.read(f"{self.folder}/{LEARNER}")

    def replay(self) -> Iterator[Slice]:
        for name in self.manifest.checksums:
            if name != LEARNER:
                table = pa.ipc.open_file(self.storage.read(f"{self.folder}/{name}")).read_all()
                priorities = table["priority"].to_numpy() if "priority" in table.column_names else None
                yield Slice(from_arrow(table, self.manifest.layout), priorities)


class Checkpoints:
    """Finds, saves and prunes the checkpoints in one place."""

    def __init__(self, storage: Storage, keep: int = 2) -> None:
        self._storage, self._keep = storage, keep
        self._damaged: set[str] = set()

    def newest(self, *, with_replay: bool = True) -> Checkpoint | None:
        """The newest whole checkpoint, or None if none was ever committed."""
        for folder in reversed(self._committed()):
            try:
                return Checkpoint(self._storage, folder, self._verify(folder, with_replay))
            except _DamagedError as damage:
                self._damaged.add(folder)
                log.warning("%s is damaged: %s. Falling back to the checkpoint before it.", folder, damage)
        if self._damaged:
            raise InputError(
                f"Every checkpoint in {self._storage.place} is damaged. To keep the policy, start a new run "
                "with --init and this run's policy.safetensors."
            )
        return None

    def save(
        self, progress: Progress, layout: TransitionLayout, learner: bytes, replay: Iterable[Slice]
    ) -> str:
        """Returns the new folder, and prunes the old. After a failure, the kept ones are as they were."""
        storage = self._storage
        numbers = [int(name) for name in storage.names("checkpoints") if name.isdecimal()]
        # What a killed run left half written may hold the very room that this one needs.
        self._prune()
        folder = f"checkpoints/{max(numbers, default=0) + 1:06d}"
        checksums = {}

        def write(name: str, data: bytes) -> None:
            storage.write(f"{folder}/{name}", data)
            checksums[name] = hashlib.sha256(data).hexdigest()

        try:
            write(LEARNER, learner)
            for index, part in enumerate(replay):
                write(f"replay-{index:06d}.arrow", _encode(part))
            manifest = asdict(Manifest(progress, layout, checksums))
            storage.write(
                f"{folder}/{MANIFEST}", json.dumps(manifest | {"sha256": _digest(manifest)}).encode()
            )
        except BaseException:
            with suppress(OSError):
                storage.remove(folder)
            raise
        self._prune()
        return folder

    def _prune(self) -> None:
        """Removes old checkpoints, damaged ones, and what a killed run left half written."""
        kept = [folder for folder in self._committed() if folder not in self._damaged][-self._keep :]
        for folder in self._folders():
            if folder not in kept:
                self._storage.remove(f"{folder}/{MANIFEST}")
                self._storage.remove(folder)
        self._damaged.clear()

    def _folders(self) -> list[str]:
        names = [name for name in self._storage.names("checkpoints") if name.isdecimal()]
        return [f"checkpoints/{name}" for name in sorted(names, key=int)]

    def _committed(self) -> list[str]:
        return [folder for folder in self._folders() if self._storage.exists(f"{folder}/{MANIFEST}")]

    def _verify(self, folder: str, with_replay: bool) -> Manifest:
        try:
            stored = json.loads(self._storage.read(f"{folder}/{MANIFEST}"))
            whole = stored.pop("sha256") == _digest(stored)
        except (ValueError, KeyError, AttributeError, TypeError):
            whole = False
        if not whole:
            raise _DamagedError("its manifest does not match its checksum")
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {stored['format_version']}, and this Volley reads up to "
                f"{FORMAT_VERSION}. Upgrade Volley."
            )
        manifest = TypeAdapter(Manifest).validate_python(stored)
        for name in manifest.checksums if with_replay else [LEARNER]:
            try:
                data = self._storage.read(f"{folder}/{name}")
            except FileNotFoundError:
                raise _DamagedError(f"{name} is missing") from None
            if hashlib.sha256(data).hexdigest() != manifest.checksums[name]:
                raise _DamagedError(f"{name} does not match its checksum")
        return manifest


def load_learner_state(folder: Path) -> bytes | None:
    """From a run's newest checkpoint, in its folder or else in its storage."""
    checkpoint = Checkpoints(Storage(folder)).newest(with_replay=False)
    config = RunFolder(folder).config
    if (
        checkpoint is None
        and config.is_file()
        and (place := resolve([file_overrides(config)]).checkpoint.storage)
    ):
        checkpoint = Checkpoints(Storage(place)).newest(with_replay=False)
    return checkpoint.learner_state() if checkpoint else None


def load_critics(folder: Path) -> tuple[Critic, ...]:
    state = load_learner_state(folder) if folder.is_dir() else None
    if state is None:
        raise InputError(
            f"Critics are kept in checkpoints, and {folder} has none. Give a run folder that does."
        )
    return critics_in(state)


def _digest(manifest: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _encode(part: Slice) -> bytes:
    table = to_arrow(part.rows)
    if part.priorities is not None:
        table = table.append_column("priority", pa.array(part.priorities))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()
