"""Whether a behaviour is learning: random play's score to compare it with, and the signs that it cannot."""

import logging
import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from actors.episodes import Episode
from volley.config.schema import Config
from volley.coordinator.roles.counters import Counters
from volley.reports.formatting import count, number
from volley_core.statistics import without_rounding_error

UNREWARDED_TRANSITIONS = 5000
LEAST_EPISODES = 3
ZERO_SUM_GAMES = 100
"""So many games with a winner show that one agent's gain is the others' loss."""
SPAN_UPDATES = 2000
LEAST_SAMPLED_ACTIONS = 30
STUCK_SHARE = 0.9
GAIN_DEVIATIONS = 0.5
"""A mean score is better than another if it leads by this many standard deviations of its episodes."""

log = logging.getLogger("volley")


class RandomPlay:
    """The mean score of warm-up's episodes. `earlier` is the one from before a resume.

    Each worker's episodes count up to the first that a policy had to finish. Taking all that ended in time
    would favour short ones.
    """

    def __init__(self, earlier: float | None) -> None:
        self.score, self._episodes = earlier, 0
        self._total = self._size = 0.0
        self._is_open = earlier is None
        self._waiting: dict[int, dict[int, float]] = defaultdict(dict)
        """Each worker's scores by their episode's order, while one that began earlier has not ended."""
        self._next: dict[int, int] = defaultdict(int)

    def add(self, worker: int, episode: Episode, score: float) -> None:
        if not self._is_open or episode.policy_version or episode.overrated:
            return
        waiting = self._waiting[worker]
        waiting[episode.order] = score
        while self._next[worker] in waiting:
            score = waiting.pop(self._next[worker])
            self._episodes += 1
            self._total += score
            self._size += abs(score)
            self.score = without_rounding_error(self._total, self._size) / self._episodes
            self._next[worker] += 1

    def forget(self) -> None:
        """For when scores no longer mean what they did in warm-up."""
        self.score, self._is_open = None, False


@dataclass
class _Span:
    """A stretch of training: the counts at its start, and its episodes' scores."""

    updates: int
    sampled_actions: int = 0
    actions_at_bounds: int = 0
    scores: list[float] = field(default_factory=list)


class Diagnosis:
    """Says once each if every reward is zero, if returns cancel out, or if actions are stuck at bounds."""

    def __init__(self, name: str, counters: Counters, config: Config) -> None:
        self._name, self._counters, self._config = name, counters, config
        self._first_transitions, self._episodes = counters.transitions, 0
        self._span = _Span(counters.updates)
        self._stuck_score: float | None = None
        """The mean score of the previous span, if the actions were stuck in it."""
        self._warned_of_rewards = self._warned_of_bounds = False
        self._zero_sum_games, self._may_be_zero_sum = 0, config.score.metric is None

    def add(self, episode: Episode, score: float, random_score: float | None) -> None:
        counters = self._counters
        self._episodes += 1
        counters.rewarded = counters.rewarded or any(episode.returns)
        if not (counters.rewarded or self._warned_of_rewards or self._config.imitation.enabled):
            self._check_rewards()
        if self._may_be_zero_sum and any(episode.returns):
            self._check_zero_sum(episode, score)
        if episode.policy_version and random_score is not None and not self._warned_of_bounds:
            self._span.scores.append(score)
            self._check_bounds(random_score)

    def _check_rewards(self) -> None:
        transitions = self._counters.transitions - self._first_transitions
        if transitions >= UNREWARDED_TRANSITIONS and self._episodes >= LEAST_EPISODES:
            self._warned_of_rewards = True
            log.warning(
                "Every reward of %s has been zero in %s. Check that the environment gives its reward. If a "
                "prize is only rare, %s. You can also reward progress towards it, or begin with an easier "
                "lesson of a curriculum.",
                self._name,
                count(transitions, "transition"),
                "curiosity goes on looking for it" if self._config.curiosity.enabled else "add --curiosity",
            )

    def _check_zero_sum(self, episode: Episode, score: float) -> None:
        self._zero_sum_games += 1
        if episode.game or without_rounding_error(score, max(map(abs, episode.returns))):
            self._may_be_zero_sum = False
        elif self._zero_sum_games == ZERO_SUM_GAMES:
            log.info(
                "The returns of %s's agents cancel out, so its score stays 0 however well they play, and "
                "cannot tell which policy is best. Add --self-play, or an --opponent to play against.",
                self._name,
            )

    def _check_bounds(self, random_score: float) -> None:
        """Many tasks are best played at the bounds, so two spans must also fail to beat random play."""
        span, counters = self._span, self._counters
        sampled = counters.sampled_actions - span.sampled_actions
        if (
            counters.updates - span.updates < SPAN_UPDATES
            or len(span.scores) < LEAST_EPISODES
            or sampled < LEAST_SAMPLED_ACTIONS
        ):
            return
        self._span = _Span(counters.updates, counters.sampled_actions, counters.actions_at_bounds)
        share = (counters.actions_at_bounds - span.actions_at_bounds) / sampled
        mean, margin = statistics.fmean(span.scores), GAIN_DEVIATIONS * statistics.pstdev(span.scores)
        is_stuck = share >= STUCK_SHARE and mean <= random_score + margin
        before, self._stuck_score = self._stuck_score, mean if is_stuck else None
        if is_stuck and before is not None and mean <= before + margin:
            self._warned_of_bounds = True
            log.warning(
                "The actions of %s are stuck at their bounds: %.0f%% lie there, and its mean score of %s is "
                "no better than random play's %s. Check that the bounds suit the task and that the "
                "observations tell the agent what to do. Then try the default --algo, or a lower "
                "learner.actor_lr.",
                self._name,
                100 * share,
                number(mean),
                number(random_score),
            )
