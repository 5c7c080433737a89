"""`run.json`: the run's metadata, which must survive a resume from an older checkpoint."""

import json
import math
import re
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Self

from pydantic import TypeAdapter

from volley.store.formats import check_format_version
from volley.store.layout import RunFolder
from volley.store.provenance import Provenance
from volley.store.records import Counts
from volley_core.errors import InputError
from volley_core.spec import ActionSpec, EnvSpec, Sensor

FORMAT_VERSION = 1
OWN_FOLDER = "."


@dataclass(frozen=True)
class Attempt:
    """One stretch of a run's training, from its start or a resume until the process ended."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    resumed_from: int = 0
    """The number of the checkpoint that it began with, or 0."""
    from_storage: bool = False
    """Its folder was fetched from the storage, so it goes on with the line of the folder before it."""


@dataclass(frozen=True)
class StoredBehaviour:
    """Where a behaviour's files are, and enough of its spec to resume it before its agents show up."""

    folder: str
    """Relative to the run's. The one behaviour that a run began with has that folder itself."""
    kind: str
    sensors: tuple[Sensor, ...]
    actions: ActionSpec
    scenes: int
    scene_size: int
    teams: tuple[int, ...]

    @classmethod
    def of(cls, spec: EnvSpec, folder: str) -> Self:
        return cls(folder, spec.kind, spec.sensors, spec.actions, spec.scenes, spec.scene_size, spec.teams)

    def spec(self, name: str) -> EnvSpec:
        return EnvSpec(
            name, self.kind, self.sensors, self.actions, self.scenes, self.scene_size, teams=self.teams
        )


@dataclass(frozen=True)
class RunMetadata:
    """The contents of run.json. Field names are its keys, so they never change."""

    format_version: int = FORMAT_VERSION
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    packages: dict[str, str] = field(default_factory=dict)
    provenance: tuple[Provenance, ...] = ()
    """That of the run's start, and then of each resume that found another."""
    reserved_version: int = 0
    """No policy of this run has a higher version."""
    port: int | None = None
    """Where the hub served weights."""
    best_evaluation: float | None = None
    best_version: int = 0
    attempts: tuple[Attempt, ...] = ()
    """The line of training that led here, oldest first. Two copies of a run part where theirs differ."""
    last_checkpoint: int = 0
    """The number of the newest checkpoint that was saved, or 0."""
    shared_checkpoints: tuple[int, ...] = ()
    """Checkpoints in storage that are never pruned, because another copy of the folder may need them."""
    folder: str | None = None
    inode: int | None = None
    """With `folder`, where this file was written. Moving a folder keeps its inode, and copying does not."""
    downloaded: bool = False
    """The folder was fetched from storage, and has not trained since."""
    score_settings: dict[str, str] = field(default_factory=dict)
    """The settings that give scores their meaning, each as JSON."""
    scores_since: int = 0
    """The first attempt, counted from 1, that had those settings, or 0 if they never changed."""
    scores: dict[int, float] = field(default_factory=dict)
    """What each kept version scored in its own last evaluation, under those settings."""
    metric_since: int = 0
    """The run's transitions when score.metric last changed. Earlier rows of the history have other scores."""
    rewards_since: int = 0
    """The first attempt, counted from 1, that had the present rewards, or 0 if they never changed."""
    reward_changes: tuple[Counts, ...] = ()
    kept_checkpoints: tuple[int, ...] = ()
    """The last checkpoint before each change of rewards. They are never pruned."""
    derived: Mapping[str, int | float | None] | None = None
    """The values in config.yaml that a resume derives again. None until they have been recorded."""
    best_elo: float | None = None
    behaviours: dict[str, StoredBehaviour] = field(default_factory=dict)
    """Empty in a run that can have only one."""
    behaviour: str | None = None
    """In the folder of one behaviour of a larger run, its name."""

    @property
    def has_best(self) -> bool:
        return (self.best_evaluation, self.best_elo) != (None, None)

    @property
    def known_scores(self) -> dict[int, float]:
        """The score of each version's last evaluation, the best one's included."""
        best = {} if self.best_evaluation is None else {self.best_version: self.best_evaluation}
        return {version: score for version, score in (best | self.scores).items() if math.isfinite(score)}

    @property
    def owner(self) -> str | None:
        """The one of `behaviours` that has the run's folder itself."""
        return next((name for name, each in self.behaviours.items() if each.folder == OWN_FOLDER), None)

    def continues(self, other: "RunMetadata") -> bool:
        """Whether this is the same line of the same run as `other`, and at least as far along."""
        return self.run_id == other.run_id and self.attempts[: len(other.attempts)] == other.attempts

    def position_of(self, attempt: str | None) -> int | None:
        """An attempt's place in this line, from 1. None, which is before any, has 0."""
        ids = [None, *(each.id for each in self.attempts)]
        return ids.index(attempt) if attempt in ids else None

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode()


def read_metadata(folder: RunFolder) -> RunMetadata:
    return parse_metadata(folder.identity.read_bytes(), folder.path)


def parse_metadata(data: bytes, source: object) -> RunMetadata:
    try:
        parsed = _adapter().validate_json(data)
    except ValueError:
        raise InputError(
            f"The run.json of {source} is damaged. Start a new run from its policy, with --init."
        ) from None
    check_format_version(source, parsed.format_version, FORMAT_VERSION)
    for each in parsed.behaviours.values():
        if not re.fullmatch(r"\.|behaviours/\w[\w.-]*", each.folder):
            raise InputError(
                f"The run.json of {source} is damaged: {each.folder!r} is no folder of a behaviour."
            )
    return parsed


@cache
def _adapter() -> TypeAdapter[RunMetadata]:
    """A live run parses run.json before each write, and building this takes far longer than parsing."""
    return TypeAdapter(RunMetadata)
