"""The worker and the evaluator as Ray actors."""

import queue
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

import psutil
from threadpoolctl import threadpool_limits

from actors.envs.curricula import Lessons
from actors.envs.interface import Environment
from actors.evaluate import Camera, play
from actors.exploration import Explorer
from actors.rollout import Episode, Rollout
from actors.settings import ExplorationSettings
from actors.worker import WAIT_SECONDS, Worker, WorkerCommand, WorkerReport, WorkerTask
from protos import policy_format
from protos.loop import Answer, Loop, StatusRequest
from protos.roles import PolicySource, TransitionSink
from protos.spec import EnvSpec


@dataclass(frozen=True)
class EvaluationResult:
    """The episodes that one version of the policy played without noise."""

    version: int
    episodes: tuple[Episode, ...]
    cpu_seconds: float = 0.0
    """The processor time that they took, in the evaluator and its players."""


@dataclass(frozen=True)
class EvaluatorReport:
    """The pids of the evaluator's players, and an evaluation if one has finished since the last report."""

    players: tuple[int, ...]
    result: EvaluationResult | None


class _EnvHost:
    """Opens an environment on the loop's thread, and closes it on `stop`."""

    def __init__(self, open_env: Callable[[], Environment], step: Callable[[], object]) -> None:
        self._open_env = open_env
        self._env: Environment | None = None
        self._loop = Loop(self._set_up, step)
        self._loop.start()

    def describe(self) -> Answer[EnvSpec]:
        return Answer(self._loop.vitals(), self._env.spec if self._env else None)

    def stop(self) -> None:
        self._loop.stop(timeout_seconds=1)
        if self._env is not None:
            self._env.close()

    def _set_up(self) -> None:
        self._env = self._open_env()
        # Ray limits threads only where the user's shell has not set a number of its own.
        threadpool_limits(1)


class WorkerActor(_EnvHost):
    """A worker that opens its environment at once, and starts to collect when it is given its task."""

    def __init__(self, open_env: Callable[[], Environment]) -> None:
        self._tasks: queue.SimpleQueue[WorkerTask] = queue.SimpleQueue()
        self._worker: Worker | None = None
        super().__init__(open_env, self._step)

    def begin(
        self, task: WorkerTask, replay: TransitionSink, hub: PolicySource, command: WorkerCommand
    ) -> None:
        self._replay, self._hub, self._command = replay, hub, command
        self._tasks.put(task)

    def poll(self, command: WorkerCommand) -> Answer[WorkerReport]:
        self._command = command
        worker = self._worker
        vitals = self._loop.vitals(worker.transitions if worker else 0, first_time=worker is None)
        # The report is made second, so that after a failure it holds every episode that ended before it.
        return Answer(vitals, self._worker.report() if self._worker else None)

    def use_replay(self, replay: TransitionSink) -> None:
        self._replay = replay

    def use_hub(self, hub: PolicySource) -> None:
        self._hub = hub

    def _step(self) -> None:
        assert self._env is not None
        if (worker := self._worker) is None:
            with suppress(queue.Empty):
                self._worker = Worker(
                    self._tasks.get(timeout=WAIT_SECONDS), self._env, self._replay, self._hub
                )
        else:
            worker.replay, worker.hub, worker.command = self._replay, self._hub, self._command
            worker.step()


class EvaluatorActor(_EnvHost):
    """A worker with no noise and no replay. `recorder` gives a camera for a policy version."""

    def __init__(
        self,
        open_env: Callable[[], Environment],
        episodes: int,
        recorder: Callable[[int], AbstractContextManager[Camera]] | None,
    ) -> None:
        self._episodes, self._recorder = episodes, recorder
        self._policies: queue.SimpleQueue[tuple[bytes, Lessons]] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[EvaluationResult] = queue.SimpleQueue()
        self._has_reset = False
        super().__init__(open_env, self._work().__next__)

    def evaluate(self, policy: bytes, lessons: Lessons) -> None:
        """Abandons any evaluation under way."""
        self._policies.put((policy, lessons))

    def poll(self, request: StatusRequest) -> Answer[EvaluatorReport]:
        result = None if self._results.empty() else self._results.get()
        players = self._env.player_pids() if self._env else ()
        return Answer(self._loop.vitals(first_time=not self._has_reset), EvaluatorReport(players, result))

    def _work(self) -> Iterator[None]:
        while True:
            with suppress(queue.Empty):
                yield from self._evaluate(*self._policies.get(timeout=WAIT_SECONDS))
            yield

    def _evaluate(self, data: bytes, lessons: Lessons) -> Iterator[None]:
        assert self._env is not None
        if lessons != self._env.lessons:
            self._env.begin_lessons(lessons)
        policy = policy_format.decode(data)
        rollout = Rollout(
            self._env, Explorer(ExplorationSettings(noise="off"), policy.continuous_size, 0), policy
        )
        self._has_reset = True
        yield
        episodes: list[Episode] = []
        began = _cpu_seconds()
        with self._recorder(policy.version) if self._recorder else nullcontext() as camera:
            for finished in play(rollout, self._episodes, camera):
                episodes += finished
                if not self._policies.empty():
                    return
                yield
        self._results.put(EvaluationResult(policy.version, tuple(episodes), _cpu_seconds() - began))


def _cpu_seconds() -> float:
    """The processor time that this process and its living descendants have used."""
    own, seconds = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            seconds += times.user + times.system
    return seconds
