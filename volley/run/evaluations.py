"""Noise-free evaluation beside training: when it runs, and on which policy."""

import logging
import math
import statistics
import time
from collections.abc import Callable

from volley.config.schema import Config
from volley.run.casting import Casting
from volley.run.supervision import Member, Supervisor
from volley.scoring import REDUCTIONS
from volley.store.records import Counts, EvaluationRecord

log = logging.getLogger("volley")

Evaluated = tuple[EvaluationRecord, bytes]


class Evaluations:
    """The evaluator's process starts when it is first needed, so it takes no time from start-up."""

    def __init__(self, config: Config, casting: Casting, supervisor: Supervisor, *, at_once: bool) -> None:
        self.evaluator: Member | None = None
        self._settings, self._reduce = config.evaluation, REDUCTIONS[config.score.reduction]
        self._casting, self._supervisor = casting, supervisor
        self._interval_seconds = self._settings.interval_seconds or math.inf
        self._due = time.monotonic() + (
            0 if at_once and self._settings.interval_seconds else self._interval_seconds
        )
        self._under_way: tuple[int, bytes, Counts] | None = None

    def poll(self, version: int, policy: bytes, counts: Counts) -> Evaluated | None:
        """Starts an evaluation of this policy if one is due. Returns any that has finished."""
        if self._under_way is None and policy and time.monotonic() >= self._due:
            self._begin(version, policy, counts)
        return self._collect()

    def final(
        self, version: int, policy: bytes, counts: Counts, give_up: Callable[[], bool]
    ) -> Evaluated | None:
        seconds = self._settings.final_timeout_seconds
        if not (policy and seconds):
            return None
        self._begin(version, policy, counts)
        deadline = time.monotonic() + seconds
        while self._under_way is not None and not give_up():
            if (result := self._collect()) is not None:
                return result
            if time.monotonic() > deadline:
                log.warning(
                    "The last evaluation was left out: it needs over evaluation.final_timeout_seconds."
                )
                break
            time.sleep(0.02)
        return None

    def close(self) -> None:
        if self.evaluator is not None:
            self._supervisor.retire(self.evaluator)
            self.evaluator = None

    def _begin(self, version: int, policy: bytes, counts: Counts) -> None:
        if self._settings.episodes:
            self.evaluator = self.evaluator or self._casting.evaluator()
            self.evaluator.handle.evaluate.remote(policy)
            self._under_way = version, policy, counts

    def _collect(self) -> Evaluated | None:
        if self.evaluator is None:
            return None
        self.evaluator.period_seconds = 0.05 if self._under_way else 1.0
        reports, lost = self._supervisor.poll({self.evaluator: ()})
        if lost:
            self.evaluator = self._casting.evaluator()
            if self._under_way is not None:
                self._begin(*self._under_way)
        if not reports:
            return None
        self.evaluator.players, result = reports[self.evaluator]
        if result is None or self._under_way is None or result[0] != self._under_way[0]:
            return None
        (version, policy, counts), self._under_way = self._under_way, None
        self._due = time.monotonic() + self._interval_seconds
        scores = tuple(self._reduce(episode.returns) for episode in result[1])
        when = (counts.episodes, counts.transitions, counts.updates, counts.seconds, version)
        return EvaluationRecord(*when, statistics.fmean(scores), statistics.pstdev(scores), scores), policy
