"""The run's recent rates, and its bottleneck."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from volley.coordinator.roles.counters import Counters
from volley_core.roles import Flow

SPAN_SECONDS = 3.0
WAITING = 0.2
"""A side that waits for more than this part of its time is not the bottleneck."""
IDLE_CORES = 0.25
"""With less than this to spare, another worker would only take time from the rest."""

Bottleneck = Literal["starting", "workers", "learner", "replay"]


@dataclass(frozen=True)
class Throughput:
    """Its fields have the names of those in `Status`."""

    transitions_per_second: float = 0.0
    updates_per_second: float = 0.0
    samples_per_insert: float | None = None
    bottleneck: Bottleneck = "starting"
    more_workers_help: bool = False


@dataclass(frozen=True)
class _Reading:
    """The run's counters at one time."""

    at: float
    transitions: int
    updates: int
    waited_seconds: float
    flow: Flow
    idle_cores: float
    """Since the reading before."""


class ThroughputMeter:
    """Compares the run's counters with those of a few seconds ago."""

    def __init__(
        self,
        min_samples_per_insert: float | None,
        clock: Callable[[], float] = time.monotonic,
        idle_cores: Callable[[], float] | None = None,
    ) -> None:
        """`idle_cores` is as `IdleCores`, for a run whose workers are all on this machine."""
        self._floor, self._clock, self._idle_cores = min_samples_per_insert, clock, idle_cores
        self._readings: deque[_Reading] = deque()
        self._fetches: deque[_Reading] = deque()
        """The readings that brought new updates. A slow learner's come further apart than the span."""

    def measure(self, counters: Counters) -> Throughput:
        flow = counters.learner.flow if counters.learner else Flow()
        counts = counters.transitions, counters.updates, counters.waited_seconds
        new = _Reading(self._clock(), *counts, flow, self._idle_cores() if self._idle_cores else math.inf)
        self._readings.append(new)
        if not self._fetches or new.updates != self._fetches[-1].updates:
            self._fetches.append(new)
        for readings in (self._readings, self._fetches):
            while len(readings) > 2 and readings[1].at <= new.at - SPAN_SECONDS:
                readings.popleft()
        first, last = self._fetches[0], self._fetches[-1]
        old = self._readings[0]
        if (seconds := new.at - old.at) <= 0:
            return Throughput()
        bottleneck = self._bottleneck(old, new, max(len(counters.workers), 1))
        has_cores = (
            statistics.fmean(each.idle_cores for each in self._readings if each is not old) > IDLE_CORES
        )
        return Throughput(
            transitions_per_second=(new.transitions - old.transitions) / seconds,
            updates_per_second=(last.updates - first.updates) / max(last.at - first.at, new.at - last.at),
            samples_per_insert=flow.sampled / flow.inserted if flow.inserted else None,
            bottleneck=bottleneck,
            more_workers_help=bottleneck == "workers" and has_cores,
        )

    def _bottleneck(self, old: _Reading, new: _Reading, workers: int) -> Bottleneck:
        if not (old.flow.warm and new.flow.warm):
            return "starting"
        if new.flow == old.flow:
            return "learner"  # It has spent all this time on one fetch.
        seconds = new.at - old.at
        workers_wait = (new.waited_seconds - old.waited_seconds) / seconds / workers > WAITING
        learner_waits_for_shards = (new.flow.fetch_seconds - old.flow.fetch_seconds) / seconds > 2 * WAITING
        # Workers that wait though the rate limiter would let them insert are waiting for the shards.
        has_credit = self._floor is None or new.flow.sampled > 1.5 * self._floor * new.flow.inserted
        if learner_waits_for_shards or (workers_wait and has_credit):
            return "replay"
        return "learner" if workers_wait else "workers"
