"""When a machine that has fewer cores than workers starts the next one."""

import time
from collections.abc import Callable

SPAN_SECONDS = 0.3
IDLE_CORES = 0.5
LONGEST_WAIT_SECONDS = 10.0
"""A start takes about a second of a core, so at this pace it costs two cores a twentieth of their time."""


class Admission:
    """As many workers as there are cores start at once. Each further one waits for a core to be idle.

    Started together, they would keep the learner and the first workers from the cores for many seconds.
    `idle_cores` is as `IdleCores`.
    """

    def __init__(
        self, cores: int, idle_cores: Callable[[], float], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._cores, self._idle_cores, self._clock = cores, idle_cores, clock
        self._admitted_at = self._measured_at = clock()

    def workers(self, running: int, wanted: int) -> int:
        """How many there should be now. Call it at each poll."""
        now, allowed = self._clock(), max(running, self._cores)
        if now - self._measured_at >= SPAN_SECONDS:
            self._measured_at, has_core = now, self._idle_cores() >= IDLE_CORES
            if wanted > allowed and (has_core or now - self._admitted_at >= LONGEST_WAIT_SECONDS):
                allowed, self._admitted_at = allowed + 1, now
        return min(allowed, wanted)
