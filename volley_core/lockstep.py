"""What the roles of a repeatable run share. They work in *iterations*, and count work in place of seconds."""

import random
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

ITERATION_SECONDS = 0.25
STEP_SECONDS = 1e-4
"""What an iteration and an environment's step count as, wherever a decision would go by the time."""
WAIT_SECONDS = 0.25

OpenedT = TypeVar("OpenedT")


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


def open_seeded(open_env: Callable[[], OpenedT], seed: int) -> OpenedT:
    """Seeds the global generators, from which many environments draw."""
    random.seed(seed)
    np.random.seed(seed)
    _seed_torch(seed)
    env = open_env()
    _seed_torch(seed)  # The environment may have been the first to load it.
    return env


def _seed_torch(seed: int) -> None:
    if (torch := sys.modules.get("torch")) is not None:
        torch.manual_seed(seed)
