"""The hub, shards, learner and workers of a run: keeps them at strength, and wired to each other."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayError

from actors.rollout import Episode
from actors.worker import WorkerCommand, WorkerReport
from learner.messages import LearnerReport, LearnerTask
from protos.errors import RunError
from protos.statistics import Statistic, merge_statistics
from replay_server.clients import ReplayWriter
from volley.config.schema import Config
from volley.rpc.access import Access
from volley.rpc.addresses import Address
from volley.run.casting import Casting
from volley.run.supervision import Member, Supervisor
from volley.store.ledger import VERSIONS_PER_BLOCK, Ledger
from volley.weights.ray_actor import HubReader, HubWriter

log = logging.getLogger("volley")


def pause_seconds(workers: int) -> float:
    """The time between a worker's calls to the hub, and between the coordinator's calls to it.

    Each call costs both ends about a millisecond. All workers together get 16 a second, until that would
    leave each with less than one. They never get more than 250.
    """
    return max(min(workers / 16, 1.0), workers / 250)


@dataclass
class Tally:
    """What the roles have reported, summed over all their lives."""

    transitions: int = 0
    dropped: int = 0
    updates: int = 0
    waited_seconds: float = 0.0
    learner: LearnerReport | None = None
    workers: dict[Member, WorkerReport] = field(default_factory=dict)
    statistics: dict[str, Statistic] = field(default_factory=dict)


class Crew:
    def __init__(
        self,
        config: Config,
        casting: Casting,
        supervisor: Supervisor,
        ledger: Ledger,
        access: Access,
        tally: Tally,
    ) -> None:
        self.tally = tally
        self.workers_wanted = config.worker.workers or 0
        self.endpoint: str | None = None
        self.version, self.policy = 0, b""
        """The newest that the hub has had."""
        self.best: tuple[int, bytes] | None = None
        self.workers: list[Member] = []
        self._config, self._casting, self._supervisor = config, casting, supervisor
        self._ledger, self._access = ledger, access
        self._pause_seconds = 0.0
        self.hub = self._new_hub(again=False)
        self.shards = [casting.shard(index) for index in range(config.replay.shards)]

    def start(self, task: LearnerTask, first_worker: Any = None) -> None:
        self.task = task
        """What a new learner starts from."""
        self._random_start = task.policy is None and not task.updates
        self.learner = self._new_learner(again=False)
        if first_worker is not None:
            self.workers.append(self._begin(self._casting.worker(0, first_worker)))
        self._scale(0)

    def members(self) -> list[Member]:
        return [self.hub, self.learner, *self.shards, *self.workers]

    def poll(self, episodes: int) -> list[tuple[int, Episode]]:
        """Returns the episodes that have finished, each with its worker, on this process's clock."""
        self._scale(episodes)
        questions: dict[Member, tuple[Any, ...]] = dict.fromkeys(self.shards, ())
        questions |= {self.hub: (self.version,), self.learner: (self._versions_left(),)}
        questions |= {worker: (self._command(worker, episodes),) for worker in self.workers}
        reports, lost = self._supervisor.poll(questions)
        finished = []
        for member, report in reports.items():
            if member.role == "worker":
                finished += self._count_worker(member, report)
            elif member.role == "learner":
                self._count_learner(report)
            elif member.role == "hub":
                self._count_hub(*report)
        for member in lost:
            self._replace(member, episodes)
        return finished

    def publish_best(self, version: int, policy: bytes) -> None:
        self.best = version, policy
        self.hub.handle.publish_best.remote(version, policy)

    def stop_training(self, timeout_seconds: float) -> None:
        """Sends the workers home, and takes the learner's last policy if it can be had in time."""
        for worker in self.workers:
            self._supervisor.retire(worker)
        self.workers, self.workers_wanted = [], 0
        deadline = time.monotonic() + timeout_seconds
        with suppress(RayError):
            report = None
            while report is None and (left := deadline - time.monotonic()) > 0:
                report = ray.get(self.learner.handle.stop.remote(), timeout=left)
                time.sleep(0 if report else 0.1)
            if report is not None:
                self.tally.learner, self.tally.updates = report, report.updates
                newest = ray.get(
                    self.hub.handle.newer_than.remote(report.version - 1, 2), timeout=timeout_seconds
                )
                self.version, self.policy = newest or (self.version, self.policy)

    def close(self) -> None:
        for worker in self.workers:
            self._supervisor.retire(worker)
        self._supervisor.retire(self.hub)
        for member in (*self.shards, *([self.learner] if hasattr(self, "learner") else [])):
            ray.kill(member.handle)
        self._supervisor.close()

    def _new_hub(self, *, again: bool) -> Member:
        wanted, port = self._config.serve.address, self._ledger.identity.port
        address = Address.parse(wanted)
        addresses = [str(replace(address, port=port)), wanted] if port and not address.port else [wanted]
        hub = self._casting.hub(self._ledger.identity.run_id, self._access, addresses, again=again)
        if self.best is not None:
            hub.handle.publish_best.remote(*self.best)
        return hub

    def _new_learner(self, *, again: bool) -> Member:
        try:
            self._versions = self._ledger.reserve_versions()
        except OSError as error:
            raise RunError(
                f"Cannot record the versions of a new learner: {error}. Check the run's folder and storage, "
                "then resume."
            ) from None
        task = replace(self.task, versions=self._versions, updates=self.tally.updates)
        if task.state is None and self.policy:
            task = replace(task, policy=self.policy)
        self.tally.learner = None
        return self._casting.learner(task, self.shards, self.hub, again=again)

    def _versions_left(self) -> int:
        if self._versions[-1] - self.version < VERSIONS_PER_BLOCK // 2:
            # If storage is failing there is time to try again, and no version is used until it is reserved.
            with suppress(OSError):
                self._versions = self._ledger.reserve_versions()
        return self._versions[-1]

    def _scale(self, episodes: int) -> None:
        wanted = self.workers_wanted
        no_room_yet = self._casting.learner_first and self.learner.process is None and not self.workers
        if len(self.workers) == wanted or no_room_yet:
            return
        self._pause_seconds = pause_seconds(wanted)
        while len(self.workers) > wanted:
            self.tally.workers.pop(self.workers[-1], None)
            self._supervisor.retire(self.workers.pop())
        for worker in self.workers:
            worker.period_seconds = self._pause_seconds
            worker.handle.use_hub.remote(HubReader(self.hub.handle, self._pause_seconds))
        while len(self.workers) < wanted:
            self.workers.append(self._begin(self._casting.worker(len(self.workers)), episodes))

    def _begin(self, worker: Member, episodes: int = 0) -> Member:
        task = self._casting.worker_task(
            worker.index, random_start=self._random_start and not self.tally.updates
        )
        hub = HubReader(self.hub.handle, self._pause_seconds)
        worker.period_seconds = self._pause_seconds
        worker.handle.begin.remote(task, self._writer(worker), hub, self._command(worker, episodes))
        return worker

    def _writer(self, worker: Member) -> ReplayWriter:
        return ReplayWriter([shard.handle for shard in self.shards], worker.index)

    def _command(self, worker: Member, episodes: int) -> WorkerCommand:
        tally, limit, allowance = self.tally, self._config.stop.max_transitions, math.inf
        if limit is not None:
            own = tally.workers[worker].transitions if worker in tally.workers else 0
            allowance = own + math.ceil((limit - tally.transitions) / max(self.workers_wanted, 1))
        return WorkerCommand(tally.transitions, episodes, allowance, self._pause_seconds)

    def _count_worker(self, worker: Member, report: WorkerReport) -> list[tuple[int, Episode]]:
        tally, last = self.tally, self.tally.workers.get(worker)
        tally.transitions += report.transitions - (last.transitions if last else 0)
        tally.dropped += report.dropped - (last.dropped if last else 0)
        tally.waited_seconds += report.waited_seconds - (last.waited_seconds if last else 0)
        merge_statistics(tally.statistics, report.statistics)
        tally.workers[worker], worker.players = report, report.players
        offset = worker.asked_at - report.clock
        return [
            (worker.index, replace(each, finished_at=each.finished_at + offset)) for each in report.episodes
        ]

    def _count_learner(self, report: LearnerReport) -> None:
        if self.tally.learner is None and self._casting.has_gpu:
            if report.device == "cuda":
                log.info("The learner is on a GPU.")
            else:
                log.warning(
                    "Ray gave the learner a GPU, but its torch cannot use one, so it learns on the CPU. "
                    "Install a CUDA build of torch, or start afresh with --device cpu for smaller networks."
                )
        self.tally.learner, self.tally.updates = report, report.updates

    def _count_hub(self, endpoint: str | None, newest: tuple[int, bytes] | None) -> None:
        self.version, self.policy = newest or (self.version, self.policy)
        if endpoint not in (None, self.endpoint):
            assert endpoint is not None
            self.endpoint = endpoint
            log.info("Weights are served at %s", endpoint)
            with suppress(OSError):
                self._ledger.record(port=Address.parse(endpoint).port)

    def _replace(self, member: Member, episodes: int) -> None:
        if member.role == "worker":
            self.tally.workers.pop(member, None)
            self.workers[member.index] = self._begin(self._casting.worker(member.index), episodes)
        elif member.role == "learner":
            self.learner = self._new_learner(again=True)
        elif member.role == "shard":
            self.shards[member.index] = self._casting.shard(member.index)
            self.learner.handle.use_replay.remote(self._casting.reader(self.shards))
            for worker in self.workers:
                worker.handle.use_replay.remote(self._writer(worker))
        else:
            # The new hub starts empty, since clients may have seen a later version than the one kept here.
            self.hub = self._new_hub(again=True)
            self.learner.handle.use_hub.remote(HubWriter(self.hub.handle))
            for worker in self.workers:
                worker.handle.use_hub.remote(HubReader(self.hub.handle, self._pause_seconds))
