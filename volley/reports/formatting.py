"""Formatting a run's numbers as text, so that every display shows them alike."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from volley.store.records import Counts, CurriculumStatus, EpisodeRecord, EvaluationRecord, Status, Summary

SHOWN_METRICS = 4


def number(value: float | None) -> str:
    """About four significant digits, which suits scores of 0.05 and of -1,500 alike."""
    if value is None:
        return "-"
    size = abs(value)
    if not math.isfinite(value) or size >= 1e9 or 0 < size < 1e-3:
        return f"{value:.2e}"
    return f"{value:,.{0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 1 or not size else 3}f}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else clock(seconds)


def count(amount: int, thing: str) -> str:
    return f"{amount:,} {thing}{'' if amount == 1 else 's'}"


def window(status: Summary) -> str:
    """Describes the score window. It shows if the window is not full, since only a full one can solve."""
    if (episodes := _scored_episodes(status)) < status.window:
        return f"{episodes:,} of {status.window:,}"
    return f"last {status.window:,}"


def _scored_episodes(summary: Summary) -> int:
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


def _lesson_numbers(numbers: Mapping[str, int]) -> list[str]:
    return [f"{entry_name(setting)}: lesson {lesson}" for setting, lesson in numbers.items()]


def bottleneck(status: Status) -> str:
    if status.bottleneck == "starting":
        return "starting"
    return f"{status.bottleneck} (more workers would {'' if status.more_workers_help else 'not '}help)"


def agent_range(status: Status) -> str | None:
    if status.lowest_agent_mean is None:
        return None
    return f"{number(status.lowest_agent_mean)} to {number(status.highest_agent_mean)}"


def fault_counts(status: Status) -> list[str]:
    """The counts of restarts and dropped transitions, where there were any."""
    counts = {"restart": status.restarts, "dropped transition": status.dropped_transitions}
    return [count(amount, thing) for thing, amount in counts.items() if amount]


def checkpoint_age(status: Status) -> str:
    age = status.checkpoint_age_seconds
    text = "none saved yet" if age is None else f"{duration(age)} of training since the last"
    return f"overdue: {text}" if status.checkpoint_overdue else text


def time_left(status: Status) -> str | None:
    if status.seconds_left is None or status.state != "running":
        return None
    return f"{'at most ' * status.may_end_sooner}{clock(math.ceil(status.seconds_left))} left"


def leading_metrics(names: Iterable[str], most: int = SHOWN_METRICS) -> list[str]:
    """Those to show where there is no room for all: any about success, and then the first."""
    return sorted(names, key=lambda name: "success" not in name.lower())[:most]


def printable(text: str) -> str:
    """A user's text, with any character that could move a terminal's cursor spelt out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def metrics(values: Mapping[str, float], most: int = SHOWN_METRICS) -> str:
    shown = [f"{printable(name)} {number(values[name])}" for name in leading_metrics(values, most)]
    return ", ".join([*shown, f"and {len(values) - most} more"] if len(values) > most else shown)


def _comparisons(status: Status) -> list[str]:
    """What to hold the noisy mean score against."""
    scores = {"evaluation {} without noise": status.last_evaluation, "random play {}": status.random_score}
    return [text.format(number(score)) for text, score in scores.items() if score is not None]


def rating(elo: float | None) -> str:
    return "-" if elo is None else f"{elo:,.0f}"


def brief(status: Status) -> str:
    """One behaviour's figures, for a display that shows several."""
    parts = [f"mean {number(status.mean_score)} ({window(status)})"]
    if status.target is not None:
        parts.append(f"target {number(status.target)}")
    parts += _comparisons(status)
    if status.elo is not None:
        parts.append(f"Elo {rating(status.elo)}")
    parts += [count(status.transitions, "transition"), count(status.updates, "update")]
    return "   ".join(parts if status.state == "running" else [*parts, status.state])


def status_lines(status: Status) -> list[str]:
    """One line, or one for each of several behaviours."""
    lines = [f"{name} | {status_line(each, time_left(status))}" for name, each in status.behaviours.items()]
    return lines or [status_line(status, time_left(status))]


def status_line(status: Status, left: str | None = None) -> str:
    elapsed = f"elapsed {clock(status.seconds)}" + (f", {left}" if left else "")
    parts = [elapsed, f"episodes {status.episodes:,}", *lessons(status)]
    if status.elo is not None:
        parts.append(f"Elo {rating(status.elo)}")
    if status.mean_score is not None:
        parts += [
            f"score {number(status.last_score)}",
            f"mean {number(status.mean_score)} sd {number(status.std_score)} "
            f"best {number(status.best_score)} ({window(status)})",
        ]
    parts += _comparisons(status)
    if agents := agent_range(status):
        parts.append(f"agents {agents}")
    if status.metrics:
        parts.append(metrics(status.metrics))
    parts += [
        f"transitions {status.transitions:,} ({status.transitions_per_second:,.0f}/s)",
        f"updates {status.updates:,} ({status.updates_per_second:,.0f}/s)",
        f"replay {status.replay_size:,}",
    ]
    if status.critic_loss is not None:
        parts.append(f"loss critic {number(status.critic_loss)} actor {number(status.actor_loss)}")
    if status.checkpoint_overdue:
        parts.append(f"checkpoint {checkpoint_age(status)}")
    return " | ".join([*parts, f"bottleneck {status.bottleneck}", *fault_counts(status)])


def episode_line(episode: EpisodeRecord) -> str:
    parts = [
        f"episode {episode.episode:,}",
        *_lesson_numbers(episode.lessons),
        f"score {number(episode.score)}",
        f"mean {number(episode.mean_score)}",
    ]
    if len(episode.returns) > 1:
        parts.append(f"agents {number(min(episode.returns))} to {number(max(episode.returns))}")
    parts += [
        f"steps {episode.length:,}",
        f"took {duration(episode.duration_seconds)}",
        f"noise {number(episode.noise_scale)}",
        f"transitions {episode.transitions:,}",
        f"elapsed {clock(episode.seconds)}",
    ]
    return " | ".join(parts)


def evaluation_line(evaluation: EvaluationRecord) -> str:
    line = (
        f"evaluation of version {evaluation.policy_version}: mean {number(evaluation.mean_score)} "
        f"sd {number(evaluation.std_score)} over {count(len(evaluation.scores), 'episode')} without noise"
    )
    return " | ".join(filter(None, [line, *_lesson_numbers(evaluation.lessons), metrics(evaluation.metrics)]))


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
    lines = _target_lines(summary)
    trained_on = summary.solved_at is None or summary.episodes > summary.solved_at.episodes
    if trained_on or summary.state != "solved":
        lines += _end_lines(summary)
        if summary.mean_score is not None:
            scored = count(min(summary.window, _scored_episodes(summary)), "episode")
            lines.append(f"Mean score of the last {scored}: {number(summary.mean_score)}")
        elif summary.transitions and not summary.episodes:
            lines.append("No episode ended, so there is no score. Train longer, or add --max-episode-steps.")
    if summary.metrics:
        lines.append(f"Metrics: {metrics(summary.metrics)}")
    lines += [f"Curriculum of {each}" for each in lessons(summary)]
    if any(each.lesson < each.lessons for each in summary.curricula.values()):
        lines.append("The last lesson was not reached, so these scores are an earlier lesson's.")
    if summary.final_evaluation is not None:
        lines.append(f"Last policy, without noise: {number(summary.final_evaluation)}")
    if summary.best_evaluation not in (None, summary.final_evaluation):
        lines.append(f"Best evaluation, without noise: {number(summary.best_evaluation)}")
    if summary.random_score is not None:
        lines.append(f"Random play, in warm-up: {number(summary.random_score)}")
    if summary.elo is not None:
        lines.append(f"Elo rating: {rating(summary.elo)}, and {rating(summary.best_elo)} for the best policy")
    return lines


def _target_lines(summary: Summary) -> list[str]:
    episodes = count(summary.window, "episode")
    if (solved_at := summary.solved_at) is not None:
        if summary.solved_evaluation is None:
            reached, target = (
                f"The mean score of {episodes} reached {number(solved_at.mean_score)}",
                summary.target,
            )
        else:
            reached = f"That policy confirmed a noise-free score of {number(summary.solved_evaluation)}"
            target = summary.target_evaluation
        return [f"Solved after {_totals(solved_at)}.", f"{reached}; the target was {number(target)}."]
    targets = []
    if summary.target is not None:
        targets.append(f"a mean score of {number(summary.target)} over {episodes}")
    if summary.target_evaluation is not None:
        targets.append(f"a confirmed noise-free score of {number(summary.target_evaluation)}")
    return [f"Not solved: the target is {', or '.join(targets)}."] if targets else []


def _totals(counts: Counts) -> str:
    return (
        f"{count(counts.episodes, 'episode')} in {duration(counts.seconds)} "
        f"({count(counts.transitions, 'transition')}, {count(counts.updates, 'update')})"
    )
