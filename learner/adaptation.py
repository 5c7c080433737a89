"""What the learner works out for itself as a run goes on. This module does not load torch."""

import math
from dataclasses import dataclass

import numpy as np

from learner.hyperparameters import Adjustments
from learner.settings import TERMINATING_GAMMA, LearnerSettings
from protos.arrays import Floats
from protos.transitions import Transitions

TYPICAL_RETURN = 5.0
"""The size of a typical discounted return, once rewards are scaled."""
LARGEST_PRIZE = 10.0
"""The most that a usual prize at an episode's end may be scaled to."""
REWARD_MEMORY_FETCHES = 20
LONE_PRIZE_FETCHES = 100
"""Beside other rewards, a prize that is not won again within so many fetches is taken for a freak."""

SHORTEST_HORIZON, LONGEST_HORIZON = 20, 100
"""In steps: 1 / (1 - γ)."""
HORIZONS_PER_EPISODE = 5

RATE_DECAY_UPDATES = 50_000
LAST_RATE_SHARE = 0.03


@dataclass(frozen=True)
class TaskFacts:
    """What the run has shown about the task. It is part of the learner's state."""

    terminates: bool = False
    """Some episode has ended by itself, and not by a time limit."""
    longest_episode: int = 0
    """In steps, or 0 if none has ended."""
    typical_reward: float = 0.0
    prize: float = 0.0
    """The median of the positive rewards that end an episode, which `typical_reward` leaves out.

    They must not count for more as they are won more often. The scale would then shrink under the values that
    have been learnt, and waiting beside the prize would look better than taking it.
    """
    rewarded_fetches: int = 0
    """Fetches since the first one with a reward."""
    lone_prize_fetches: int | None = 0
    """Fetches since the first one with a prize. None once more than one episode is known to have won."""

    @property
    def trusted_prize(self) -> float:
        is_freak = self.typical_reward and (self.lone_prize_fetches or 0) > LONE_PRIZE_FETCHES
        return 0.0 if is_freak else self.prize

    @property
    def gamma(self) -> float:
        """A short horizon is learnt sooner, and short episodes have no use for a long one."""
        if self.terminates:
            return TERMINATING_GAMMA
        horizon = self.longest_episode / HORIZONS_PER_EPISODE or LONGEST_HORIZON
        return 1 - 1 / min(max(horizon, SHORTEST_HORIZON), LONGEST_HORIZON)

    def after(self, rows: Transitions, longest_episode: int = 0, n_step: int = 1) -> "TaskFacts":
        terminates = self.terminates or not rows["discount"].all()
        rewards, prize = rows["reward"], self.prize
        if (won := (rewards > 0) & (rows["discount"] == 0)).any():
            median = float(np.median(rewards[won]))
            prize += (min(median, 4 * prize) - prize) / REWARD_MEMORY_FETCHES if prize else median
        if (lone := self.lone_prize_fetches) is not None and prize:
            # An episode's end is in n rows, and each of those can be drawn many times.
            winning_rows = {row.tobytes() for row in rows[won.any((1, 2))]}
            lone = None if len(winning_rows) > n_step else lone + 1
        typical = typical_size(np.where(won, 0, rewards))
        fetches = self.rewarded_fetches + bool(typical or self.rewarded_fetches)
        share = 1 / min(max(fetches, 1), REWARD_MEMORY_FETCHES)
        return TaskFacts(
            terminates=terminates,
            longest_episode=max(self.longest_episode, longest_episode),
            typical_reward=self.typical_reward + share * (typical - self.typical_reward),
            prize=prize,
            rewarded_fetches=fetches,
            lone_prize_fetches=lone,
        )


def adjustments(
    settings: LearnerSettings, facts: TaskFacts, rows: Transitions, updates: int, progress: float | None
) -> Adjustments:
    """For learning from these rows. `progress` is the share of the run that is over, if its end is known."""
    power, scale = 1.0, settings.reward_scale
    if settings.gamma is None:
        power = math.log(facts.gamma) / math.log(settings.workers_gamma)
    if settings.normalise_rewards and (facts.typical_reward or facts.prize):
        # A return is about r / (1 - d), where the mean of d allows for episodes that end early.
        lost_per_row = max(1 - float(np.mean(rows["discount"] ** power)), 1e-3)
        typical_return = facts.typical_reward / lost_per_row
        scale = 1 / max(typical_return / TYPICAL_RETURN, facts.trusted_prize / LARGEST_PRIZE, 1e-30)
    return Adjustments(rate_share(updates, progress) if settings.lr_decay else 1.0, scale, power)


def describe_choices(settings: LearnerSettings, facts: TaskFacts, twins: bool) -> str | None:
    """For the user, about the settings that were left to the learner."""
    if not (facts.terminates or facts.longest_episode):
        return None  # The first episode to end would change them.
    choices = []
    if settings.switch("twin_critics") is None:
        choices.append("takes the lower of two critics" if twins else "uses one critic")
    if settings.gamma is None:
        choices.append(f"has γ = {facts.gamma:.3g}")
    seen = "Episodes can terminate" if facts.terminates else "No episode has terminated so far"
    return f"{seen}, so the learner {' and '.join(choices)}." if choices else None


def typical_size(rewards: Floats) -> float:
    """The mean size of the rewards, in which freaks and large penalties count for little.

    Sizes are capped at a few times the median of those that are not zero. The cap is raised for any gain
    that comes once in 200 rows, since values will grow to its size once the policy has learnt to win it.
    """
    sizes = np.abs(rewards, dtype=np.float64)
    if not sizes.any():
        return 0.0
    cap = max(4 * np.median(sizes[sizes > 0]), np.quantile(rewards, 0.995, method="lower"))
    return float(np.minimum(sizes, cap).mean())


def rate_share(updates: int, progress: float | None) -> float:
    """Falls with the root of the updates, and also in a straight line over the second half of a known run."""
    ending = 1.0 if progress is None else min(max(2 * (1 - progress), LAST_RATE_SHARE), 1.0)
    return ending / math.sqrt(1 + updates / RATE_DECAY_UPDATES)
