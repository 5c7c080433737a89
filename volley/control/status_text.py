"""Formats a run's status as the text that `volley status` prints."""

from volley.reports.formatting import (
    brief,
    checkpoint_age,
    clock,
    count,
    fault_counts,
    lessons,
    metrics,
    number,
    rating,
    time_left,
    window,
)
from volley.store.records import Status


def format_status(status: Status, *, killed: bool = False) -> str:
    """Returns one line for each topic. Rates and addresses are shown only while the run is live."""
    reason = f" ({status.reason})" if status.reason else ""
    rows = {
        "state": "killed" if killed else f"{status.state}{reason}",
        "run": status.run_id,
        "elapsed": clock(status.seconds),
        "episodes": f"{status.episodes:,}",
        "curriculum": "; ".join(lessons(status)),
        **({f"{name}:": brief(each) for name, each in status.behaviours.items()} or _score_rows(status)),
        "transitions": f"{status.transitions:,}",
        "updates": f"{status.updates:,}",
    }
    if status.checkpoint_age_seconds is not None or status.checkpoint_overdue:
        rows["checkpoint"] = checkpoint_age(status)
    if status.state == "running" and not killed:
        rows["transitions"] += f" ({status.transitions_per_second:,.0f}/s)"
        rows["updates"] += f" ({status.updates_per_second:,.0f}/s)"
        rows["elapsed"] += f" ({left})" if (left := time_left(status)) else ""
        wanted = f" ({status.workers_wanted} wanted)" if status.workers != status.workers_wanted else ""
        rows |= {
            "replay": f"{status.replay_size:,} ({number(status.samples_per_insert)} samples per insert)",
            "workers": f"{status.workers}{wanted}",
            "bottleneck": _bottleneck_text(status),
            "weights": f"version {status.weights_version} at {status.endpoint}" if status.endpoint else "",
            "control": status.control_endpoint or "",
        }
    rows["troubles"] = ", ".join(fault_counts(status))
    return "\n".join(f"{name:<12} {text}" for name, text in rows.items() if text)


def _score_rows(status: Status) -> dict[str, str]:
    return {
        "mean score": f"{number(status.mean_score)} ({window(status)})",
        "evaluation": "" if status.last_evaluation is None else number(status.last_evaluation),
        "random play": "" if status.random_score is None else number(status.random_score),
        "metrics": metrics(status.metrics),
        "Elo": "" if status.elo is None else f"{rating(status.elo)} (best {rating(status.best_elo)})",
        "target": _target_text(status),
    }


def _target_text(status: Status) -> str:
    by_window = "" if status.target is None else number(status.target)
    by_evaluation = (
        "" if status.target_evaluation is None else f"{number(status.target_evaluation)} without noise"
    )
    if status.solved_at is None:
        targets = " or ".join(filter(None, (by_window, by_evaluation)))
        return targets and f"{targets}, not reached"
    reached = by_window if status.solved_evaluation is None else by_evaluation
    return f"{reached}, reached after {count(status.solved_at.episodes, 'episode')}"


def _bottleneck_text(status: Status) -> str:
    if status.bottleneck == "starting":
        return "none yet: it is too early to say whether more workers would help"
    return f"{status.bottleneck}: more workers would {'' if status.more_workers_help else 'not '}help"
