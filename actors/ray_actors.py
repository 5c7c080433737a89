"""The worker and the evaluator as Ray actors."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from threadpoolctl import threadpool_limits

from actors.collector import Collector, CollectorTask
from actors.envs.interface import Environment
from actors.evaluator import EvaluationRequest, EvaluationResult, Evaluator, Recorder
from actors.games import Pairing
from actors.worker import WAIT_SECONDS, Worker, WorkerCommand, WorkerReport
from volley_core.loop import Answer, Loop, StatusRequest, Vitals
from volley_core.roles import PolicySource, TransitionSink
from volley_core.spec import EnvSpec


@dataclass(frozen=True)
class BehaviourLinks:
    """A worker's task for one behaviour, with its clients for that behaviour's replay and policy."""

    task: CollectorTask
    replay: TransitionSink
    hub: PolicySource


@dataclass(frozen=True)
class EvaluatorReport:
    """The pids of the evaluator's players, and an evaluation if one has finished since the last report."""

    players: tuple[int, ...]
    result: EvaluationResult | None
    endless: bool = False
    """Whether an episode of the evaluation under way seems endless."""


class _EnvHost:
    """Opens an environment on the loop's thread, and closes it on `stop`."""

    def __init__(self, open_env: Callable[[], Environment], step: Callable[[], object]) -> None:
        self._open_env = open_env
        self._env: Environment | None = None
        self._loop = Loop(self._set_up, step)
        self._loop.start()

    def describe(self) -> Answer[Mapping[str, EnvSpec]]:
        return Answer(self._loop.vitals(), self._env.specs if self._env else None)

    def stop(self) -> None:
        self._loop.stop(timeout_seconds=1)
        if self._env is not None:
            self._env.close()

    def _set_up(self) -> None:
        self._env = self._open_env()
        # Ray limits threads only where the user's shell has not set a number of its own.
        threadpool_limits(1)


class WorkerActor(_EnvHost):
    """A worker that opens its environment at once, and starts to collect when it is told to begin."""

    def __init__(self, open_env: Callable[[], Environment]) -> None:
        self._begun = threading.Event()
        self._links: dict[str, BehaviourLinks] = {}
        self._worker: Worker | None = None
        super().__init__(open_env, self._step)

    def begin(self, links: Sequence[BehaviourLinks], command: WorkerCommand, pairing: Pairing | None) -> None:
        self._links = {each.task.spec.name: each for each in links}
        self._command, self._pairing = command, pairing
        self._begun.set()

    def poll(self, command: WorkerCommand) -> Answer[WorkerReport]:
        self._command = command
        vitals = self._vitals()
        # The report is made second, so that after a failure it holds every episode that ended before it.
        return Answer(vitals, self._worker.report() if self._worker else None)

    def add_behaviour(self, links: BehaviourLinks) -> None:
        self._links = self._links | {links.task.spec.name: links}

    def use_replay(self, behaviour: str, replay: TransitionSink) -> None:
        self.add_behaviour(replace(self._links[behaviour], replay=replay))

    def use_hub(self, behaviour: str, hub: PolicySource) -> None:
        self.add_behaviour(replace(self._links[behaviour], hub=hub))

    def use_pairing(self, pairing: Pairing) -> None:
        self._pairing = pairing

    def _vitals(self) -> Vitals:
        worker = self._worker
        return self._loop.vitals(worker.steps if worker else 0, first_time=worker is None)

    def _step(self) -> None:
        if self._begun.wait(WAIT_SECONDS):
            self._prepare_worker().step()

    def _prepare_worker(self) -> Worker:
        """Gives it all that the coordinator has sent since its last step."""
        assert self._env is not None
        collectors = self._worker.collectors if self._worker else {}
        for name, links in self._links.items():
            if name not in collectors:
                collectors[name] = Collector(links.task, links.replay, links.hub)
            collectors[name].replay, collectors[name].hub = links.replay, links.hub
        if self._worker is None:
            self._worker = Worker(self._env, collectors, self._pairing)
        self._worker.command, self._worker.pairing = self._command, self._pairing
        return self._worker


class EvaluatorActor(_EnvHost):
    """A worker with no noise and no replay. `recorder` gives a camera for a policy version."""

    def __init__(
        self, open_env: Callable[[], Environment], behaviour: str, recorder: Recorder | None, seed: int = 0
    ) -> None:
        self._behaviour, self._evaluator = behaviour, Evaluator(behaviour, recorder, seed)
        self._requests: queue.SimpleQueue[EvaluationRequest] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[EvaluationResult] = queue.SimpleQueue()
        super().__init__(open_env, self._work().__next__)

    def evaluate(self, request: EvaluationRequest) -> None:
        """Abandons any evaluation under way."""
        self._requests.put(request)

    def poll(self, request: StatusRequest) -> Answer[EvaluatorReport]:
        result = None if self._results.empty() else self._results.get()
        players = self._env.player_pids() if self._env else ()
        report = EvaluatorReport(players, result, self._seems_endless())
        return Answer(self._loop.vitals(first_time=self._evaluator.rollout is None), report)

    def _seems_endless(self) -> bool:
        rollout = self._evaluator.rollout
        return rollout is not None and self._behaviour in rollout.endless

    def _work(self) -> Iterator[None]:
        while True:
            with suppress(queue.Empty):
                yield from self._evaluate(self._requests.get(timeout=WAIT_SECONDS))
            yield

    def _evaluate(self, request: EvaluationRequest) -> Iterator[None]:
        assert self._env is not None
        with closing(self._evaluator.steps(self._env, request)) as steps:
            for result in steps:
                if not self._requests.empty():
                    return
                if result is not None:
                    self._results.put(result)
                yield
