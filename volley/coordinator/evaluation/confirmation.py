"""Decides whether a policy's mean score has been shown to reach the target."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

DOUBT = 0.01
"""The chance that a run confirms a mean below its target. Attempt k has 1 / (k (k + 1)) of that."""
ROUNDS = 6
"""About so many are judged in an attempt, and each is a chance to be lucky."""
CHEAP_SECONDS, MOST_CHEAP_EPISODES = 1.0, 3000
"""Any confirmation plays on until it has used either."""
PATIENCE = 4
"""Attempt k may play so many times k times its least number of episodes."""
NEGLIGIBLE_CHANCE = 0.01
"""Once an outcome that has not been seen must be rarer than this, no more is allowed for it."""
HIGHEST_RATE = 0.999
"""A higher target asks that a policy never fails, which no number of episodes shows."""


@dataclass(frozen=True)
class Confirmation:
    """One attempt. A lower confidence bound on the mean of its fresh episodes has to reach the target."""

    target: float
    least_episodes: int
    attempt: int
    """Counted from 1."""
    recent_scores: Sequence[float] = ()
    """The run's own. They show what disasters there are, which the fresh episodes may have missed."""
    by_metric: bool = False
    """A metric is often all or nothing, and then needs a bound that holds for rare failures."""

    def judge(self, scores: Sequence[float], cpu_seconds: float) -> Literal["passed", "failed", "undecided"]:
        """Takes the scores so far, and the time that they took. It fails once it is unlikely to pass."""
        if (played := len(scores)) < 2:
            return "undecided"
        cheap = min(MOST_CHEAP_EPISODES, int(played * CHEAP_SECONDS / max(cpu_seconds, 1e-9)))
        mean, rate = statistics.mean(scores), self._as_success_rate(scores)
        least = max(self.least_episodes, rate.episodes_to_show(rate.success) if rate else 0)

        def shows_target(mean: float, episodes: int) -> bool:
            if rate is not None:
                return episodes >= rate.episodes_to_show(mean)
            return mean - self._margin(scores, episodes) >= self.target

        if played >= max(least, cheap) and shows_target(mean, played):
            return "passed"
        most = max(played, cheap, math.ceil(PATIENCE * self.attempt * least))
        possible_gain = statistics.stdev(scores) * math.sqrt(1 / played - 1 / most)
        return "undecided" if shows_target(mean + possible_gain, most) else "failed"

    @property
    def _doubt(self) -> float:
        return DOUBT / (self.attempt * (self.attempt + 1))

    def _as_success_rate(self, scores: Sequence[float]) -> "_SuccessRate | None":
        """None unless most scores are the lowest or the highest, with the target between those."""
        failure, success = min(0.0, *scores, *self.recent_scores), max(scores)
        extremes = sum(score in (failure, success) for score in scores)
        if self.by_metric and failure < self.target <= success and 2 * extremes > len(scores):
            return _SuccessRate(failure, success, self.target, self._doubt / ROUNDS)
        return None

    def _margin(self, scores: Sequence[float], episodes: int) -> float:
        """How far the true mean may lie below that of so many episodes like these."""
        doubt = self._doubt
        z = statistics.NormalDist().inv_cdf(1 - doubt / ROUNDS)
        students_t = z + (z**3 + z) / (4 * (episodes - 1))
        margin = students_t * statistics.stdev(scores) / math.sqrt(episodes)
        # An outcome with this chance can fail to show in so many episodes. It may be the run's worst.
        unseen_chance = -math.log(doubt) / episodes
        if unseen_chance > NEGLIGIBLE_CHANCE and (count := len(self.recent_scores)):
            worst_first = np.sort(self.recent_scores)
            chances = np.diff(np.minimum(np.arange(count + 1) / count, unseen_chance))
            margin += float(
                chances @ ((statistics.fmean(scores) - worst_first) * (worst_first < min(scores)))
            )
        return margin


@dataclass(frozen=True)
class _SuccessRate:
    """Chernoff's bound for scores between two values. Student's is too hopeful where failures are few."""

    failure: float
    success: float
    target: float
    doubt: float

    def episodes_to_show(self, mean: float) -> float:
        """How many it takes, with that mean, to show that the true one reaches the target."""
        span = self.success - self.failure
        seen, wanted = min(1.0, (mean - self.failure) / span), (self.target - self.failure) / span
        if seen == 1 and wanted > HIGHEST_RATE:
            wanted = 1 - NEGLIGIBLE_CHANCE
        if seen <= wanted:
            return math.inf
        divergence = sum(p * math.log(p / q) for p, q in ((seen, wanted), (1 - seen, 1 - wanted)) if p)
        return -math.log(self.doubt) / divergence if divergence > 0 else math.inf
