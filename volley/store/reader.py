"""Reading a run folder, whether the run has ended, crashed or is still going."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from volley.config.overrides import resolve, value_overrides
from volley.config.schema import Config
from volley.store import metadata
from volley.store.behaviour_folders import behaviour_folder, behaviour_folders
from volley.store.formats import read_json
from volley.store.history import join_tables, read_history
from volley.store.layout import RunFolder
from volley.store.policies import load_policy, stored_policy
from volley.store.provenance import Provenance
from volley.store.records import Counts, EpisodeRecord, EvaluationRecord, MetricsRecord, State, Summary
from volley.store.stored_settings import stored_overrides
from volley.store.summary_files import read_summary
from volley_core.errors import InputError, unknown_behaviour
from volley_core.files import user_path
from volley_core.policy.policy import Policy

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset


@dataclass(frozen=True)
class Run:
    """A run as it was on disk. Each table is read on first use; load the run again to see newer rows."""

    path: Path
    summary: Summary
    packages: dict[str, str] = field(default_factory=dict)
    """The versions that it ran with."""
    behaviour: str | None = None
    """Its name, where this is one of a run's `behaviours`."""

    @cached_property
    def behaviours(self) -> dict[str, "Run"]:
        """Each behaviour as a run of its own, by name. It is empty unless there are several."""
        if self.behaviour:
            return {}
        return {
            name: replace(self.own if path == self.path else load_run(path), behaviour=name)
            for name, path in behaviour_folders(self.path).items()
        }

    @property
    def own(self) -> "Run":
        """Without the behaviours that joined the one that the run began with."""
        name = next((name for name, path in behaviour_folders(self.path).items() if path == self.path), None)
        summary = self.summary.behaviours.get(name or "", self.summary)
        return replace(self, summary=summary, behaviour=name or self.behaviour)

    @property
    def state(self) -> State:
        """A run that was killed stays `running`: it never wrote anything else."""
        return self.summary.state

    @property
    def solved(self) -> bool:
        return self.summary.solved_at is not None

    @property
    def solved_at(self) -> Counts | None:
        return self.summary.solved_at

    @property
    def mean_score(self) -> float | None:
        return self.summary.mean_score

    @property
    def provenance(self) -> Provenance | None:
        """What it last trained with. None for a run of release 0.2.0 or earlier."""
        return next(reversed(metadata.read_metadata(RunFolder(self.path)).provenance), None)

    @cached_property
    def config(self) -> Config:
        """Where γ was left to the learner, it is the learner's choice."""
        config = resolve([stored := stored_overrides(RunFolder(self.path))])
        if config.learner.gamma is not None:
            return config
        gamma = self.summary.gamma or config.learner.workers_gamma
        return resolve([stored, value_overrides({"learner.gamma": gamma}, "the learner's choice")])

    @cached_property
    def episodes(self) -> pa.Table:
        return self._table("episodes", EpisodeRecord)

    @cached_property
    def evaluations(self) -> pa.Table:
        return self._table("evaluations", EvaluationRecord)

    @cached_property
    def metrics(self) -> pa.Table:
        return self._table("metrics", MetricsRecord)

    @property
    def snapshots(self) -> list[int]:
        """The numbers that `policy` takes."""
        return RunFolder(self.path).snapshot_numbers()

    def policy(self, snapshot: int | str | None = None, *, behaviour: str | None = None) -> Policy:
        """The newest policy, the `"best"`, or a numbered snapshot."""
        return load_policy(self.path, snapshot, behaviour=behaviour)

    def replay(self, *, behaviour: str | None = None) -> "Dataset":
        """The transitions in the newest checkpoint. Rows are read only when they are asked for."""
        # Arrow's data sets load pandas, which most readers of a run do not need.
        from volley.store.replay_reader import open_replay

        path = behaviour_folder(self.path, behaviour)
        policy = None if behaviour is None else stored_policy(RunFolder(path).policy)
        if policy is not None and policy.environment not in ("", behaviour):
            raise unknown_behaviour(str(self.path), behaviour, [policy.environment])
        return open_replay(path)

    def _table(self, name: str, record: type) -> pa.Table:
        """Several behaviours' rows follow each other, with a column that names theirs."""
        if not self.behaviours:
            return read_history(self.path / name, record)
        tables = {behaviour: run._table(name, record) for behaviour, run in self.behaviours.items()}
        return join_tables(
            [t.append_column("behaviour", pa.repeat(key, len(t))) for key, t in tables.items()]
        )

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return (
            f"Run({str(self.path)!r}, state={self.state!r}, episodes={self.summary.episodes}, "
            f"mean_score={self.mean_score})"
        )


def load_run(path: str | PathLike[str]) -> Run:
    """Opens a run folder. It changes nothing there, so it is safe during training."""
    folder = RunFolder(user_path(path).absolute())
    if not folder.identity.is_file():
        raise InputError(_not_a_run(Path(path), folder.path))
    identity = read_json(folder.identity, metadata.FORMAT_VERSION) or {}
    summary = read_summary(folder) or Summary(run_id=identity.get("run_id", ""))
    return Run(folder.path, summary, identity.get("packages", {}))


def _not_a_run(given: Path, path: Path) -> str:
    if not path.exists():
        return f"{given} does not exist. Give the folder of a run."
    if inside := sorted(path.glob("*/run.json")):
        return f"{given} is not a run, but holds runs. Give one, such as {given / inside[-1].parent.name}."
    return f"{given} is not a run folder: it has no run.json. Give a folder that `volley train` made."
