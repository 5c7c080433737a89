"""Formatting a run's numbers as text, so that every display shows them alike."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from actors.scorer import RETURN
from volley.store.provenance import Provenance
from volley.store.records import Counts, CurriculumStatus, Summary

SHOWN_METRICS = 4


def number(value: float | None) -> str:
    """About four significant digits, which suits scores of 0.05 and of -1,500 alike."""
    if value is None:
        return "-"
    size = abs(value)
    if not math.isfinite(value) or size >= 1e9 or 0 < size < 1e-3:
        return f"{value:.2e}"
    if size >= 100:
        return f"{value:,.0f}" if size >= 1000 else f"{value:.1f}"
    return f"{value:.3f}" if 0 < size < 1 else f"{value or 0.0:.2f}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else clock(seconds)


def count(amount: int, thing: str) -> str:
    return f"{amount:,} {thing}{'' if amount == 1 else 's'}"


def table(rows: Mapping[str, str]) -> str:
    """A line for each row that has any text, with the texts aligned."""
    lines = (f"{topic:<12} {text}" for topic, text in rows.items() if text)
    return "\n".join(line.replace("\n", "\n" + " " * 13) for line in lines)


def provenance_table(provenance: Provenance) -> str:
    return table(
        {
            "git commit": provenance.commit if provenance.git_commit else "",
            "checksum": (provenance.checksum or "")[:10],
            "packages": ", ".join(f"{name} {version}" for name, version in provenance.packages.items()),
        }
    )


def score_name(summaries: Iterable[Summary]) -> str:
    """The metric that these runs are scored by, or just "score"."""
    return printable(" or ".join(dict.fromkeys(each.score_metric or "score" for each in summaries)))


def scored_episodes(summary: Summary) -> int:
    """Those that count towards the score window, which starts again with each lesson."""
    return min((each.episodes for each in summary.curricula.values()), default=summary.episodes)


def lesson(curriculum: CurriculumStatus) -> str:
    name = f" ({curriculum.name})" if curriculum.name else ""
    return f"lesson {curriculum.lesson} of {curriculum.lessons}{name}"


def entry_name(setting: str) -> str:
    """`wall` for `unity.parameters.wall`."""
    return setting.split(".", 2)[-1]


def lessons(summary: Summary) -> list[str]:
    """The lesson of each curriculum."""
    return [f"{entry_name(setting)}: {lesson(each)}" for setting, each in summary.curricula.items()]


def leading_metrics(names: Iterable[str], most: int = SHOWN_METRICS) -> list[str]:
    """Those to show where there is no room for all: the return, any about success, and then the first."""
    return sorted(names, key=lambda name: (name != RETURN, "success" not in name.lower()))[:most]


def printable(text: str) -> str:
    """A user's text, with any character that could move a terminal's cursor spelt out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def metrics(values: Mapping[str, float], most: int = SHOWN_METRICS) -> str:
    shown = [f"{printable(name)} {number(values[name])}" for name in leading_metrics(values, most)]
    return ", ".join([*shown, f"and {len(values) - most} more"] if len(values) > most else shown)


def metric_lines(values: Mapping[str, float]) -> list[str]:
    """Every metric, with a few on each line."""
    shown = [f"{printable(name)} {number(values[name])}" for name in leading_metrics(values, len(values))]
    return [", ".join(shown[start : start + SHOWN_METRICS]) for start in range(0, len(shown), SHOWN_METRICS)]


def rating(elo: float | None) -> str:
    return "-" if elo is None else f"{elo:,.0f}"


def wins(summary: Summary) -> str:
    return ", ".join(f"{share:.0%} against {printable(name)}" for name, share in summary.wins.items())


def closing_summary(summary: Summary, folder: Path) -> str:
    """Whether the run was solved and when, how it ended, and where its results are."""
    lines = _end_lines(summary) if summary.behaviours else _result_lines(summary)
    for name, each in summary.behaviours.items():
        lines += [f"{name}:", *(f"  {line}" for line in _result_lines(replace(each, reason="")))]
    return "\n".join([*lines, f"Run folder: {folder}"])


def _end_lines(summary: Summary) -> list[str]:
    verb = {"stopped": "Stopped", "failed": "Failed", "running": "Running"}.get(summary.state, "Finished")
    if summary.behaviours and summary.state == "solved":
        verb = "Solved"
    return [f"{verb} after {_totals(summary)}.", *([f"Reason: {summary.reason}"] if summary.reason else [])]


def _result_lines(summary: Summary) -> list[str]:
    lines = [f"Scores are the metric {printable(summary.score_metric)}."] if summary.score_metric else []
    lines += _target_lines(summary)
    trained_on = summary.solved_at is None or summary.episodes > summary.solved_at.episodes
    if trained_on or summary.state != "solved":
        lines += _end_lines(summary)
        if summary.mean_score is not None:
            scored = count(min(summary.window, scored_episodes(summary)), "episode")
            lines.append(f"Mean score of the last {scored}: {number(summary.mean_score)}")
        elif summary.transitions and not summary.episodes:
            lines.append("No episode ended, so there is no score. Train longer, or add --max-episode-steps.")
    for index, line in enumerate(metric_lines(summary.metrics)):
        lines.append(f"{'' if index else 'Metrics:':<8} {line}")
    lines += [f"Curriculum of {each}" for each in lessons(summary)]
    if any(each.lesson < each.lessons for each in summary.curricula.values()):
        lines.append("The last lesson was not reached, so these scores are an earlier lesson's.")
    if summary.final_evaluation is not None:
        lines.append(f"Last policy, without noise: {number(summary.final_evaluation)}")
    if summary.best_evaluation not in (None, summary.final_evaluation):
        lines.append(f"Best evaluation, without noise: {number(summary.best_evaluation)}")
    if summary.wins:
        lines.append(f"Wins in the last evaluation: {wins(summary)}")
    if summary.random_score is not None:
        lines.append(f"Random play, in warm-up: {number(summary.random_score)}")
    if summary.elo is not None:
        lines.append(f"Elo rating: {rating(summary.elo)}, and {rating(summary.best_elo)} for the best policy")
    return lines


def _target_lines(summary: Summary) -> list[str]:
    episodes = count(summary.window, "episode")
    if (solved_at := summary.solved_at) is not None:
        reached = f"The mean score of {episodes} reached {number(solved_at.mean_score)}"
        target = summary.target
        if summary.solved_evaluation is not None:
            reached = f"That policy confirmed a noise-free score of {number(summary.solved_evaluation)}"
            target = summary.target_evaluation
        return [f"Solved after {_totals(solved_at)}.", f"{reached}; the target was {number(target)}."]
    targets = []
    if summary.target is not None:
        targets.append(f"a mean score of {number(summary.target)} over {episodes}")
    if summary.target_evaluation is not None:
        targets.append(f"a confirmed noise-free score of {number(summary.target_evaluation)}")
    lines = [f"Not solved: the target is {', or '.join(targets)}."] if targets else []
    best, target = summary.best_evaluation, summary.target_evaluation
    if best is not None and target is not None and best >= target:
        lines.append("An evaluation reached it, but fresh episodes have not confirmed that. Resume to go on.")
    return lines


def _totals(counts: Counts) -> str:
    return (
        f"{count(counts.episodes, 'episode')} in {duration(counts.seconds)} "
        f"({count(counts.transitions, 'transition')}, {count(counts.updates, 'update')})"
    )
