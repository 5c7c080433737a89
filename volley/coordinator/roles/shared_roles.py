"""The hub and the workers of a run, joined to each behaviour's shards and learner."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from actors.envs.curricula import Lessons
from actors.games import Pairing
from actors.worker import WorkerCommand
from volley.cluster.cluster import measure_machine
from volley.coordinator.roles import scaling
from volley.coordinator.roles.admission import Admission
from volley.coordinator.roles.behaviour_roles import BehaviourRoles
from volley.coordinator.roles.counters import FinishedEpisode
from volley.coordinator.roles.poller import Poll, Poller
from volley.coordinator.roles.shared_factory import HubHandle, SharedRoleFactory, WorkerHandle
from volley.planning.plans import RunPlan
from volley.reports.formatting import count
from volley.rpc.addresses import Address
from volley.store.records import Process
from volley.store.run_store import RunStore
from volley.weights.ray_actor import HubReport, HubRequest
from volley_core.cores import IdleCores
from volley_core.spec import EnvSpec

log = logging.getLogger("volley")


@dataclass
class PollResult:
    """What the workers have reported in one round of polling."""

    episodes: dict[str, list[FinishedEpisode]]
    """By behaviour."""
    new_behaviours: dict[str, EnvSpec] = field(default_factory=dict)


class SharedRoles:
    """Polls the training roles, restarts those that fail, and connects each replacement to the others.

    The hub starts at once, and the workers wait for `start`. `max_transitions` counts all behaviours.
    """

    def __init__(
        self,
        plan: RunPlan,
        factory: SharedRoleFactory,
        poller: Poller,
        store: RunStore,
        max_transitions: int | None,
    ) -> None:
        self.workers_wanted = plan.config.worker.workers or 0
        """0 once training has stopped."""
        self.endpoint: str | None = None
        self.lessons: Lessons = {}
        """Those that workers start in, and are told to play in."""
        self.untrained: set[str] = set()
        """The behaviours that have appeared, but cannot be trained."""
        self.pairing_for: Callable[[int], Pairing | None] = lambda _: None
        """In self-play, draws a pairing for the worker with that index."""
        self.workers: list[WorkerHandle] = []
        self._behaviours: dict[str, BehaviourRoles] = {}
        self._plan, self._factory, self._poller = plan, factory, poller
        self._store, self._max_transitions = store, max_transitions
        self._pause_seconds = 0.0
        self._admission = Admission(measure_machine().cpus, IdleCores())
        self._names = [each.spec.name for each in plan.behaviours]
        self.hub = self._start_hub(replacement=False)

    def add(self, behaviour: BehaviourRoles) -> None:
        """Its learner must have started before the next poll."""
        self._behaviours[behaviour.name] = behaviour
        if behaviour.name not in self._names:
            self._names.append(behaviour.name)
            self.hub.actor.add_behaviour.remote(behaviour.name)
        for index, worker in enumerate(self.workers):
            worker.actor.add_behaviour.remote(behaviour.links(index, self._pause_seconds))

    def start(self, editor_worker: Any = None) -> None:
        if editor_worker is not None:
            self.workers.append(self._start_worker(0, editor_worker))
        self._adjust_workers()

    def processes(self) -> list[Process]:
        """Those that the behaviours share."""
        states = (self.hub.state, *(worker.state for worker in self.workers))
        return [process for state in states for process in state.processes()]

    def poll(self) -> PollResult | None:
        """Does one round of polling. Only a repeatable run has rounds without a result."""
        self._adjust_workers()
        self._poller.poll(
            [
                self._hub_poll(),
                *(poll for each in self._behaviours.values() for poll in each.polls()),
                *(Poll(worker, self._command(index)) for index, worker in enumerate(self.workers)),
            ]
        )
        return self._take_reports()

    def scale_to(self, workers: int) -> None:
        """Takes effect at the next poll. It does nothing once training has stopped."""
        if self.workers_wanted:
            log.info("Scaling to %s.", count(workers, "worker"))
            self.workers_wanted = workers

    def send_new_pairing(self, index: int) -> None:
        self.workers[index].actor.use_pairing.remote(self.pairing_for(index))

    def stop_workers(self) -> None:
        for worker in self.workers:
            self._poller.stop(worker)
        self.workers, self.workers_wanted = [], 0

    def close(self) -> None:
        self.stop_workers()
        self._poller.stop(self.hub)
        for each in self._behaviours.values():
            each.close()
        self._poller.close()

    def _hub_poll(self) -> Poll[HubRequest, HubReport]:
        return Poll(self.hub, HubRequest({name: each.version for name, each in self._behaviours.items()}))

    def _take_reports(self) -> PollResult:
        """After a round of polling. It replaces the roles that were lost."""
        behaviours = self._behaviours
        polled = PollResult({name: [] for name in behaviours})
        for index, worker in enumerate(self.workers):
            if worker.report is not None:
                worker.state.players = worker.report.players
                for name, report in worker.report.behaviours.items():
                    counters = behaviours[name].counters
                    polled.episodes[name] += counters.add_worker_report(index, report, worker.state.asked_at)
                for spec in worker.report.new_behaviours:
                    if spec.name not in behaviours and spec.name not in self.untrained:
                        polled.new_behaviours[spec.name] = spec
        self._take_policies()
        self._replace_lost()
        return polled

    def _take_policies(self) -> None:
        """With all else that the hub, the learners and the shards have reported."""
        if self.hub.report is not None:
            self._take_endpoint(self.hub.report.endpoint)
        for each in self._behaviours.values():
            each.take_reports()

    def _start_hub(self, *, replacement: bool) -> HubHandle:
        """Where any port will do, it first tries the one that the run had before."""
        wanted, port = self._plan.config.serve.address, self._store.metadata.port
        address = Address.parse(wanted)
        addresses = [str(replace(address, port=port)), wanted] if port and not address.port else [wanted]
        return self._factory.hub(addresses, self._names, replacement=replacement)

    def _start_worker(self, index: int, actor: Any = None) -> WorkerHandle:
        worker = self._factory.worker(index, self.lessons, actor)
        worker.state.period_seconds = self._pause_seconds
        links = [each.links(index, self._pause_seconds) for each in self._behaviours.values()]
        worker.actor.begin.remote(links, self._command(index), self.pairing_for(index))
        return worker

    def _admitted_workers(self) -> int:
        if not self._factory.cluster.embedded:
            return self.workers_wanted
        return self._admission.workers(len(self.workers), self.workers_wanted)

    def _adjust_workers(self) -> None:
        """Starts or stops workers until there are as many as are wanted, and can start by now."""
        wanted = self._admitted_workers()
        unplaced = any(each.learner.state.process is None for each in self._behaviours.values())
        if len(self.workers) == wanted or (self._factory.learner_first and unplaced and not self.workers):
            return
        self._pause_seconds = scaling.pause_seconds(wanted)
        while len(self.workers) > wanted:
            self._forget_worker(len(self.workers) - 1)
            self._poller.supervisor.forget(self.workers[-1].state)
            self._poller.stop(self.workers.pop())
        for worker in self.workers:
            worker.state.period_seconds = self._pause_seconds
        self._send_hub_readers()
        while len(self.workers) < wanted:
            self.workers.append(self._start_worker(len(self.workers)))

    def _forget_worker(self, index: int) -> None:
        for each in self._behaviours.values():
            each.counters.forget_worker(index)

    def _send_hub_readers(self) -> None:
        for worker in self.workers:
            for name, each in self._behaviours.items():
                worker.actor.use_hub.remote(name, each.hub_reader(self._pause_seconds))

    def _command(self, index: int) -> WorkerCommand:
        behaviours, workers = self._behaviours, self.workers_wanted
        counters = [each.counters for each in behaviours.values()]
        return WorkerCommand(
            behaviours={name: each.command(index, workers) for name, each in behaviours.items()},
            allowance=scaling.allowance(counters, index, workers, self._max_transitions),
            pause_seconds=self._pause_seconds,
            lessons=self.lessons,
            untrained=tuple(self.untrained),
        )

    def _take_endpoint(self, endpoint: str | None) -> None:
        if endpoint is not None and endpoint != self.endpoint:
            self.endpoint = endpoint
            log.info("Weights are served at %s", endpoint)
            with suppress(OSError):
                self._store.save_port(Address.parse(endpoint).port)

    def _replace_lost(self) -> None:
        """Shards and the hub come first, so that a new learner or worker gets clients that work."""
        behaviours = self._behaviours.values()
        for each in behaviours:
            each.replace_lost_shards(self.workers)
        if self.hub.lost:
            self.hub = self._start_hub(replacement=True)
            for each in behaviours:
                each.use_hub(self.hub)
            self._send_hub_readers()
        for each in behaviours:
            each.replace_lost_learner()
        for index, worker in enumerate(self.workers):
            if worker.lost:
                self._forget_worker(index)
                self.workers[index] = self._start_worker(index)
