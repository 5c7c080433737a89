"""Flow control: one ratio of samples to inserts for the whole run."""

import math

from replay_server.settings import ReplaySettings


class Limiter:
    """Counts from the moment replay is warm, and starts again if it stops being so.

    The learner waits only while sampled > ceiling · inserted, and workers only while
    inserted > (sampled + slack) / floor. With floor ≤ ceiling the two cannot hold at once, whatever the sizes
    of chunks and fetches, because each side may overshoot by one.
    """

    def __init__(self, settings: ReplaySettings, fetch_rows: int) -> None:
        self._floor, self._ceiling = settings.min_samples_per_insert, settings.max_samples_per_insert
        self._warmup = max(settings.warmup, 1)
        # Lets workers make the next fetch's share while the learner works through this one.
        self._slack = 2 * fetch_rows
        self.size = self.inserted = self.sampled = 0

    @property
    def warm(self) -> bool:
        return self.size >= self._warmup

    def observe(self, size: int, newly_inserted: int) -> None:
        if self.warm:
            self.inserted += newly_inserted
        else:
            self.inserted = self.sampled = 0
        self.size = size

    def may_sample(self) -> bool:
        return self.warm and (self._ceiling is None or self.sampled <= self._ceiling * self.inserted)

    def headroom(self) -> float:
        """How many more rows workers may insert: negative if they are ahead."""
        if not self.warm:
            return self._warmup - self.size
        if self._floor is None:
            return math.inf
        return (self.sampled + self._slack) / self._floor - self.inserted
