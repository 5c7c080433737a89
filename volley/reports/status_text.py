"""A run's status as text. `volley status`, the live display and the progress lines show the same rows."""

import math
from dataclasses import replace

from volley.reports.formatting import (
    clock,
    count,
    duration,
    lessons,
    metric_lines,
    metrics,
    number,
    printable,
    rating,
    scored_episodes,
    table,
    wins,
)
from volley.store.records import Status

Rows = dict[str, str]
"""The text for each topic. It is empty where there is nothing to say."""

_REMEDIES = {
    "starting": "too early to say whether more workers would help",
    "workers": "workers: more workers would not help, but more cores or a faster environment would",
    "learner": "learner: more workers would not help, but a faster device or smaller networks would",
    "replay": "replay: more workers would not help, but more shards would",
}
"""By the bottleneck, where more workers are not the remedy."""


def format_status(status: Status, *, killed: bool = False) -> str:
    """What `volley status` prints. Rates and addresses are shown only while the run is live."""
    live = status.state == "running" and not killed
    state = f"{status.state} ({status.reason})" if status.reason else status.state
    rows = {"state": "killed" if killed else state, "run": status.run_id, **status_rows(status, live=live)}
    if not status.behaviours:
        rows["metrics"] = "\n".join(metric_lines(status.metrics))
    for name, each in status.behaviours.items():
        rows[f"{name}:"] = "\n".join([rows[f"{name}:"], *metric_lines(each.metrics)])
    if status.checkpoint_age_seconds is not None:
        rows["checkpoint"] = _checkpoint_age(status)
    if live:
        rows["weights"] = f"version {status.weights_version} at {status.endpoint}" if status.endpoint else ""
        rows["control"] = status.control_endpoint or ""
    return table(rows)


def status_lines(status: Status) -> list[str]:
    """One line, or one for each of several behaviours."""
    if not status.behaviours:
        return [_line(status)]
    lines = []
    for name, each in status.behaviours.items():
        timed = replace(each, seconds_left=status.seconds_left, may_end_sooner=status.may_end_sooner)
        lines.append(f"{name} | {_line(timed)}")
    return lines


def status_rows(status: Status, *, live: bool = True) -> Rows:
    """Without `live`, the rates and the roles are left out."""
    behaviours = {f"{name}:": _brief(each) for name, each in status.behaviours.items()}
    rows = {
        "elapsed": clock(status.seconds),
        "episodes": f"{status.episodes:,}",
        "curriculum": "; ".join(lessons(status)),
        **(behaviours or _score_rows(status)),
        "transitions": f"{status.transitions:,}",
        "updates": f"{status.updates:,}",
    }
    if live:
        if status.seconds_left is not None and status.state == "running":
            at_most = "at most " if status.may_end_sooner else ""
            rows["elapsed"] += f" ({at_most}{clock(math.ceil(status.seconds_left))} left)"
        rows["transitions"] += f" ({status.transitions_per_second:,.0f}/s)"
        rows["updates"] += f" ({status.updates_per_second:,.0f}/s)"
        rows |= _role_rows(status)
    if status.checkpoint_overdue:
        rows["checkpoint"] = _checkpoint_age(status)
    troubles = {"restart": status.restarts, "dropped transition": status.dropped_transitions}
    rows["troubles"] = ", ".join(count(amount, thing) for thing, amount in troubles.items() if amount)
    return rows


def _line(status: Status) -> str:
    """It leaves out what hardly changes, and the advice."""
    rows = status_rows(status) | {"target": "", "workers": "", "bottleneck": status.bottleneck}
    return " | ".join(f"{topic} {text}" for topic, text in rows.items() if text)


def _brief(status: Status) -> str:
    """One behaviour's figures, for a display that shows several."""
    rows = _score_rows(status)
    topics = ("mean score", "target", "evaluation", "wins", "random play", "Elo")
    parts = [f"{topic} {rows[topic]}" for topic in topics if rows.get(topic)]
    parts += [count(status.transitions, "transition"), count(status.updates, "update")]
    return "   ".join(parts if status.state == "running" else [*parts, status.state])


def _score_rows(status: Status) -> Rows:
    # Only a full window can solve a run, so one that is not full says so.
    scored = scored_episodes(status)
    window = f"{scored:,} of {status.window:,}" if scored < status.window else f"last {status.window:,}"
    if status.score_metric is not None:
        window = f"{printable(status.score_metric)}, {window}"
    rows = {"mean score": f"{number(status.mean_score)} ({window})"}
    if status.last_score is not None:
        last, deviation, highest = map(number, (status.last_score, status.std_score, status.best_score))
        rows["scores"] = f"last {last}, sd {deviation}, best {highest}"
    if status.lowest_agent_mean is not None:
        rows["agents"] = f"{number(status.lowest_agent_mean)} to {number(status.highest_agent_mean)}"
    if status.last_evaluation is not None or status.best_evaluation is not None:
        best = "" if status.best_evaluation is None else f" (best {number(status.best_evaluation)})"
        rows["evaluation"] = f"{number(status.last_evaluation)} without noise{best}"
    rows["wins"] = wins(status)
    if status.random_score is not None:
        rows["random play"] = number(status.random_score)
    if status.elo is not None:
        rows["Elo"] = f"{rating(status.elo)} (best {rating(status.best_elo)})"
    return rows | {"metrics": metrics(status.metrics), "target": _target(status)}


def _role_rows(status: Status) -> Rows:
    rows = {"replay": f"{status.replay_size:,}"}
    if status.samples_per_insert is not None:
        rows["replay"] += f" ({status.samples_per_insert:.1f} samples per insert)"
    elif status.bottleneck == "starting" and status.replay_size:
        rows["replay"] += " (warming up)"
    if status.critic_loss is not None and not status.behaviours:
        rows["losses"] = f"critic {number(status.critic_loss)}, actor {number(status.actor_loss)}"
    wanted = f" ({status.workers_wanted} wanted)" if status.workers != status.workers_wanted else ""
    return rows | {"workers": f"{status.workers}{wanted}", "bottleneck": _bottleneck(status)}


def _target(status: Status) -> str:
    by_window = "" if status.target is None else number(status.target)
    by_evaluation = (
        "" if status.target_evaluation is None else f"{number(status.target_evaluation)} without noise"
    )
    if (solved := status.solved_at) is None:
        targets = " or ".join(filter(None, (by_window, by_evaluation)))
        return f"{targets}, not {'reached' if by_window else 'confirmed'}" if targets else ""
    reached = by_window if status.solved_evaluation is None else by_evaluation
    return f"{reached}, reached after {count(solved.episodes, 'episode')} in {duration(solved.seconds)}"


def _bottleneck(status: Status) -> str:
    if status.more_workers_help:
        return "workers: more workers would help"
    return _REMEDIES[status.bottleneck]


def _checkpoint_age(status: Status) -> str:
    age = status.checkpoint_age_seconds
    text = "none saved yet" if age is None else f"{duration(age)} of training since the last"
    return f"overdue: {text}" if status.checkpoint_overdue else text
