"""Scores, the score window and the stop rules."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from actors.episodes import Episode
from actors.games import DRAWS, LOSSES, WINS
from actors.scorer import REDUCTIONS, Scorer
from volley.config.schema import Config, ScoreSettings, StopSettings
from volley.store.records import Counts, State
from volley_core.errors import suggestion
from volley_core.statistics import mean_of_scores

GLITCH_FACTOR = 100
"""A lone score that lies so many times the others' size above them is taken for a glitch."""
SEARCH_EPISODES, SEARCH_STEPS = 3, 2000
"""A metric is taken to be missing after both so many episodes and so many steps without it."""
LISTED_METRICS = 20


@dataclass(frozen=True)
class Outcome:
    """How a run ends, and why."""

    state: State
    reason: str


def scorer_for(settings: ScoreSettings) -> Scorer:
    return Scorer(settings.metric, settings.reduction)


def scored_metrics(config: Config) -> tuple[str, ...]:
    """The score.metric of the run, and those of single behaviours."""
    metrics = (config.score.metric, *(own.get("score.metric") for own in config.behaviours.values()))
    return tuple(dict.fromkeys(filter(None, metrics)))


def is_vouched_for(config: Config) -> bool:
    """By naming score.metric in env.metrics too, the user says that it exists, however rare it is."""
    return config.score.metric in (config.env.metrics or ())


def scores_games(config: Config) -> bool:
    """Whether the score is the result against fixed opponents, which other games do not have."""
    return bool(config.run.opponents) and config.score.metric in (WINS, DRAWS, LOSSES)


class MetricSearch:
    """Looks for a metric in a behaviour's episodes, since its name may be misspelt."""

    def __init__(self, metric: str, behaviour: str) -> None:
        self._metric, self._behaviour = metric, behaviour
        self._seen: set[str] = set()
        self._episodes = self._steps = 0

    @property
    def is_found(self) -> bool:
        return self._metric in self._seen

    @property
    def is_missing(self) -> bool:
        return not self.is_found and self._episodes >= SEARCH_EPISODES and self._steps >= SEARCH_STEPS

    def see(self, episode: Episode) -> None:
        self._seen.update(episode.metrics)
        self._episodes += 1
        self._steps += episode.length

    def complaint(self, statistics: Iterable[str] = (), *, of_several: bool = False) -> str:
        """`statistics` are the names of Unity's. `of_several` says that the run has other behaviours."""
        metric, seen = self._metric, sorted({*self._seen, *statistics})
        listed = ", ".join(map(repr, seen[:LISTED_METRICS])) + (", ..." if seen[LISTED_METRICS:] else "")
        if_rare = f" If it is only rare, add --set env.metrics={metric}, and episodes without it score 0."
        if_ones = " If it is one behaviour's, set behaviours.NAME.score.metric instead."
        return (
            f"score.metric is {metric!r}, but {self._behaviour} has not given it in {self._episodes:,} "
            f"episode{'' if self._episodes == 1 else 's'}. It gave {listed or 'no metrics'}."
            + (suggestion(metric, seen) or if_rare)
            + (if_ones if of_several else "")
        )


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
