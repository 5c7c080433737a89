"""The run's recent rates, and which side holds it back."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

from protos.roles import Flow
from volley.run.crew import Tally

SPAN_SECONDS = 3.0
WAITING = 0.2
"""A side that waits for more than this part of its time is not the bottleneck."""


@dataclass(frozen=True)
class Pace:
    transitions_per_second: float = 0.0
    updates_per_second: float = 0.0
    samples_per_insert: float | None = None
    bottleneck: Literal["starting", "workers", "learner", "replay"] = "starting"


@dataclass(frozen=True)
class _Reading:
    at: float
    transitions: int
    updates: int
    waited_seconds: float
    flow: Flow


class PaceMeter:
    def __init__(self, floor: float | None) -> None:
        self._floor = floor
        self._readings: deque[_Reading] = deque()

    def measure(self, tally: Tally) -> Pace:
        flow = tally.learner.flow if tally.learner else Flow()
        new = _Reading(time.monotonic(), tally.transitions, tally.updates, tally.waited_seconds, flow)
        self._readings.append(new)
        while len(self._readings) > 2 and self._readings[1].at <= new.at - SPAN_SECONDS:
            self._readings.popleft()
        old = self._readings[0]
        if (seconds := new.at - old.at) <= 0:
            return Pace()
        rates = (new.transitions - old.transitions) / seconds, (new.updates - old.updates) / seconds
        ratio = flow.sampled / flow.inserted if flow.inserted else None
        if not (flow.warm and old.flow.warm):
            return Pace(*rates, ratio)
        workers_wait = (new.waited_seconds - old.waited_seconds) / seconds / max(len(tally.workers), 1)
        learner_waits_for_shards = (flow.fetch_seconds - old.flow.fetch_seconds) / seconds
        # Workers that wait though flow control would let them insert are waiting for the shards themselves.
        has_credit = self._floor is None or flow.sampled > 1.5 * self._floor * flow.inserted
        if learner_waits_for_shards > 2 * WAITING or (workers_wait > WAITING and has_credit):
            return Pace(*rates, ratio, "replay")
        return Pace(*rates, ratio, "learner" if workers_wait > WAITING else "workers")
