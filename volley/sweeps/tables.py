"""A sweep's results as text, with a line for each combination, and as Arrow, with a row for each trial."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from volley.reports.formatting import duration, entry_name, number, printable
from volley.sweeps.grid import as_text
from volley.sweeps.results import MEASURES, CombinationResult, Ranking, Spread, Stage, TrialResult

FORMAT_VERSION = 1

_MEASURES = {
    "final_evaluation": "that of its last policy, without noise",
    "elo": "its last policy's Elo rating, which compares it only with its own run's earlier ones",
    "mean_score": "the mean score of the last training episodes, with noise, since nothing was evaluated",
}
_SCHEMA = pa.schema(
    {
        "state": pa.string(),
        "reason": pa.string(),
        "rank": pa.int64(),
        **dict.fromkeys(MEASURES, pa.float64()),
        "lessons": pa.map_(pa.string(), pa.int64()),
        "behaviour_evaluations": pa.map_(pa.string(), pa.float64()),
        "metrics": pa.map_(pa.string(), pa.float64()),
        "solved_seconds": pa.float64(),
        "solved_transitions": pa.int64(),
        "seconds": pa.float64(),
        **dict.fromkeys(("episodes", "transitions", "updates"), pa.int64()),
    }
)
"""The columns after the trial, its varied settings and its seed. Their names never change."""


def ranked_text(ranking: Ranking) -> str:
    """The table, what it is ranked by, and the trials that are not in it."""
    summaries = [s for each in ranking.trials for s in (each.summary, *each.summary.behaviours.values())]
    has_target = any((each.target, each.target_evaluation) != (None, None) for each in summaries)
    names = [choice.name for choice in ranking.rows[0].combination.choices]
    has_lessons = any(each.summary.curricula for each in ranking.trials)
    if has_lessons:
        names.append("lesson")
    header = ["rank", *names, "mean", "sd", "lowest", "highest", "seeds"]
    header += ["solved", "time to target", "transitions to target"] if has_target else []
    rows = [header, *(_cells(row, has_lessons)[: len(header)] for row in ranking.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index <= len(names) else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    measure = _MEASURES[ranking.measure]
    if any(each.summary.behaviours for each in ranking.trials):
        measure += ", as a mean over the behaviours"
    lines += ["", f"Each trial's score is {measure}."]
    if ranking.metrics:
        lines.append(f"Scores are the metric {printable(' or '.join(ranking.metrics))}, and not returns.")
    if settings := ranking.reward_settings:
        lines.append(
            f"The ranking is fair only if no value of {' or '.join(settings)} makes the task easier."
        )
    if any(stage != Stage() for row in ranking.rows for stage in row.stages):
        lines.append(
            "Not all trials reached the last lesson. Settings that came further rank higher, and only their "
            "furthest seeds' scores count."
        )
    if settings := ranking.task_settings:
        lines.append(
            f"Scores may mean something else for each value of {' and '.join(settings)}, so those values are "
            "not ranked against each other. To compare them, give their policies one task in `volley eval`."
        )
    if ranking.by_time:
        lines.append(
            "Trials stop at the target, so settings that solved every seed come first, by their time."
        )
    if untrained := sum(each.is_finished and not each.summary.updates for each in ranking.trials):
        lines.append(
            f"Ended before the first update, and so learnt nothing: {untrained} of {len(ranking.trials)} "
            "trials. Sweep again in a new folder, with a higher limit or a lower replay.warmup."
        )
    return "\n".join([*lines, *_left_out(ranking)])


def trial_table(ranking: Ranking) -> pa.Table:
    """A varied setting's column has its dotted name."""
    trials = [each.trial for each in ranking.trials]
    first = {
        "trial": pa.array([trial.name for trial in trials]),
        **{
            key: _values_column([trial.combination.values[key] for trial in trials])
            for key in trials[0].combination.values
        },
        "seed": pa.array([trial.seed for trial in trials]),
    }
    figures = [_figures(each, row.rank) for row in ranking.rows for each in row.trials]
    rest = pa.Table.from_pylist(figures, _SCHEMA)
    metadata = {"format": "volley-sweep", "format_version": str(FORMAT_VERSION)}
    return pa.table(first | {name: rest[name] for name in rest.column_names}, metadata=metadata)


def legend_label(row: CombinationResult) -> str:
    """Names a combination in the picture, with its rank and its lessons as in the table."""
    place = f"{row.rank}. " if row.rank else ""
    lessons = f"lesson {reached}: " if (reached := _lessons_reached(row)) else ""
    return f"{place}{lessons}{row.combination.label}"


def _lessons_reached(row: CombinationResult) -> str:
    """For each curriculum, the range of the lessons that the finished trials ended in."""
    finished, texts = [each.summary.curricula for each in row.trials if each.is_finished], []
    for setting, curriculum in finished[0].items() if finished else ():
        numbers = [each[setting].lesson for each in finished if setting in each]
        reached = " to ".join(map(str, sorted({min(numbers), max(numbers)})))
        name = f" in {entry_name(setting)}" if len(finished[0]) > 1 else ""
        texts.append(f"{reached} of {curriculum.lessons}{name}")
    return ", ".join(texts)


def _cells(row: CombinationResult, has_lessons: bool) -> list[str]:
    scores, seeds = row.scores, len(row.trials)
    extremes = (min(scores.values, default=None), max(scores.values, default=None))
    return [
        str(row.rank or "-"),
        *(choice.text for choice in row.combination.choices),
        *([_lessons_reached(row) or "-"] if has_lessons else []),
        *map(number, (scores.mean, scores.deviation, *extremes)),
        str(seeds) if len(scores.values) == seeds else f"{len(scores.values)} of {seeds}",
        f"{len(row.seconds_to_target.values)} of {seeds}",
        _with_deviation(row.seconds_to_target, duration),
        _with_deviation(row.transitions_to_target, "{:,.0f}".format),
    ]


def _with_deviation(spread: Spread, show: Callable[[float], str]) -> str:
    return " ± ".join(show(each) for each in (spread.mean, spread.deviation) if each is not None) or "-"


def _left_out(ranking: Ranking) -> list[str]:
    lines = []
    for each in ranking.trials:
        if each.state == "failed":
            # A traceback was shown whole when the trial failed.
            first, *rest = each.reason.splitlines() or [""]
            reason = f"{first} ... {rest[-1].strip()}" if rest else first
            lines.append(f"{each.trial.name} failed: {reason}")
        elif each.is_finished and each.score(ranking.measure) is None:
            lines.append(f"{each.trial.name} ended without that score. Its logs/volley.log may say why.")
    if unfinished := sum(not each.is_finished for each in ranking.trials):
        lines.append(
            f"Not finished, and so not counted: {unfinished} of {len(ranking.trials)} trials. Run the same "
            "sweep again to go on with them."
        )
    return lines


def _figures(result: TrialResult, rank: int | None) -> dict[str, Any]:
    summary = result.summary
    return {
        "state": result.state,
        "reason": result.reason.encode(errors="replace").decode(),
        "rank": rank,
        **{measure: result.score(measure) for measure in MEASURES},
        "lessons": [(setting, each.lesson) for setting, each in summary.curricula.items()],
        "behaviour_evaluations": [(name, each.final_evaluation) for name, each in summary.behaviours.items()],
        "metrics": list(summary.metrics.items()),
        "solved_seconds": summary.solved_at and summary.solved_at.seconds,
        "solved_transitions": summary.solved_at and summary.solved_at.transitions,
        **{name: getattr(summary, name) for name in ("seconds", "episodes", "transitions", "updates")},
    }


def _values_column(values: Sequence[Any]) -> pa.Array:
    """Values that have no one type, and mappings, become text."""
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    types = {type(item) for item in items if item is not None}
    if types <= {int, float} or types in ({str}, {bool}):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array([as_text(value) for value in values])
