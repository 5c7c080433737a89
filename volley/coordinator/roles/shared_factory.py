"""Starts the Ray actors that all behaviours share: the hub and the workers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from actors.envs.curricula import Lessons
from actors.envs.interface import Launch
from actors.lockstep import LockstepWorkerActor
from actors.ray_actors import WorkerActor
from actors.worker import WorkerCommand, WorkerReport
from volley.cluster.cluster import Cluster
from volley.coordinator.roles.env_factory import EnvFactory
from volley.coordinator.roles.poller import RoleHandle
from volley.coordinator.roles.seeds import Seeds
from volley.coordinator.roles.supervisor import RoleState
from volley.planning.plans import RunPlan
from volley.rpc.access import Access
from volley.store.layout import RunFolder
from volley.weights.ray_actor import HubActor, HubReport, HubRequest

PORT_WAIT_SECONDS = 30.0

HubHandle = RoleHandle[HubRequest, HubReport]
WorkerHandle = RoleHandle[WorkerCommand, WorkerReport]


class SharedRoleFactory:
    """Turns a plan into running roles. No method waits for the process that it starts."""

    def __init__(
        self, plan: RunPlan, cluster: Cluster, access: Access, folder: RunFolder, run_id: str, seeds: Seeds
    ) -> None:
        self._plan, self._access = plan, access
        self.cluster, self.folder, self.run_id, self.seeds = cluster, folder, run_id, seeds
        scenes = plan.source.env.scenes * plan.config.worker.copies
        self.repeatable = plan.config.run.repeatable
        env_factory = EnvFactory.of(plan.source.with_scenes(scenes), cluster)
        self.env_factory = replace(env_factory, seeds_globals=self.repeatable)
        self.learner_first = not cluster.embedded
        """Workers wait until the learners have nodes, or they might take every CPU beside a GPU."""
        is_unity = plan.source.kind in ("build", "editor")
        self.patience_seconds = plan.config.unity.step_timeout_seconds if is_unity else 0.0

    def hub(self, addresses: Sequence[str], behaviours: Sequence[str], *, replacement: bool) -> HubHandle:
        """The hub serves at the first of the addresses that is free."""
        arguments = (self.run_id, self._access, behaviours, self._plan.owner)
        actor = self.cluster.start_actor(HubActor, self.cluster.at_home(), *arguments)
        hub = HubHandle(actor, RoleState("hub", period_seconds=0.5), lambda report: report.newest)
        actor.start.remote(addresses, PORT_WAIT_SECONDS if replacement else 0.0)
        return hub

    def worker(self, index: int, lessons: Lessons, actor: Any = None) -> WorkerHandle:
        """`actor` is the Ray actor of a worker that has already been started, to describe the editor."""
        if actor is None:
            cluster, seed = self.cluster, self.seeds.draw("worker", index)
            launch = Launch(seed, log_file=self.log_file(f"worker-{index}"), lessons=lessons)
            placement = cluster.at_home() if self._plan.source.kind == "editor" else cluster.for_worker(index)
            role = LockstepWorkerActor if self.repeatable else WorkerActor
            actor = cluster.start_actor(role, placement, replace(self.env_factory, launch=launch))
        state = RoleState("worker", index, patience_seconds=self.patience_seconds)
        return WorkerHandle(
            actor, state, lambda report: any(each.episodes for each in report.behaviours.values())
        )

    def log_file(self, name: str) -> Path:
        return self.folder.logs.resolve() / f"{name}.log"
