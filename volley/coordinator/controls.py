"""Passes `volley scale` and `volley stop` to the coordinator's thread, which alone changes the run."""

from collections import deque
from collections.abc import Callable

from volley_core.errors import InputError, RunError


class Controls:
    """Checks a command on the control server's thread, where it can be refused, and leaves it to be taken.

    `workers_wanted` reads the run's current number, which is 0 once training has stopped.
    """

    def __init__(
        self,
        workers_wanted: Callable[[], int],
        check_growth: Callable[[int], None],
        *,
        in_editor: bool,
        repeatable: bool = False,
    ) -> None:
        self._repeatable = repeatable
        self._workers_wanted, self._check_growth, self._in_editor = workers_wanted, check_growth, in_editor
        self._scalings: deque[int] = deque()
        self.stop_requested = False

    def scale(self, workers: int) -> None:
        if self._in_editor and workers != 1:
            raise InputError("The editor can serve only one worker. Train a build to use more.")
        if not (current := self._workers_wanted()):
            raise RunError("The run is ending.")
        if self._repeatable and workers != current:
            raise InputError("With run.repeatable the number of workers is part of the result, so it stays.")
        if workers > current:
            self._check_growth(workers)
        self._scalings.append(workers)

    def stop(self) -> None:
        self.stop_requested = True

    def take_scalings(self) -> list[int]:
        """The numbers of workers that were asked for since the last call, oldest first."""
        return [self._scalings.popleft() for _ in range(len(self._scalings))]
