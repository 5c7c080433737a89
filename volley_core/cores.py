"""The cores that this process may use, and how many of them are idle."""

import os
import time

import psutil


class IdleCores:
    """Each call gives the mean number since the one before, or since it was made."""

    def __init__(self) -> None:
        self._at, self._idle_seconds = time.monotonic(), _idle_seconds()

    def __call__(self) -> float:
        since, before = self._at, self._idle_seconds
        self._at, self._idle_seconds = time.monotonic(), _idle_seconds()
        return (self._idle_seconds - before) / (self._at - since) if self._at > since else 0.0


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _idle_seconds() -> float:
    usable = usable_cores()
    return sum(times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in usable)
