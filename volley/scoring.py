"""Scores, the score window and the stop rules."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from actors.scorer import REDUCTIONS as REDUCTIONS
from actors.scorer import Scorer
from volley.config.schema import ScoreSettings, StopSettings
from volley.store.records import Counts, State
from volley_core.statistics import mean_of_scores

GLITCH_FACTOR = 100
"""A lone score that lies so many times the others' size above them is taken for a glitch."""


@dataclass(frozen=True)
class Outcome:
    """How a run ends, and why."""

    state: State
    reason: str


def scorer_for(settings: ScoreSettings) -> Scorer:
    return Scorer(settings.metric, settings.reduction)


class ScoreWindow:
    """The newest training episodes, in the order they finished. Each comes as its agents' scores."""

    def __init__(self, settings: ScoreSettings, earlier: Iterable[tuple[float, ...]] = ()) -> None:
        self._reduce = REDUCTIONS[settings.reduction]
        self.agent_scores = deque(earlier, maxlen=settings.window)
        self.scores = deque(map(self._reduce, self.agent_scores), maxlen=settings.window)

    def add(self, agent_scores: tuple[float, ...]) -> float:
        """Returns the episode's score."""
        self.agent_scores.append(agent_scores)
        self.scores.append(self._reduce(agent_scores))
        return self.scores[-1]

    def clear(self) -> None:
        self.agent_scores.clear()
        self.scores.clear()

    @property
    def mean(self) -> float | None:
        return mean_of_scores(self.scores) if self.scores else None

    def reaches(self, target: float | None) -> bool:
        full = len(self.scores) == self.scores.maxlen
        if not full or target is None or (mean := self.mean) is None or mean < target:
            return False
        return trusted_mean(self.scores) >= target

    def agent_means(self) -> list[float]:
        """Empty where scenes have only one agent."""
        means = [mean_of_scores(scores) for scores in zip(*self.agent_scores, strict=False)]
        return means if len(means) > 1 else []


def trusted_mean(scores: Collection[float]) -> float:
    """The mean that may meet a target. A glitch counts as the next best score."""
    if len(scores) < 3:
        return mean_of_scores(scores)
    *others, best = sorted(scores)
    size = max(-others[0], others[-1]) or 1.0
    return mean_of_scores([*others, others[-1] if best > GLITCH_FACTOR * size else best])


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
