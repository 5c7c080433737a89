"""How the learning rates change. They never depend on a run's limit, so a longer one changes nothing."""

import math
from dataclasses import dataclass

DECAY_UPDATES = 50_000
DOUBLING_UPDATES = 250


@dataclass(frozen=True)
class Schedule:
    """Where a learner stands. It is part of the learner's state."""

    updates: int = 0
    """Those of the present critics."""
    critic_only_updates: int = 0
    """Those that are left before the actor network learns too."""
    actor_share: float = 1.0
    """A trained actor network beside an untrained critic starts with a share of its rate, which doubles."""

    @property
    def decay(self) -> float:
        return 1 / math.sqrt(1 + self.updates / DECAY_UPDATES)

    def after(self, updates: int) -> "Schedule":
        growth = 1.0 if self.critic_only_updates else 2 ** (updates / DOUBLING_UPDATES)
        return Schedule(
            self.updates + updates,
            max(0, self.critic_only_updates - updates),
            min(1.0, self.actor_share * growth),
        )
