"""Starts each role's Ray actor, with its task, its seed and its clients for the other roles."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from actors.envs.curricula import Lessons
from actors.envs.interface import Launch
from actors.ray_actors import EvaluatorActor, EvaluatorReport, WorkerActor
from actors.worker import WorkerCommand, WorkerReport, WorkerTask
from learner.messages import LearnerReport, cache_folder
from learner.ray_actor import LearnerActor, LearnerRequest
from protos.loop import StatusRequest
from replay_server.clients import ReplayReader, ReplayWriter
from replay_server.ray_actor import ShardActor, ShardReport
from volley.cluster.cluster import Cluster
from volley.planning import LearnerStart, RunPlan, learner_task
from volley.roles.encoder_locator import EncoderLocator
from volley.roles.env_factory import EnvFactory, serialise
from volley.roles.poller import RoleHandle
from volley.roles.scaling import default_chunk_rows
from volley.roles.seeds import Seeds
from volley.roles.supervisor import RoleState
from volley.roles.video_recorder import VideoRecorder
from volley.rpc.access import Access
from volley.store.folder import RunFolder
from volley.store.metadata import RunMetadata
from volley.weights.ray_actor import HubActor, HubReport, HubRequest, HubWriter

PORT_WAIT_SECONDS = 30.0

HubHandle = RoleHandle[HubRequest, HubReport]
ShardHandle = RoleHandle[StatusRequest, ShardReport]
LearnerHandle = RoleHandle[LearnerRequest, LearnerReport]
WorkerHandle = RoleHandle[WorkerCommand, WorkerReport]
EvaluatorHandle = RoleHandle[StatusRequest, EvaluatorReport]


class RoleFactory:
    """Turns a plan into running roles. No method waits for the process that it starts."""

    def __init__(
        self, plan: RunPlan, cluster: Cluster, access: Access, folder: RunFolder, metadata: RunMetadata
    ) -> None:
        self._plan, self._config, self._cluster = plan, plan.config, cluster
        self._access, self._folder, self._run_id = access, folder, metadata.run_id
        self._seeds = Seeds(plan.config.run.seed or 0, metadata.reserved_version)
        self._env_factory = EnvFactory.of(plan.source, cluster)
        encoder = plan.config.learner.encoder
        self._encoder_locator = None if encoder is None else EncoderLocator.of(encoder, cluster)
        self.learner_first = not cluster.embedded
        """Workers wait until the learner has a node, or they might take every CPU beside its GPU."""
        is_unity = plan.source.kind in ("build", "editor")
        self._patience_seconds = plan.config.unity.step_timeout_seconds if is_unity else 0.0

    def hub(self, addresses: Sequence[str], *, replacement: bool) -> HubHandle:
        """The hub serves at the first of the addresses that is free."""
        actor = self._cluster.start_actor(HubActor, self._cluster.at_home(), self._run_id, self._access)
        hub = HubHandle(actor, RoleState("hub", period_seconds=0.5), lambda report: report.newest)
        actor.start.remote(addresses, PORT_WAIT_SECONDS if replacement else 0.0)
        return hub

    def shard(self, index: int) -> ShardHandle:
        placement = self._cluster.anywhere(memory_bytes=self._plan.shard_bytes)
        arguments = (self._config.replay, self._plan.layout, self._seeds.draw("shard", index))
        actor = self._cluster.start_actor(ShardActor, placement, *arguments)
        replay = self._config.replay
        share = min(replay.warmup // replay.shards, replay.shard_capacity)
        state = RoleState("shard", index, period_seconds=1.0)
        return ShardHandle(actor, state, lambda report: report.size >= max(share, 1))

    def learner(
        self,
        start: LearnerStart,
        versions: range,
        updates: int,
        shards: Sequence[ShardHandle],
        hub: HubHandle,
        *,
        replacement: bool,
    ) -> LearnerHandle:
        plan = self._plan
        task = replace(
            learner_task(plan.config, plan.spec, start),
            seed=self._seeds.draw("learner"),
            run_id=self._run_id,
            versions=versions,
            updates=updates,
            demonstrations=plan.demonstrations,
            locate_encoder=self._encoder_locator,
            # Embedded Ray's processes have a scratch HOME.
            cache_folder=cache_folder() if self._cluster.embedded else None,
        )
        placement = self._cluster.for_learner(plan.learner_gpus, replacement=replacement)
        clients = (self.replay_reader(shards), HubWriter(hub.actor))
        actor = self._cluster.start_actor(LearnerActor, placement, task, *clients)
        state = RoleState("learner", period_seconds=0.2)
        # With checkpoints, its progress is a state that was kept: see `RoleGroup.keep_learner_state`.
        by_updates = plan.config.checkpoint.interval_seconds is None
        return LearnerHandle(actor, state, lambda report: by_updates and report.updates > updates)

    def replay_reader(self, shards: Sequence[ShardHandle]) -> ReplayReader:
        actors = [shard.actor for shard in shards]
        return ReplayReader(actors, self._config.replay, self._plan.fetch_rows, self._seeds.draw("sampler"))

    def replay_writer(self, shards: Sequence[ShardHandle], worker_index: int) -> ReplayWriter:
        return ReplayWriter([shard.actor for shard in shards], worker_index)

    def worker(self, index: int, lessons: Lessons, actor: Any = None) -> WorkerHandle:
        """`actor` is the Ray actor of a worker that has already been started, to describe the editor."""
        if actor is None:
            cluster, seed = self._cluster, self._seeds.draw("worker", index)
            launch = Launch(seed, log_file=self._log_file(f"worker-{index}"), lessons=lessons)
            if self._plan.source.kind == "editor":
                placement = cluster.at_home()
            else:
                placement = cluster.anywhere(cpus=self._config.cluster.cpus_per_worker)
            actor = cluster.start_actor(WorkerActor, placement, replace(self._env_factory, launch=launch))
        state = RoleState("worker", index, patience_seconds=self._patience_seconds)
        return WorkerHandle(actor, state, lambda report: report.episodes)

    def worker_task(self, index: int, chosen_hold: int | None, *, random_start: bool) -> WorkerTask:
        config = self._config
        hold = config.exploration.longest_hold or chosen_hold
        chunk_rows = default_chunk_rows(self._plan.fetch_rows, config.replay.min_samples_per_insert)
        return WorkerTask(
            exploration=config.exploration.model_copy(update={"longest_hold": hold}),
            layout=self._plan.layout,
            n_step=config.learner.n_step,
            gamma=config.learner.workers_gamma,
            group_gamma=config.learner.terminating_gamma,
            chunk_rows=config.worker.chunk_rows or chunk_rows,
            chunk_seconds=config.worker.chunk_seconds,
            seed=self._seeds.draw("noise", index),
            random_start=random_start,
        )

    def evaluator(self, lessons: Lessons, *, low_priority: bool) -> EvaluatorHandle:
        settings, plan, cluster = self._config.evaluation, self._plan, self._cluster
        seed = self._seeds.draw("evaluator")
        log_file = self._log_file("evaluator-0")
        launch = Launch(seed, settings.watch, settings.video is not None, log_file, lessons)
        source = plan.source.for_episodes(1 if settings.watch else settings.episodes, hurry=True)
        env_factory = replace(
            self._env_factory, source=serialise(source), launch=launch, low_priority=low_priority
        )
        recorder = None
        if settings.video is not None:
            recorder = VideoRecorder(self._folder.videos.resolve(), settings.video, plan.spec.step_seconds)
        placement = cluster.at_home() if recorder or settings.watch else cluster.anywhere()
        actor = cluster.start_actor(EvaluatorActor, placement, env_factory, settings.episodes, recorder)
        state = RoleState("evaluator", patience_seconds=self._patience_seconds)
        return EvaluatorHandle(actor, state, lambda report: report.result)

    def _log_file(self, name: str) -> Path:
        return self._folder.logs.resolve() / f"{name}.log"
