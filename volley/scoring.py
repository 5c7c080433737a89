"""Scores, the score window and the stop rules."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from volley.config.schema import ScoreSettings, StopSettings
from volley.store.records import Counts, State

REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": statistics.fmean,
    "max": max,
    "min": min,
    "sum": math.fsum,
}

JUDGED_EPISODES = 30
"""A confirmed policy should reach its target again when someone plays it for this many episodes."""
STANDARD_ERRORS = 1.7
"""Student's t for a one-sided bound of 95% from 30 episodes."""


@dataclass(frozen=True)
class Outcome:
    """How a run ends, and why."""

    state: State
    reason: str


class ScoreWindow:
    """The newest training episodes, in the order they finished."""

    def __init__(self, settings: ScoreSettings, earlier: Iterable[tuple[float, ...]] = ()) -> None:
        self.reduce = REDUCTIONS[settings.reduction]
        self.returns = deque(earlier, maxlen=settings.window)
        self.scores = deque(map(self.reduce, self.returns), maxlen=settings.window)

    def add(self, returns: tuple[float, ...]) -> float:
        """Returns the episode's score."""
        self.returns.append(returns)
        self.scores.append(self.reduce(returns))
        return self.scores[-1]

    def clear(self) -> None:
        self.returns.clear()
        self.scores.clear()

    @property
    def mean(self) -> float | None:
        return math.fsum(self.scores) / len(self.scores) if self.scores else None

    def reaches(self, target: float | None) -> bool:
        full = len(self.scores) == self.scores.maxlen
        return full and target is not None and math.fsum(self.scores) / len(self.scores) >= target

    def agent_means(self) -> list[float]:
        """Empty where scenes have only one agent."""
        means = [statistics.fmean(returns) for returns in zip(*self.returns, strict=False)]
        return means if len(means) > 1 else []


def judge_confirmation(
    scores: Sequence[float], target: float, episodes: int
) -> Literal["passed", "failed", "undecided"]:
    """Judges the scores so far of a confirmation that is to have that many episodes.

    To pass, their mean must clear the target by the margin that makes it a prediction bound for the mean of
    `JUDGED_EPISODES` more. It fails early once the episodes that remain are unlikely to get it there.
    """
    if (played := len(scores)) < 2:
        return "undecided"
    episodes, spread = max(episodes, played), STANDARD_ERRORS * statistics.stdev(scores)
    margin = spread * math.sqrt(1 / episodes + 1 / JUDGED_EPISODES)
    possible_gain = spread * math.sqrt(1 / played - 1 / episodes)
    if statistics.mean(scores) + possible_gain < target + margin:
        return "failed"
    return "passed" if played == episodes else "undecided"


def apply_stop_rules(
    rules: StopSettings, counts: Counts, solved: bool, *, by_evaluation: bool = False
) -> Outcome | None:
    """The run's outcome, if a stop rule is met."""
    if solved and not rules.past_target:
        if by_evaluation:
            return Outcome(
                "solved", f"the noise-free score reached the target of {rules.target_evaluation:g}"
            )
        return Outcome("solved", f"the mean score reached the target of {rules.target:g}")
    for name, limit in _limits(rules).items():
        if getattr(counts, name) >= limit:
            return Outcome(
                "solved" if solved else "finished", f"it reached the limit of {limit:,.10g} {name}"
            )
    return None


def share_of_limit(rules: StopSettings, counts: Counts) -> float | None:
    """The largest share that the run has used of any of its limits, or None if it has none."""
    shares = (min(1.0, getattr(counts, name) / limit) for name, limit in _limits(rules).items())
    return max(shares, default=None)


def _limits(rules: StopSettings) -> dict[str, float]:
    """The limits that are set, by the field of `Counts` that each is held against."""
    limits = {
        "episodes": rules.max_episodes,
        "transitions": rules.max_transitions,
        "seconds": rules.max_seconds,
    }
    return {name: limit for name, limit in limits.items() if limit is not None}
