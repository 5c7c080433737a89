"""What an episode scores: its return, or one of the environment's metrics."""

from collections.abc import Callable, Sequence

from actors.episodes import Episode
from volley_core.statistics import Statistic, mean_of_scores, means_of, sum_of_scores

REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": mean_of_scores,
    "max": max,
    "min": min,
    "sum": sum_of_scores,
}

RETURN = "return"
"""Where a metric is the score, the return is a metric of this name."""


class Scorer:
    """The arguments are the settings score.metric and score.reduction.

    An episode that lacks the metric must not flatter a policy, as when `success` is given only on success. So
    it scores 0, or the lowest value so far if that is negative.
    """

    def __init__(self, metric: str | None = None, reduction: str = "mean") -> None:
        self.metric, self.reduce = metric, REDUCTIONS[reduction]
        self._lowest = 0.0

    def agent_scores(self, episode: Episode) -> tuple[float, ...]:
        """The agents' returns, or the metric of those that have it."""
        if (metric := self.metric) is None:
            return episode.returns
        if metric not in episode.metrics:
            return (self._lowest,)
        values = tuple(each[metric] for each in episode.agent_metrics if metric in each)
        values = values or (episode.metrics[metric],)
        self._lowest = min(self._lowest, *values)
        return values

    def score(self, episode: Episode) -> float:
        return self.reduce(self.agent_scores(episode))

    def scores(self, episodes: Sequence[Episode]) -> list[float]:
        if self.metric is not None:
            for episode in episodes:
                self.agent_scores(episode)  # The lowest value may come last.
        return [self.score(episode) for episode in episodes]

    def metrics(self, episode: Episode) -> dict[str, float]:
        """What to add to an episode's own metrics: its return, and the metric as it is scored."""
        if self.metric is None:
            return {}
        return {RETURN: self.reduce(episode.returns), self.metric: self.score(episode)}

    def statistics(self, episodes: Sequence[Episode]) -> dict[str, Statistic]:
        """The means of those."""
        return means_of(map(self.metrics, episodes))
