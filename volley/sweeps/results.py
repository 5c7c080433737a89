"""What the trials' folders show, and how the combinations rank."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from volley.store.layout import RunFolder
from volley.store.reader import Run, load_run
from volley.store.records import Summary
from volley.sweeps.grid import Combination, Trial
from volley_core.errors import InputError
from volley_core.statistics import mean_of_scores, without_rounding_error

Measure = Literal["final_evaluation", "elo", "mean_score"]
MEASURES: tuple[Measure, ...] = ("final_evaluation", "elo", "mean_score")
"""The fields of a summary that can rank trials, from the best."""


class Stage(NamedTuple):
    """How far a trial came through its curricula. Scores can be compared only within one stage."""

    share: float = 1.0
    """Of the lessons that can end, those that have."""
    lessons: tuple[int, ...] = ()
    """It is empty in the last lessons, which are the same task however a trial got there."""


@dataclass(frozen=True)
class TrialResult:
    """A trial as it is on disk."""

    trial: Trial
    state: Literal["waiting", "stopped", "failed", "finished", "solved"]
    reason: str = ""
    run: Run | None = None

    @property
    def summary(self) -> Summary:
        return self.run.summary if self.run else Summary()

    @property
    def is_finished(self) -> bool:
        return self.state in ("finished", "solved")

    @property
    def stage(self) -> Stage:
        curricula = self.summary.curricula.values()
        if all(each.lesson == each.lessons for each in curricula):
            return Stage()
        share = sum(each.lesson - 1 for each in curricula) / sum(each.lessons - 1 for each in curricula)
        return Stage(share, tuple(each.lesson for each in curricula))

    def score(self, measure: Measure) -> float | None:
        """With several behaviours, the mean of those that have one."""
        scores = [getattr(each, measure) for each in self.summary.behaviours.values() or [self.summary]]
        known = [score for score in scores if score is not None and math.isfinite(score)]
        return mean_of_scores(known) if known else None


@dataclass(frozen=True)
class Spread:
    """One figure's value in each seed, with their mean and standard deviation."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float | None:
        return mean_of_scores(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        if len(self.values) < 2:
            return None
        return without_rounding_error(statistics.stdev(self.values), max(map(abs, self.values)))


@dataclass(frozen=True)
class CombinationResult:
    """The trials of one combination. Its figures count only those that have finished."""

    combination: Combination
    trials: tuple[TrialResult, ...]
    stages: tuple[Stage, ...]
    scores: Spread
    """Those of the trials that came furthest."""
    seconds_to_target: Spread
    transitions_to_target: Spread
    rank: int | None = None
    """From 1, within its task. None if there is nothing to rank it by, or against."""

    @property
    def is_solved(self) -> bool:
        return len(self.seconds_to_target.values) == len(self.trials)


@dataclass(frozen=True)
class Ranking:
    """The combinations of each task in turn, from the best."""

    rows: tuple[CombinationResult, ...]
    measure: Measure
    by_time: bool
    """Those that all seeds have solved come first, from the quickest."""
    metrics: tuple[str, ...] = ()
    """Those that are the trials' scores. It is empty if any score is a return."""

    @property
    def trials(self) -> list[TrialResult]:
        return [trial for row in self.rows for trial in row.trials]

    @property
    def task_settings(self) -> list[str]:
        """The varied settings that change what a score means."""
        return self._settings_with_meanings(by_metric=bool(self.metrics))

    @property
    def reward_settings(self) -> list[str]:
        """Those that would, were the score not a metric."""
        return [
            name for name in self._settings_with_meanings(by_metric=False) if name not in self.task_settings
        ]

    def _settings_with_meanings(self, by_metric: bool) -> list[str]:
        axes = zip(*(row.combination.choices for row in self.rows), strict=True)
        return [axis[0].name for axis in axes if len({choice.meaning(by_metric) for choice in axis}) > 1]

    @property
    def best(self) -> Combination | None:
        first = self.rows[0]
        return first.combination if first.rank and not self.task_settings else None


def read_result(trial: Trial, failure: str | None = None) -> TrialResult:
    """`failure` is what its process has just reported, which it may have had no chance to record."""
    try:
        run = load_run(trial.path) if RunFolder(trial.path).holds_run() else None
    except (InputError, OSError) as error:
        return TrialResult(trial, "failed", str(error))
    if failure is not None:
        return TrialResult(trial, "failed", failure, run)
    if run is None:
        return TrialResult(trial, "waiting")
    if run.state == "running":
        return TrialResult(trial, "stopped", "it was killed", run)
    return TrialResult(trial, run.state, run.summary.reason, run)


def rank(trials: Sequence[Trial], failures: Mapping[str, str]) -> Ranking:
    """By the lessons reached, and then by the mean score.

    Trials that stop at one target all score about that, so their time ranks them.
    """
    results = [read_result(trial, failures.get(trial.name)) for trial in trials]
    finished = [each for each in results if each.is_finished]
    known = (name for name in MEASURES if any(each.score(name) is not None for each in finished))
    measure = next(known, MEASURES[0])
    by_combination: dict[str, list[TrialResult]] = {}
    for result in results:
        by_combination.setdefault(result.trial.stem, []).append(result)
    rows = [_combine(seeds, measure) for seeds in by_combination.values()]
    by_time = any(row.is_solved for row in rows) and _stop_at_one_target(finished)
    metrics = _metrics_scored(finished)
    tasks: dict[tuple[str, ...], list[CombinationResult]] = {}
    for row in rows:
        tasks.setdefault(row.combination.task(by_metric=bool(metrics)), []).append(row)
    ranked: list[CombinationResult] = []
    for rivals in tasks.values():
        has_rivals = len(rivals) > 1 or len(tasks) == 1
        for place, row in enumerate(sorted(rivals, key=lambda row: _merit(row, by_time), reverse=True), 1):
            ranked.append(replace(row, rank=place) if has_rivals and _merit(row, by_time) else row)
    return Ranking(tuple(ranked), measure, by_time, metrics)


def _metrics_scored(trials: Sequence[TrialResult]) -> tuple[str, ...]:
    metrics = [
        part.score_metric for each in trials for part in each.summary.behaviours.values() or [each.summary]
    ]
    return tuple(dict.fromkeys(filter(None, metrics))) if all(metrics) else ()


def _merit(row: CombinationResult, by_time: bool) -> tuple[Any, ...]:
    """Higher is better. It is empty if there is nothing to rank by."""
    if by_time and row.is_solved:
        return 2, -statistics.fmean(row.seconds_to_target.values)
    if row.scores.mean is None:
        return ()
    return 1, statistics.mean(stage.share for stage in row.stages), max(row.stages), row.scores.mean


def _combine(trials: Sequence[TrialResult], measure: Measure) -> CombinationResult:
    finished = [each for each in trials if each.is_finished]
    solved = [each.summary.solved_at for each in finished if each.summary.solved_at is not None]
    stages = tuple(each.stage for each in finished)
    scores = [each.score(measure) for each in finished if each.stage == max(stages)]
    return CombinationResult(
        combination=trials[0].trial.combination,
        trials=tuple(trials),
        stages=stages,
        scores=Spread(tuple(score for score in scores if score is not None)),
        seconds_to_target=Spread(tuple(counts.seconds for counts in solved)),
        transitions_to_target=Spread(tuple(counts.transitions for counts in solved)),
    )


def _stop_at_one_target(finished: Sequence[TrialResult]) -> bool:
    targets = {
        tuple(
            (s.target, s.target_evaluation, s.window) for s in (one.summary, *one.summary.behaviours.values())
        )
        for one in finished
    }
    return len(targets) == 1 and not any(one.run.config.stop.past_target for one in finished if one.run)
