"""The hub, shards, learner and workers of a run."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from actors.envs.curricula import Lessons
from actors.worker import WorkerCommand
from learner.messages import LearnerReport
from learner.ray_actor import LearnerRequest
from protos import policy_format
from protos.errors import RunError
from protos.loop import StatusRequest
from volley.planning import RunPlan
from volley.roles import scaling
from volley.roles.clock import awake_seconds
from volley.roles.counters import Counters, FinishedEpisode
from volley.roles.factory import HubHandle, LearnerHandle, RoleFactory, WorkerHandle
from volley.roles.poller import Poll, Poller, RoleHandle
from volley.rpc.addresses import Address
from volley.store.records import Process
from volley.store.run_store import VERSIONS_PER_BLOCK, RunStore
from volley.weights.ray_actor import HubReader, HubReport, HubRequest, HubWriter, PublishedPolicy

log = logging.getLogger("volley")


class RoleGroup:
    """Polls the training roles, restarts those that fail, and connects each replacement to the others.

    The hub and the shards start at once. The learner and the workers wait for `start`, so that replay can be
    restored first.
    """

    learner: LearnerHandle

    def __init__(
        self, plan: RunPlan, factory: RoleFactory, poller: Poller, store: RunStore, counters: Counters
    ) -> None:
        self.workers_wanted = plan.config.worker.workers or 0
        """0 once training has stopped."""
        self.endpoint: str | None = None
        self.policy: PublishedPolicy | None = None
        """The newest that the hub has had."""
        self.learner_start = plan.learner_start
        """What a new learner would start from."""
        self.lessons: Lessons = {}
        """Those that workers start in, and are told to play in."""
        self.workers: list[WorkerHandle] = []
        self._plan, self._factory, self._poller = plan, factory, poller
        self._store, self._counters = store, counters
        self._best: PublishedPolicy | None = None
        self._pause_seconds = 0.0
        self._told: set[str] = set()
        self.hub = self._start_hub(replacement=False)
        self.shards = [factory.shard(index) for index in range(plan.config.replay.shards)]

    @property
    def version(self) -> int:
        return self.policy.version if self.policy else 0

    def start(self, editor_worker: Any = None) -> None:
        self.learner = self._start_learner(replacement=False)
        if editor_worker is not None:
            self.workers.append(self._start_worker(0, 0, editor_worker))
        self._adjust_workers(0)

    def processes(self) -> list[Process]:
        roles: list[RoleHandle[Any, Any]] = [self.hub, self.learner, *self.shards, *self.workers]
        return [process for role in roles for process in role.state.processes()]

    def poll(self, episodes: int, progress: float | None) -> list[FinishedEpisode]:
        """Does one round of polling. Takes how far the run is, and returns the new episodes."""
        self._adjust_workers(episodes)
        learner_request = LearnerRequest(
            last_version=self._last_reserved_version(),
            progress=progress,
            longest_episode=self._counters.longest_episode,
        )
        self._poller.poll(
            [
                *(Poll(shard, StatusRequest()) for shard in self.shards),
                Poll(self.hub, HubRequest(known_version=self.version)),
                Poll(self.learner, learner_request),
                *(Poll(worker, self._command(index, episodes)) for index, worker in enumerate(self.workers)),
            ]
        )
        if self.hub.report is not None:
            self._take_hub_report(self.hub.report)
        if self.learner.report is not None:
            self._take_learner_report(self.learner.report)
        finished = []
        for index, worker in enumerate(self.workers):
            if worker.report is not None:
                worker.state.players = worker.report.players
                finished += self._counters.add_worker_report(index, worker.report, worker.state.asked_at)
        if (self._counters.chosen_hold or 1) > 1 and self._plan.config.exploration.longest_hold is None:
            self._tell_once(
                "The first rewards did not show the way, so noise is held over steps, to search widely."
            )
        self._replace_lost(episodes)
        return finished

    def scale_to(self, workers: int) -> None:
        """Takes effect at the next poll. It does nothing once training has stopped."""
        if self.workers_wanted:
            log.info("Scaling to %d worker%s.", workers, "s" * (workers > 1))
            self.workers_wanted = workers

    def keep_learner_state(self, state: bytes) -> None:
        """A learner that replaces the current one will start from this."""
        # A replacement goes back to this state, so only now have the learner's updates gained anything.
        self.learner.state.made_progress = True
        self.learner_start = replace(self.learner_start, state=state)

    def publish_best(self, policy: PublishedPolicy) -> None:
        self._best = policy
        self.hub.actor.publish_best.remote(policy.version, policy.data)

    def publish_last(self, policy: PublishedPolicy) -> PublishedPolicy:
        """Publishes an earlier policy again, under a version above any that the learner can still use."""
        version = self._reserve_versions("the version of the last policy")[0]
        data = policy_format.encode(replace(policy_format.decode(policy.data), version=version))
        self.policy = PublishedPolicy(version, data)
        self.hub.actor.publish.remote(version, data)
        return self.policy

    def stop_training(self, timeout_seconds: float) -> None:
        """Stops the workers and the learner, and takes the learner's last policy if it arrives in time."""
        self._stop_workers()
        deadline = awake_seconds() + timeout_seconds
        with suppress(RayError):
            report: LearnerReport | None = None
            while report is None and (left := deadline - awake_seconds()) > 0:
                report = ray.get(self.learner.actor.stop.remote(), timeout=left)
                time.sleep(0 if report else 0.1)
            if report is not None:
                self._counters.add_learner_report(report)
                if report.version > self.version:
                    newest = self.hub.actor.newer_than.remote(report.version - 1, 2)
                    self.policy = ray.get(newest, timeout=timeout_seconds) or self.policy

    def close(self) -> None:
        self._stop_workers()
        self._poller.stop(self.hub)
        for shard in self.shards:
            ray.kill(shard.actor)
        if hasattr(self, "learner"):
            ray.kill(self.learner.actor)
        self._poller.close()

    def _start_hub(self, *, replacement: bool) -> HubHandle:
        """Where any port will do, it first tries the one that the run had before."""
        wanted, port = self._plan.config.serve.address, self._store.metadata.port
        address = Address.parse(wanted)
        addresses = [str(replace(address, port=port)), wanted] if port and not address.port else [wanted]
        return self._factory.hub(addresses, replacement=replacement)

    def _reserve_versions(self, purpose: str) -> range:
        try:
            return self._store.reserve_versions()
        except OSError as error:
            raise RunError(
                f"Cannot record {purpose}: {error}. Check the run's folder and storage, then resume."
            ) from None

    def _start_learner(self, *, replacement: bool) -> LearnerHandle:
        self._versions = self._reserve_versions("the versions of a new learner")
        start = self.learner_start
        if start.state is None and self.policy is not None:
            start = replace(start, policy=self.policy.data)
        self._counters.learner = None
        return self._factory.learner(
            start, self._versions, self._counters.updates, self.shards, self.hub, replacement=replacement
        )

    def _start_worker(self, index: int, episodes: int, actor: Any = None) -> WorkerHandle:
        worker = self._factory.worker(index, self.lessons, actor)
        worker.state.period_seconds = self._pause_seconds
        untrained = self.learner_start.policy is None and not self._counters.updates
        worker.actor.begin.remote(
            self._factory.worker_task(index, self._counters.chosen_hold, random_start=untrained),
            self._factory.replay_writer(self.shards, index),
            self._hub_reader(),
            self._command(index, episodes),
        )
        return worker

    def _stop_workers(self) -> None:
        for worker in self.workers:
            self._poller.stop(worker)
        self.workers, self.workers_wanted = [], 0

    def _adjust_workers(self, episodes: int) -> None:
        """Starts or stops workers until there are as many as are wanted."""
        wanted, learner_unplaced = self.workers_wanted, self.learner.state.process is None
        if len(self.workers) == wanted or (
            self._factory.learner_first and learner_unplaced and not self.workers
        ):
            return
        self._pause_seconds = scaling.pause_seconds(wanted)
        while len(self.workers) > wanted:
            self._counters.forget_worker(len(self.workers) - 1)
            self._poller.supervisor.forget(self.workers[-1].state)
            self._poller.stop(self.workers.pop())
        for worker in self.workers:
            worker.state.period_seconds = self._pause_seconds
            worker.actor.use_hub.remote(self._hub_reader())
        while len(self.workers) < wanted:
            self.workers.append(self._start_worker(len(self.workers), episodes))

    def _hub_reader(self) -> HubReader:
        return HubReader(self.hub.actor, self._pause_seconds)

    def _command(self, index: int, episodes: int) -> WorkerCommand:
        limit = self._plan.config.stop.max_transitions
        return WorkerCommand(
            transitions=self._counters.transitions,
            episodes=episodes,
            allowance=scaling.allowance(self._counters, index, self.workers_wanted, limit),
            pause_seconds=self._pause_seconds,
            lessons=self.lessons,
        )

    def _last_reserved_version(self) -> int:
        """Reserves the next block of versions once half of the current one is used."""
        if self._versions[-1] - self.version < VERSIONS_PER_BLOCK // 2:
            # If storage is failing there is time to try again, and no version is used until it is reserved.
            with suppress(OSError):
                self._versions = self._store.reserve_versions()
        return self._versions[-1]

    def _take_hub_report(self, report: HubReport) -> None:
        self.policy = report.newest or self.policy
        if report.endpoint is not None and report.endpoint != self.endpoint:
            self.endpoint = report.endpoint
            log.info("Weights are served at %s", report.endpoint)
            with suppress(OSError):
                self._store.save_port(Address.parse(report.endpoint).port)

    def _take_learner_report(self, report: LearnerReport) -> None:
        if self._counters.learner is None and self._plan.learner_gpus:
            if report.device == "cuda":
                log.info("The learner is on a GPU.")
            else:
                log.warning(
                    "Ray gave the learner a GPU, but its torch cannot use one, so it learns on the CPU. "
                    "Install a CUDA build of torch, or start afresh with --device cpu for smaller networks."
                )
        for note in report.notes:
            self._tell_once(note)
        self._counters.add_learner_report(report)

    def _tell_once(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            log.info("%s", note)

    def _replace_lost(self, episodes: int) -> None:
        """Shards and the hub come first, so that a new learner or worker gets clients that work."""
        for index, shard in enumerate(self.shards):
            if shard.lost:
                self._replace_shard(index)
        if self.hub.lost:
            self._replace_hub()
        if self.learner.lost:
            self.learner = self._start_learner(replacement=True)
        for index, worker in enumerate(self.workers):
            if worker.lost:
                self._counters.forget_worker(index)
                self.workers[index] = self._start_worker(index, episodes)

    def _replace_shard(self, index: int) -> None:
        self.shards[index] = self._factory.shard(index)
        self.learner.actor.use_replay.remote(self._factory.replay_reader(self.shards))
        for worker_index, worker in enumerate(self.workers):
            worker.actor.use_replay.remote(self._factory.replay_writer(self.shards, worker_index))

    def _replace_hub(self) -> None:
        # The new hub gets no newest policy, since clients may have seen a later one than is kept here.
        self.hub = self._start_hub(replacement=True)
        if self._best is not None:
            self.publish_best(self._best)
        self.learner.actor.use_hub.remote(HubWriter(self.hub.actor))
        for worker in self.workers:
            worker.actor.use_hub.remote(self._hub_reader())
