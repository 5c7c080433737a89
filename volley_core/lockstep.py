"""What the roles of a repeatable run share. They work in *iterations*, and count work in place of seconds."""

import threading

ITERATION_SECONDS = 0.25
STEP_SECONDS = 1e-4
"""What an iteration and an environment's step count as, wherever a decision would go by the time."""
WAIT_SECONDS = 0.25


class Iteration:
    """Lets a role's polls start one iteration at a time on its loop's thread."""

    def __init__(self) -> None:
        self._begun, self._finished = threading.Event(), threading.Event()
        self._awaited = False

    def run(self) -> bool:
        """For a poll. Begins one unless one is still awaited, and returns whether that finishes soon."""
        if not self._awaited:
            self._finished.clear()
            self._begun.set()
        self._awaited = not self._finished.wait(WAIT_SECONDS)
        return not self._awaited

    def is_under_way(self) -> bool:
        """For the loop. It waits briefly for one to begin."""
        return self._begun.wait(WAIT_SECONDS)

    def finish(self) -> None:
        self._begun.clear()
        self._finished.set()
