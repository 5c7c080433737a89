"""Noise-free evaluation beside training: when it runs, and on which policy."""

import logging
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from actors.ray_actors import EvaluationResult
from protos.errors import VolleyError
from volley.config.schema import Config
from volley.roles.clock import awake_seconds
from volley.scoring import REDUCTIONS
from volley.store.records import Counts, EvaluationRecord
from volley.weights.ray_actor import PublishedPolicy

RETRY_SECONDS = 600.0
"""The pause after the evaluator could not start, or kept failing."""

log = logging.getLogger("volley")


class Evaluator(Protocol):
    """Plays policies somewhere else. `volley.roles.evaluator` does so in a Ray actor."""

    @property
    def starting_seconds(self) -> float: ...

    def evaluate(self, policy: bytes) -> None: ...

    def poll(self, awaited: bytes | None) -> EvaluationResult | None: ...


@dataclass(frozen=True)
class Evaluation:
    """A finished evaluation, with the policy that it measured."""

    record: EvaluationRecord
    policy: PublishedPolicy


@dataclass(frozen=True)
class _Pending:
    policy: PublishedPolicy
    counts: Counts


class Evaluations:
    """Runs one evaluation at a time. The interval runs from the end of the previous one.

    No failure of the evaluator gets past this class, so none can end training.
    """

    def __init__(
        self, config: Config, evaluator: Evaluator, clock: Callable[[], float] = awake_seconds
    ) -> None:
        self._settings, self._reduce = config.evaluation, REDUCTIONS[config.score.reduction]
        self._evaluator, self._clock = evaluator, clock
        self._interval_seconds = self._settings.interval_seconds or math.inf
        # A policy from --init is measured at once, so that a worse one cannot become the run's best.
        at_once = config.run.init is not None and self._settings.interval_seconds is not None
        self._due_at = clock() + (0 if at_once else self._interval_seconds)
        self._pending: _Pending | None = None
        self._first_transitions: int | None = None
        self._failing = False

    def poll(self, policy: PublishedPolicy | None, counts: Counts) -> Evaluation | None:
        """Starts an evaluation of this policy if one is due. Returns any that has finished."""
        if self._first_transitions is None:
            self._first_transitions = counts.transitions
        # Where an environment allows only one instance, a worker must have it before the evaluator tries.
        collecting = counts.transitions > self._first_transitions
        if self._pending is None and policy is not None and collecting and self._clock() >= self._due_at:
            self._begin(policy, counts)
        return self._collect()

    def final(
        self, policy: PublishedPolicy | None, counts: Counts, give_up: Callable[[], bool]
    ) -> Evaluation | None:
        """Evaluates the run's last policy in place of any other, and waits for the result."""
        if policy is None or self._failing or not self._settings.final_timeout_seconds:
            return None
        # An evaluator that has been stuck in its start for long is not waited for all over again.
        deadline = self._clock() + self._settings.final_timeout_seconds - self._evaluator.starting_seconds
        self._begin(policy, counts)
        while self._pending is not None and not give_up():
            if (evaluation := self._collect()) is not None:
                return evaluation
            if self._clock() > deadline:
                log.warning(
                    "The last evaluation was left out: it needs over evaluation.final_timeout_seconds."
                )
                break
            time.sleep(0.02)
        return None

    def _begin(self, policy: PublishedPolicy, counts: Counts) -> None:
        if self._settings.episodes:
            self._evaluator.evaluate(policy.data)
            self._pending = _Pending(policy, counts)

    def _collect(self) -> Evaluation | None:
        pending = self._pending
        try:
            result = self._evaluator.poll(pending.policy.data if pending else None)
        except VolleyError as error:
            self._postpone(error)
            return None
        if result is None or pending is None or result.version != pending.policy.version:
            return None
        self._pending, self._due_at = None, self._clock() + self._interval_seconds
        self._failing = False
        scores = tuple(self._reduce(episode.returns) for episode in result.episodes)
        record = EvaluationRecord(
            episodes=pending.counts.episodes,
            transitions=pending.counts.transitions,
            updates=pending.counts.updates,
            seconds=pending.counts.seconds,
            policy_version=result.version,
            mean_score=statistics.fmean(scores),
            std_score=statistics.pstdev(scores),
            scores=scores,
        )
        return Evaluation(record, pending.policy)

    def _postpone(self, error: VolleyError) -> None:
        if not self._failing:
            log.warning(
                "The evaluator failed, so the run goes on without evaluations or a new best policy until it "
                "works. Set evaluation.episodes=0 to leave it out. %s",
                error,
            )
        self._pending, self._failing = None, True
        self._due_at = self._clock() + max(self._interval_seconds, RETRY_SECONDS)
