"""The worker and the evaluator of a repeatable run."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from actors.envs.interface import Environment
from actors.evaluator import EvaluationRequest, Evaluator, Recorder
from actors.ray_actors import EvaluatorActor, WorkerActor
from actors.worker import WorkerCommand, WorkerReport
from volley_core.errors import RunError
from volley_core.lockstep import STEP_SECONDS, Iteration
from volley_core.loop import Answer

MOST_ENDLESS_STEPS = 500_000
"""Training waits for each evaluation, so one with an episode that seems endless is given up after these."""


@dataclass(frozen=True)
class _GivenPolicy:
    """Stands for the hub, which may already have a newer one."""

    data: bytes | None

    def poll(self, timeout_seconds: float = 0.0) -> bytes | None:
        return self.data


class LockstepWorkerActor(WorkerActor):
    """Gathers one chunk in each iteration, with the command's policies, and reports only then."""

    def __init__(self, open_env: Callable[[], Environment]) -> None:
        self._iteration = Iteration()
        self._finished_at: float | None = None
        super().__init__(open_env)

    def poll(self, command: WorkerCommand) -> Answer[WorkerReport]:
        self._command = command
        finished, vitals = self._iteration.run(), self._vitals()
        return Answer(
            vitals, self._worker.report() if self._worker and (finished or vitals.failure) else None
        )

    def _step(self) -> None:
        if not self._iteration.is_under_way():
            return
        worker = self._prepare_worker()
        worker.clock = lambda: worker.steps * STEP_SECONDS
        if self._finished_at is not None:
            worker.waited_seconds += time.monotonic() - self._finished_at
        for name, collector in worker.collectors.items():
            collector.hub = _GivenPolicy(self._command.policies.get(name))
        worker.step()
        self._finished_at = time.monotonic()
        self._iteration.finish()


class LockstepEvaluatorActor(EvaluatorActor):
    """Measures what its episodes cost by their steps."""

    def __init__(
        self, open_env: Callable[[], Environment], behaviour: str, recorder: Recorder | None, seed: int = 0
    ) -> None:
        super().__init__(open_env, behaviour, recorder, seed)
        self._steps = 0
        self._evaluator = Evaluator(behaviour, recorder, seed, cpu_seconds=lambda: self._steps * STEP_SECONDS)

    def _evaluate(self, request: EvaluationRequest) -> Iterator[None]:
        last_step = self._steps + MOST_ENDLESS_STEPS
        for _ in super()._evaluate(request):
            self._steps += 1
            if self._steps > last_step and self._seems_endless():
                raise RunError(f"An evaluation had not ended after {MOST_ENDLESS_STEPS:,} steps.")
            yield
