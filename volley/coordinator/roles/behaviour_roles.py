"""The shards and the learner of one behaviour."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from actors.collector import CollectorCommand
from actors.ray_actors import BehaviourLinks
from learner.messages import LearnerReport
from learner.ray_actor import LearnerRequest
from volley.coordinator.roles import scaling
from volley.coordinator.roles.behaviour_factory import BehaviourRoleFactory, LearnerHandle
from volley.coordinator.roles.clock import awake_seconds
from volley.coordinator.roles.counters import Counters
from volley.coordinator.roles.poller import Poll
from volley.coordinator.roles.shared_factory import HubHandle, WorkerHandle
from volley.planning.plans import BehaviourPlan
from volley.store.catalogue import Catalogue, why_unscored
from volley.store.records import Process
from volley.store.run_store import VERSIONS_PER_BLOCK, RunStore
from volley.weights.ray_actor import HubReader, HubWriter, PublishedPolicy
from volley.weights.scores import read_scale
from volley_core.errors import RunError
from volley_core.loop import StatusRequest
from volley_core.policy import policy_format
from volley_core.policy.policy import Policy

log = logging.getLogger("volley")


class BehaviourRoles:
    """Holds a behaviour's shards, learner and newest policy, and restarts roles. `SharedRoles` polls them.

    The shards start at once. The learner waits for `start`, so that replay can be restored first.
    """

    learner: LearnerHandle

    def __init__(
        self,
        plan: BehaviourPlan,
        factory: BehaviourRoleFactory,
        hub: HubHandle,
        store: RunStore,
        counters: Counters,
    ) -> None:
        self.name, self.counters = plan.spec.name, counters
        self.policy: PublishedPolicy | None = None
        """The newest that the hub has had."""
        self.learner_start = plan.learner_start
        """What a new learner would start from."""
        self.episodes = 0
        self.learns = True
        """These two are passed on to the learner and the workers with the next poll."""
        self._plan, self._factory, self._hub, self._store = plan, factory, hub, store
        self._best: PublishedPolicy | None = None
        self._last: PublishedPolicy | None = None
        self._catalogue: Catalogue | None = None
        """The one that the hub has."""
        self._told: set[str] = set()
        self._told_of_glitch = False
        start, config = plan.learner_start, plan.config
        has_new_critics = start.new_rewards or (start.state is None and start.policy is not None)
        self._strays_until_updates = 0
        if has_new_critics and config.exploration.noise == "policy":
            self._strays_until_updates = counters.updates + config.learner.init_critic_updates
        self.shards = [factory.shard(index) for index in range(plan.config.replay.shards)]

    @property
    def version(self) -> int:
        return self.policy.version if self.policy else 0

    def start(self) -> None:
        self.learner = self._start_learner(replacement=False)

    def processes(self) -> list[Process]:
        states = (self.learner.state, *(shard.state for shard in self.shards))
        return [process for state in states for process in state.processes()]

    def polls(self) -> list[Poll[Any, Any]]:
        return [*(Poll(shard, StatusRequest()) for shard in self.shards), self.learner_poll()]

    def learner_poll(self) -> Poll[LearnerRequest, LearnerReport]:
        request = LearnerRequest(
            last_version=self._last_reserved_version(),
            longest_episode=self.counters.longest_episode,
            samples=self.learner_start.samples,
            paused=not self.learns,
        )
        return Poll(self.learner, request)

    def take_reports(self) -> None:
        """After a round of polling."""
        if self._hub.report is not None:
            self.policy = self._hub.report.newest.get(self.name, self.policy)
            for version in self._hub.report.wanted.get(self.name, ()):
                self._hub.actor.supply.remote(
                    self.name, version, self._store.policy_writer.read_kept(version)
                )
        if self._store.policy_writer.catalogue is not self._catalogue:
            self.publish_catalogue()
        if self.learner.report is not None:
            self._take_learner_report(self.learner.report)
        for shard in self.shards:
            if shard.report is not None and shard.report.glitch and not self._told_of_glitch:
                self._told_of_glitch = True
                log.warning("%s: %s", self.name, shard.report.glitch)

    def links(self, worker: int, pause_seconds: float) -> BehaviourLinks:
        untrained = self.learner_start.policy is None and not self.counters.updates
        task = self._factory.collector_task(worker, self.counters.chosen_hold, random_start=untrained)
        return BehaviourLinks(
            replace(task, strays_until_updates=self._strays_until_updates),
            self._factory.replay_writer(self.shards, worker),
            self.hub_reader(pause_seconds),
        )

    def hub_reader(self, pause_seconds: float) -> HubReader:
        return HubReader(self._hub.actor, self.name, pause_seconds)

    def command(self, worker: int, workers: int) -> CollectorCommand:
        allowance = scaling.allowance(
            [self.counters], worker, workers, self._plan.config.stop.max_transitions
        )
        return CollectorCommand(self.counters.transitions, self.episodes, allowance, self.learns)

    def keep_learner_state(self, state: bytes) -> None:
        """A learner that replaces the current one will start from this."""
        # A replacement goes back to this state, so only now have the learner's updates gained anything.
        self.learner.state.made_progress = self.counters.updates > self._updates_before_learner
        self.learner_start = replace(self.learner_start, state=state, new_rewards=False)

    def use_sampling(self, samples: bool) -> None:
        """The learner's policies are to sample their choices, or to take the best ones."""
        self.learner_start = replace(self.learner_start, samples=samples)
        if samples:
            self._tell_once("The policy samples its choices for as long as that beats taking the best ones.")

    def publish_best(self, policy: PublishedPolicy) -> None:
        self._best = policy
        self._hub.actor.publish_best.remote(self.name, policy.version, policy.data)

    def publish_catalogue(self, evaluated: PublishedPolicy | None = None) -> None:
        """A policy that was just evaluated goes along, since nobody polls the hub while the run is ending."""
        self._catalogue = self._store.policy_writer.catalogue
        catalogue = replace(self._catalogue, why_unscored=why_unscored(self._plan.config))
        scale = read_scale(self._store.folder, self._store.metadata, self._plan.config)
        self._hub.actor.publish_catalogue.remote(self.name, catalogue, scale, evaluated)

    def publish_last(self, policy: PublishedPolicy, sample: bool | None = None) -> PublishedPolicy:
        """Publishes an earlier policy again, under a version above any that the learner can still use."""
        version = self._reserve_versions("the version of the last policy")[0]
        data = policy_format.encode(replace(Policy.decode(policy.data).sampling(sample), version=version))
        self.policy = self._last = PublishedPolicy(version, data)
        self._hub.actor.publish.remote(self.name, version, data)
        return self.policy

    def stop_learner(self, timeout_seconds: float) -> None:
        """Takes its last policy, if that arrives in time."""
        deadline = awake_seconds() + timeout_seconds
        with suppress(RayError):
            while (left := deadline - awake_seconds()) > 0:
                report: LearnerReport | None = ray.get(self.learner.actor.stop.remote(), timeout=left)
                if report is None:
                    time.sleep(0.1)
                    continue
                self.counters.add_learner_report(report)
                if report.version > self.version:
                    newest = self._hub.actor.newer_than.remote(self.name, report.version - 1, 2)
                    self.policy = ray.get(newest, timeout=timeout_seconds) or self.policy
                return

    def close(self) -> None:
        for shard in self.shards:
            ray.kill(shard.actor)
        if hasattr(self, "learner"):
            ray.kill(self.learner.actor)

    def replace_lost_shards(self, workers: Sequence[WorkerHandle]) -> None:
        """A new shard serves nobody until the `Checkpointer` has refilled it."""
        for index, shard in enumerate(self.shards):
            if not shard.lost:
                continue
            self.shards[index] = self._factory.shard(index, replacement=True)
            self.learner.actor.use_replay.remote(self._factory.replay_reader(self.shards))
            for number, worker in enumerate(workers):
                worker.actor.use_replay.remote(self.name, self._factory.replay_writer(self.shards, number))

    def replace_lost_learner(self) -> None:
        if self.learner.lost:
            self.learner = self._start_learner(replacement=True)
            if self._last is not None:
                # Other behaviours train on, and the new learner's policy must not displace the confirmed one.
                self.publish_last(self._last)

    def use_hub(self, hub: HubHandle) -> None:
        """The learner sends it the newest policy, since clients may have seen a later one than ours."""
        self._hub = hub
        self.publish_catalogue()
        if self._best is not None:
            self.publish_best(self._best)
        if self._last is not None:
            hub.actor.publish.remote(self.name, self._last.version, self._last.data)
        self.learner.actor.use_hub.remote(HubWriter(hub.actor, self.name))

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
            start = replace(start, policy=self.policy.data, from_scratch=start.policy is None)
        self.counters.learner, self._updates_before_learner = None, self.counters.updates
        return self._factory.learner(
            start, self._versions, self.counters.updates, self.shards, self._hub, replacement=replacement
        )

    def _last_reserved_version(self) -> int:
        """Reserves the next block of versions once half of the current one is used."""
        if self._versions[-1] - self.version < VERSIONS_PER_BLOCK // 2:
            # If storage is failing there is time to try again, and no version is used until it is reserved.
            with suppress(OSError):
                self._versions = self._store.reserve_versions()
        return self._versions[-1]

    def _take_learner_report(self, report: LearnerReport) -> None:
        if self.counters.learner is None and self._plan.learner_gpus:
            if report.device == "cuda":
                log.info("The learner is on a GPU.")
            else:
                log.warning(
                    "Ray gave the learner a GPU, but its torch cannot use one, so it learns on the CPU. "
                    "Install a CUDA build of torch, or start afresh with --device cpu for smaller networks."
                )
        for note in report.notes:
            self._tell_once(note)
        self.counters.add_learner_report(report)

    def _tell_once(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            log.info("%s", note if self._store.metadata.behaviour is None else f"{self.name}: {note}")
