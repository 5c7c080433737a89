"""Starts the Ray actors that one behaviour has to itself, and makes the workers' clients for them."""

from collections.abc import Sequence
from dataclasses import replace

from actors.collector import CollectorTask
from actors.envs.curricula import Lessons
from actors.envs.interface import Launch
from actors.games import FixedOpponent
from actors.lockstep import LockstepEvaluatorActor
from actors.ray_actors import EvaluatorActor, EvaluatorReport
from learner.lockstep import LockstepLearnerActor
from learner.messages import LearnerReport, cache_folder
from learner.ray_actor import LearnerActor, LearnerRequest
from replay_server.clients import ReplayReader, ReplayWriter
from replay_server.lockstep import LockstepReader, LockstepShardActor, LockstepWriter
from replay_server.ray_actor import ShardActor, ShardReport
from volley.coordinator.roles.encoder_locator import EncoderLocator
from volley.coordinator.roles.env_factory import serialise
from volley.coordinator.roles.poller import RoleHandle
from volley.coordinator.roles.portable_bot import portable
from volley.coordinator.roles.scaling import default_chunk_rows
from volley.coordinator.roles.shared_factory import HubHandle, SharedRoleFactory
from volley.coordinator.roles.supervisor import RoleState
from volley.coordinator.roles.video_recorder import VideoRecorder
from volley.planning.plans import BehaviourPlan, LearnerStart, learner_task
from volley.store.layout import RunFolder
from volley.weights.ray_actor import HubWriter
from volley_core.loop import StatusRequest

ShardHandle = RoleHandle[StatusRequest, ShardReport]
LearnerHandle = RoleHandle[LearnerRequest, LearnerReport]
EvaluatorHandle = RoleHandle[StatusRequest, EvaluatorReport]


class BehaviourRoleFactory:
    """Starts the shards, learner and evaluator of the run's `number`th behaviour, counting from 0."""

    def __init__(self, run: SharedRoleFactory, plan: BehaviourPlan, folder: RunFolder, number: int) -> None:
        self.behaviour = plan.spec.name
        self._run, self._cluster, self._seeds = run, run.cluster, run.seeds
        self._plan, self._config, self._folder, self._number = plan, plan.config, folder, number
        self._label = None if folder is run.folder else self.behaviour
        encoder = plan.config.learner.encoder
        self._encoder_locator = None if encoder is None else EncoderLocator.of(encoder, run.cluster)

    def shard(self, index: int, *, replacement: bool = False) -> ShardHandle:
        placement = self._cluster.anywhere(memory_bytes=self._plan.shard_bytes)
        seed = self._seeds.draw("shard", index)
        arguments = (self._config.replay, self._plan.layout, seed, replacement, self._plan.window)
        role = LockstepShardActor if self._run.repeatable else ShardActor
        actor = self._cluster.start_actor(role, placement, *arguments)
        replay = self._config.replay
        share = min(replay.warmup // replay.shards, replay.shard_capacity)
        state = RoleState("shard", index, period_seconds=1.0, behaviour=self._label)
        return ShardHandle(actor, state, lambda report: report.received >= max(share, 1))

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
            run_id=self._run.run_id,
            versions=versions,
            updates=updates,
            demonstrations=plan.demonstrations,
            device_share=plan.learner_gpus or 1.0,
            locate_encoder=self._encoder_locator,
            # Embedded Ray's processes have a scratch HOME.
            cache_folder=cache_folder() if self._cluster.embedded else None,
        )
        # Workers may hold every CPU that is left beside the first learner, or after the loss of a node.
        placement = self._cluster.for_learner(
            plan.learner_gpus, reserves_cpu=not (replacement or self._number)
        )
        clients = (self.replay_reader(shards), HubWriter(hub.actor, self.behaviour))
        role = LockstepLearnerActor if self._run.repeatable else LearnerActor
        actor = self._cluster.start_actor(role, placement, task, *clients)
        state = RoleState("learner", period_seconds=0.2, behaviour=self._label)
        # With checkpoints, its progress is a state that was kept: see `BehaviourRoles.keep_learner_state`.
        by_updates = plan.config.checkpoint.interval_seconds is None
        return LearnerHandle(actor, state, lambda report: by_updates and report.updates > updates)

    def replay_reader(self, shards: Sequence[ShardHandle]) -> ReplayReader:
        actors = [shard.actor for shard in shards]
        plan, seed = self._plan, self._seeds.draw("sampler")
        reader = LockstepReader if self._run.repeatable else ReplayReader
        return reader(actors, self._config.replay, plan.fetch_rows, seed, plan.window)

    def replay_writer(self, shards: Sequence[ShardHandle], worker_index: int) -> ReplayWriter:
        writer = LockstepWriter if self._run.repeatable else ReplayWriter
        return writer(
            [shard.actor for shard in shards], worker_index, whole_episodes=self._config.learner.memory
        )

    def collector_task(self, index: int, chosen_hold: int | None, *, random_start: bool) -> CollectorTask:
        config = self._config
        hold = config.exploration.longest_hold or chosen_hold
        chunk_rows = default_chunk_rows(self._plan.fetch_rows, config.replay.min_samples_per_insert)
        return CollectorTask(
            spec=self._plan.spec,
            exploration=config.exploration.model_copy(update={"longest_hold": hold}),
            layout=self._plan.layout,
            n_step=config.learner.workers_n_step,
            gamma=config.learner.workers_gamma,
            group_gamma=config.learner.terminating_gamma,
            chunk_rows=config.worker.chunk_rows or chunk_rows,
            chunk_seconds=config.worker.chunk_seconds,
            seed=self._seeds.draw("noise", index),
            random_start=random_start,
        )

    def portable(self, opponent: FixedOpponent) -> FixedOpponent:
        return portable(opponent, self._cluster)

    def evaluator(self, lessons: Lessons, *, low_priority: bool) -> EvaluatorHandle:
        settings, plan, cluster = self._config.evaluation, self._plan, self._cluster
        seed = self._seeds.draw("evaluator")
        log_file = self._run.log_file(f"evaluator-{self._number}")
        launch = Launch(seed, settings.watch, settings.video is not None, log_file, lessons)
        source = plan.source.for_episodes(1 if settings.watch else settings.episodes, hurry=True)
        env_factory = replace(
            self._run.env_factory, source=serialise(source), launch=launch, low_priority=low_priority
        )
        recorder = None
        if settings.video is not None:
            recorder = VideoRecorder(self._folder.videos.resolve(), settings.video, plan.spec.step_seconds)
        placement = cluster.at_home() if recorder or settings.watch else cluster.anywhere()
        role = LockstepEvaluatorActor if self._run.repeatable else EvaluatorActor
        actor = cluster.start_actor(role, placement, env_factory, self.behaviour, recorder, seed)
        state = RoleState("evaluator", patience_seconds=self._run.patience_seconds, behaviour=self._label)
        return EvaluatorHandle(actor, state, lambda report: report.result)
