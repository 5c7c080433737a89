"""One behaviour's part of a live run: its scores, its evaluations, its snapshots and its checkpoints."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from actors.envs.curricula import Criterion, Lessons
from actors.scorer import Scorer
from volley.coordinator.behaviour_stats import BehaviourStats
from volley.coordinator.checkpointer import Checkpointer, CheckpointJob
from volley.coordinator.evaluation.schedule import EvaluationSchedule
from volley.coordinator.evaluation_recorder import EvaluationRecorder
from volley.coordinator.roles.behaviour_factory import BehaviourRoleFactory
from volley.coordinator.roles.behaviour_roles import BehaviourRoles
from volley.coordinator.roles.clock import awake_seconds
from volley.coordinator.roles.counters import FinishedEpisode
from volley.coordinator.roles.evaluator import RemoteEvaluator
from volley.coordinator.roles.poller import Poller
from volley.coordinator.roles.shared_factory import HubHandle
from volley.coordinator.run_writer import RunWriter
from volley.coordinator.self_play.championship import Championship
from volley.coordinator.self_play.matchmaker import Contestant
from volley.coordinator.self_play.pool import Pool
from volley.planning.plans import BehaviourPlan
from volley.reports.reporter import Reporter
from volley.scoring import Outcome
from volley.store.kept_opponents import keep_opponent
from volley.store.policies import stored_policy
from volley.store.records import Status
from volley.store.run_store import RunStore
from volley.weights.ray_actor import PublishedPolicy

log = logging.getLogger("volley")


@dataclass(frozen=True)
class SharedParts:
    """The parts of a run that all of its behaviours use."""

    poller: Poller
    hub: HubHandle
    newest_policies: Callable[[], Mapping[str, bytes]]
    evaluation_cpus: float
    """The behaviour's share of the CPUs, by which its evaluations are paced."""
    idle_cores: Callable[[], float] | None
    """As in `ThroughputMeter`."""
    clock: Callable[[], float] | None = None
    """In a repeatable run it counts work in place of seconds, and stands still during evaluations."""


class BehaviourRun:
    """Scores, evaluates and saves one behaviour, and holds its roles.

    Its methods belong to the coordinator's thread. Call `open`, then `restore`, then `start`.
    """

    writer: RunWriter

    def __init__(
        self, plan: BehaviourPlan, store: RunStore, factory: BehaviourRoleFactory, shared: SharedParts
    ) -> None:
        config = self._config = plan.config
        self.name, self.plan, self.store = plan.spec.name, plan, store
        self.owns_run_folder = store.metadata.behaviour is None
        judges = partial(Criterion.is_judged_by, behaviour=self.name, by_default=self.owns_run_folder)
        self.stats = BehaviourStats(
            config, store.start, judges=judges, name=self.name, idle_cores=shared.idle_cores
        )
        if not config.stop.past_target:
            # The learner resumes with another policy than the confirmed one, and must not end with that.
            self.stats.forget_confirmation()
        self.roles = BehaviourRoles(plan, factory, shared.hub, store, self.stats.counters)
        self.pool: Pool | None = None
        if config.self_play.enabled:
            self.pool = Pool(
                config.self_play, store.start.self_play, store.folder, store.start.counts.transitions
            )
        self.status = Status(
            target=config.stop.target,
            target_evaluation=config.stop.target_evaluation,
            window=config.score.window,
            score_metric=config.score.metric,
            reward_changes=store.metadata.reward_changes,
        )
        opponents = [factory.portable(each) for each in plan.opponents.values()]
        self.contestant: Contestant | None = None
        if self.pool or opponents:
            spec, swap = plan.spec, config.self_play.swap_transitions
            self.contestant = Contestant(spec.teams, self.pool, self.roles, opponents, swap, spec.is_unity)
        self._supervisor = shared.poller.supervisor
        self._evaluator = RemoteEvaluator(factory, shared.poller, shared.newest_policies)
        self._evaluator.lessons, self._evaluator.scorer = (
            self.stats.lessons.current,
            Scorer(config.score.metric),
        )
        self._evaluator.opponents, self._evaluator.opening_moves = opponents, config.evaluation.opening_moves
        # On a busy machine, a confirmation that gave way would take as long as learning the policy did.
        self._evaluator.gives_way = config.stop.target_evaluation is None and shared.clock is None
        self._evaluations = EvaluationSchedule(
            config,
            self._evaluator,
            clock=shared.clock or awake_seconds,
            age_seconds=shared.clock,
            cpus=shared.evaluation_cpus,
            recent_scores=self.stats.recent_scores,
            on_sampling=self.roles.use_sampling,
        )
        self._shared = shared
        self._championship = None if self.pool is None else self._make_championship()
        self._checkpointer = Checkpointer(plan, store, self.roles.shards)
        self._folder_path, self._snapshot_version = store.folder.path, 0
        self._pass_progress_to_roles()

    def open(self, reporters: Sequence[Reporter]) -> None:
        self.store.open_history()
        self.writer = RunWriter(self.store, reporters, self._config.run)
        for name, opponent in self.plan.opponents.items():
            keep_opponent(name, opponent, self.store.follow_folder())
        self._recorder = EvaluationRecorder(
            self._evaluations,
            self.roles,
            self.stats,
            self.writer,
            in_self_play=self.pool is not None,
            opponents=[each.name for each in self.plan.opponents.values()],
        )

    def restore(self) -> None:
        """Gives the hub the best policy, and the shards the checkpoint's replay, which may take long."""
        if (data := self.store.policy_writer.read_best()) is not None:
            self.roles.publish_best(PublishedPolicy(self.store.metadata.best_version, data))
            # Matches go by the version in the file. After a crash, the recorded one may be an earlier one's.
            if self._championship is not None and (best := stored_policy(self.store.folder.best)):
                self._championship.take_best(PublishedPolicy(best.version, data))
        if self.store.checkpoint is not None and not self.store.resume_point.has_old_rewards:
            self._checkpointer.restore(self.store.checkpoint)

    def start(self) -> None:
        self.roles.start()
        self._learner = self.roles.learner

    def close(self) -> None:
        self._checkpointer.cancel()
        self._evaluator.close()

    def follow_folder(self) -> None:
        """If the folder was moved or deleted, brings the next checkpoint forward and redirects videos."""
        with self.writer.tolerating_failure():
            if (path := self.store.follow_folder().path) != self._folder_path:
                self._folder_path = path
                self._checkpointer.hurry()
                if self._config.evaluation.video is not None:
                    # The evaluator was told where its videos go when it started.
                    self._close_evaluator()

    def follow_lessons(self, lessons: Lessons) -> None:
        self.stats.follow_lessons(lessons)
        if lessons != self._evaluator.lessons and self._config.checkpoint.interval_seconds is not None:
            # A resume goes back to the lessons of its checkpoint.
            self._checkpointer.hurry()
        self._evaluator.lessons = lessons

    def score(self, finished: Sequence[FinishedEpisode]) -> None:
        """Records the episodes from one round of polling, and saves any snapshot that is due."""
        roles, stats, writer = self.roles, self.stats, self.writer
        self._keep_learner_state()
        if roles.learner is not self._learner and roles.learner_start.state is not None:
            writer.keep_policy(roles.policy)
        self._learner, was_solved = roles.learner, stats.solved_at is not None
        if roles.learns and (records := stats.score(finished)):
            writer.add_episodes(records, self.status)
        just_solved = None if was_solved else stats.solved_at
        if just_solved and self._config.stop.past_target:
            solved = "Solved" if self.owns_run_folder else f"{self.name} is solved"
            log.info("%s after %s episodes. Training goes on.", solved, f"{just_solved.episodes:,}")
        writer.save_snapshot_if_due(roles.policy, stats.counts(), just_solved=just_solved is not None)
        self._grow_pool()

    @property
    def is_evaluating(self) -> bool:
        return self.stats.outcome() is None and (self._evaluations.is_under_way or self._plays_match)

    def evaluate(self) -> None:
        """Evaluations and self-play's matches take turns in the evaluator."""
        if self.stats.outcome() is not None:
            return
        if not self._plays_match:
            self._recorder.poll()
        if self._championship is not None and not self._evaluations.is_under_way:
            # Where policies have scores, the best should be one that has.
            challenger = self._recorder.last_policy if self._config.is_scored else self.roles.policy
            self._championship.poll(challenger if self._may_be_best else None)

    def continue_training(self) -> None:
        """Starts a checkpoint when due. A behaviour that has met a stop rule acts on, but stops learning."""
        if self.roles.learns and (outcome := self.stats.outcome()) is not None:
            log.info("%s learns no further, since %s.", self.name, outcome.reason)
            self._close_evaluator()
        self._pass_progress_to_roles()
        self._checkpointer.refill_in_background(self.roles.shards)
        if self._checkpointer.is_due(learner_started=self.roles.learner.state.started):
            with self.writer.tolerating_failure():
                self._checkpointer.save_in_background(self._checkpoint_job())

    def update_status(self, shared: Status) -> Status:
        """`shared` has the figures that are the same for all behaviours."""
        ended = None if self.roles.learns else self.stats.outcome()
        outcome = ended or Outcome("running", "")
        self.status = replace(
            self._with_policies(self._checkpointer.with_age(self.stats.update(self.status))),
            state=outcome.state,
            reason=outcome.reason,
            run_id=shared.run_id,
            endpoint=shared.endpoint,
            control_endpoint=shared.control_endpoint,
            workers=shared.workers,
            workers_wanted=shared.workers_wanted,
            restarts=shared.restarts,
            processes=(*shared.processes, *self.roles.processes(), *self._evaluator.processes()),
        )
        return self.status

    def report(self, run: Status) -> None:
        """The periodic report. `run` is the whole run's status."""
        self.writer.save_policy(self.roles.policy)
        metrics = self.stats.take_metrics(self.status) if self.status.transitions else None
        self.writer.report(run if self.owns_run_folder else self.status, metrics)

    def stop_learning(self, timeout_seconds: float) -> None:
        self.roles.stop_learner(timeout_seconds)
        self.writer.save_policy(self.roles.policy)
        self.follow_folder()

    def judge_last_policy(self, give_up: Callable[[], bool], *, may_solve: bool) -> None:
        """As `EvaluationRecorder.evaluate_last_policy`. In self-play, the last matches follow."""

        def gives_up() -> bool:
            # Where no episode has ever ended, it is not worth waiting for one.
            return give_up() or (self._evaluator.endless and not self.stats.episodes)

        self._evaluator.gives_way = False
        self._recorder.evaluate_last_policy(gives_up, may_solve=may_solve and self.stats.solved_at is None)
        if self._championship is not None and self.roles.policy is not None and self._may_be_best:
            age_seconds = self._shared.clock() if self._shared.clock else self.stats.seconds
            self._championship.final(self.roles.policy, list(self._snapshots()), age_seconds, gives_up)

    def conclude(self, outcome: Outcome) -> Status:
        """Adds what has happened since training stopped. `outcome` is the run's."""
        self.close()
        # The cancelled checkpoint may have fetched a learner state that the last one can fall back on.
        self._keep_learner_state()
        policy, stats = self.roles.policy, self.stats
        if self._championship is not None and policy is not None and self._may_be_best:
            self._championship.conclude(policy)
        if outcome.state in ("solved", "finished"):
            outcome = stats.outcome() or replace(outcome, state="solved" if stats.solved_at else "finished")
        self.status = replace(
            self._with_policies(self.status),
            state=outcome.state,
            reason=outcome.reason,
            updates=stats.counters.updates,
            final_evaluation=self._recorder.newest_policy_score,
            solved_at=stats.solved_at,
            solved_evaluation=stats.solved_evaluation,
            workers=0,
            processes=(),
        )
        return self.status

    def save_last_checkpoint(self) -> str | None:
        """Returns why it could not be saved, unless that has cost the run nothing."""
        store, checkpointer, tried_in = self.store, self._checkpointer, None
        try:
            while (path := store.follow_folder().path) != tried_in:
                tried_in = path
                checkpointer.save_last(self._checkpoint_job())
        except OSError as error:
            checkpointer.failure = str(error)
        self.status = checkpointer.with_age(self.status)
        counters, start = self.stats.counters, store.start.counts
        # Workers gather transitions while the learner is still starting, and has no state to give.
        gathered = counters.transitions > start.transitions and self.roles.learner.state.started
        if counters.updates == start.updates and not gathered:
            return None
        if checkpointer.used_earlier_state:
            self.writer.keep_policy(self.roles.policy)
        return checkpointer.failure

    def _pass_progress_to_roles(self) -> None:
        self.roles.episodes = self.stats.episodes
        self.roles.learns = self.stats.outcome() is None

    def _keep_learner_state(self) -> None:
        if (state := self._checkpointer.take_learner_state()) is not None:
            self.roles.keep_learner_state(state)

    def _grow_pool(self) -> None:
        pool, policy, counters = self.pool, self.roles.policy, self.stats.counters
        if pool is None or policy is None or policy.version == self._snapshot_version:
            return
        if pool.wants_snapshot(counters.transitions):
            self._snapshot_version = policy.version
            pool.add(self.writer.save_snapshot(policy), policy.data, counters.transitions)

    def _close_evaluator(self) -> None:
        self._evaluator.close()
        self._evaluations.restart()
        if self._championship is not None:
            self._championship.restart()

    @property
    def _plays_match(self) -> bool:
        return self._championship is not None and self._championship.is_playing

    @property
    def _may_be_best(self) -> bool:
        return self.stats.lessons.in_last_lessons and self.stats.counters.updates > 0

    def _make_championship(self) -> Championship:
        read, clock = self.store.policy_writer.read_kept, self._shared.clock or awake_seconds
        settings, cpus = self._config.evaluation, self._shared.evaluation_cpus
        return Championship(self.name, settings, self._evaluator, self._crown, read, clock, cpus)

    def _snapshots(self) -> dict[int, int]:
        """Their numbers, by their versions."""
        kept = self.store.policy_writer.catalogue.policies
        return {version: each.snapshot for version, each in kept.items() if each.snapshot is not None}

    def _crown(self, policy: PublishedPolicy) -> PublishedPolicy:
        assert self.pool is not None
        elo = self.pool.ratings.get(self._snapshots().get(policy.version, 0), self.pool.elo)
        self.roles.publish_best(best := self.writer.add_winner(policy, elo))
        return best

    def _with_policies(self, status: Status) -> Status:
        return replace(
            self._recorder.update(status),
            weights_version=self.roles.version,
            best_evaluation=self.store.metadata.best_evaluation,
            elo=self.pool.elo if self.pool else None,
            best_elo=self.store.metadata.best_elo,
        )

    def _checkpoint_job(self) -> CheckpointJob:
        roles, history = self.roles, self.store.checkpoint_writer.with_room(self.store.flush_history)
        progress = self.stats.progress(history, self._supervisor.restarts)
        progress = replace(progress, self_play=self.pool.progress() if self.pool else None)
        return CheckpointJob(progress, roles.learner, roles.learner_start.state)
