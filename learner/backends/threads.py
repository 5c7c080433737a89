"""Gives a CPU's updates more threads while cores are idle and that is clearly faster."""

import statistics
import time
from collections.abc import Generator

import torch

from volley_core.cores import IdleCores, usable_cores

FIRST_TRIAL_SECONDS, TRIAL_INTERVAL_SECONDS = 10.0, 60.0
FETCHES_PER_TIMING = 3
LEAST_GAIN = 1.2
"""Twice the threads must be so many times as fast."""
MOST_THREADS = 8


def has_spare_cores() -> bool:
    """The learner and one worker take two."""
    return len(usable_cores()) > 2


def tune_threads() -> Generator[None, float, None]:
    """Start it with `next`, and send it the seconds of each fetch's updates. A trial makes no extra ones."""
    threads, alone, pause_seconds = 1, float("inf"), FIRST_TRIAL_SECONDS
    while True:
        idle_cores = IdleCores()
        due_at, pause_seconds = time.monotonic() + pause_seconds, TRIAL_INTERVAL_SECONDS
        while time.monotonic() < due_at:
            # Threads that have to wait for a core are many times slower than one.
            if (yield from _timing(threads)) > alone:
                threads = 1
        most = min(threads + int(idle_cores()), MOST_THREADS)
        threads = 1
        alone = best = yield from _timing(1)
        while 2 * threads <= most and (seconds := (yield from _timing(2 * threads))) * LEAST_GAIN < best:
            threads, best = 2 * threads, seconds


def _timing(threads: int) -> Generator[None, float, float]:
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    seconds: list[float] = []
    while len(seconds) < FETCHES_PER_TIMING:
        seconds.append((yield))
    return statistics.median(seconds)
