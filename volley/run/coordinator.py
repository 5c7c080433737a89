"""The coordinator: the loop that polls the roles, scores episodes, applies the stop rules and saves."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from protos.errors import RunError, VolleyError, describe_error
from volley.cluster.cluster import Cluster, measure_machine
from volley.control.server import ControlServer
from volley.control.tokens import admin_token, save_admin_token
from volley.planning import RunPlan
from volley.reports.formatting import lesson
from volley.reports.loggers.prometheus import Prometheus
from volley.reports.reporters import reporters_for
from volley.roles.evaluator import RemoteEvaluator
from volley.roles.factory import RoleFactory
from volley.roles.group import RoleGroup
from volley.roles.poller import Poller
from volley.roles.replay_transfer import restore_replay
from volley.roles.supervisor import Supervisor
from volley.rpc.access import Access
from volley.run.checkpointer import Checkpointer, CheckpointJob
from volley.run.evaluation_recorder import EvaluationRecorder
from volley.run.evaluations import Evaluations
from volley.run.inbox import Controls, Inbox, KeepLearnerState, Scale, Stop
from volley.run.signals import Signals
from volley.run.stats import RunStats
from volley.run.writer import RunWriter
from volley.scoring import Outcome, share_of_limit
from volley.store.records import Status
from volley.store.run_store import RunStore
from volley.weights.ray_actor import PublishedPolicy

TICK_SECONDS = 0.1
STATUS_SECONDS = 1.0
LAST_POLICY_SECONDS = 20.0
LAST_POLICY_AFTER_FAILURE_SECONDS = 2.0

Callback = Callable[[Status], object]

log = logging.getLogger("volley")


class Coordinator:
    """Runs a plan on the calling thread. `cleanup` is given whatever must be closed, however the run ends."""

    def __init__(
        self,
        plan: RunPlan,
        cluster: Cluster,
        store: RunStore,
        access: Access,
        signals: Signals,
        cleanup: ExitStack,
    ) -> None:
        config, run_id = plan.config, store.metadata.run_id
        self._config, self._store, self._signals = config, store, signals
        self._inbox, self._stop_requested = Inbox(), False
        self._status = Status(
            target=config.stop.target,
            target_evaluation=config.stop.target_evaluation,
            window=config.score.window,
            run_id=run_id,
        )
        self._stats = RunStats(config, store.start)
        if not config.stop.past_target:
            # The learner resumes with another policy than the confirmed one, and must not end with that.
            self._stats.forget_confirmation()
        self._supervisor = Supervisor(config.cluster, store.start.restarts)

        # The first roles start here, so that their processes load while the rest is set up.
        factory = RoleFactory(plan, cluster, access, store.folder, store.metadata)
        poller = Poller(self._supervisor)
        self._roles = RoleGroup(plan, factory, poller, store, self._stats.counters)
        cleanup.callback(self._roles.close)
        self._evaluator = RemoteEvaluator(factory, poller)
        cleanup.callback(self._evaluator.close)
        self._roles.lessons = self._evaluator.lessons = self._stats.lessons.current
        cpus = measure_machine().cpus if cluster.embedded else math.inf
        self._evaluations = Evaluations(config, self._evaluator, cpus=cpus)
        self._checkpointer = Checkpointer(plan, store, self._inbox)
        cleanup.callback(self._checkpointer.cancel)

        store.open_history()
        reporters = [*reporters_for(store.folder, config.report, store.owned_folder), Prometheus(run_id)]
        self._writer = RunWriter(store, reporters, config.run)
        self._recorder = EvaluationRecorder(
            config.stop, self._evaluations, self._roles, self._stats, self._writer
        )
        controls = Controls(
            self._inbox,
            in_editor=plan.source.kind == "editor",
            workers_wanted=lambda: self._roles.workers_wanted,
            check_growth=lambda workers: cluster.check_growth(workers, plan.learner_gpus),
        )
        address, self._token = config.serve.control_address, admin_token(store.owned_folder())
        self._folder_path = store.folder.path
        server = ControlServer(
            address, access, self._token, lambda: self._status, controls.scale, controls.stop
        )
        cleanup.callback(server.close)
        self._status = replace(self._status, control_endpoint=server.endpoint)

    def run(self, callback: Callback | None = None, editor_worker: Any = None) -> None:
        """Trains until something ends the run, and saves. A failure is raised after saving."""
        store, roles = self._store, self._roles
        if (best := store.read_best()) is not None:
            roles.publish_best(PublishedPolicy(store.metadata.best_version, best))
        if store.checkpoint is not None:
            # Restoring may take long, and there is nothing new to save yet.
            with self._signals.deferring(False):
                restore_replay(roles.shards, store.checkpoint.replay())
        roles.start(editor_worker)
        try:
            outcome = self._train(callback)
        except Exception as error:
            reason = str(error) if isinstance(error, VolleyError) else describe_error(error)
            with suppress(Exception):
                self._finish(Outcome("failed", reason))
            raise
        self._finish(outcome)

    def _train(self, callback: Callback | None) -> Outcome:
        roles, stats, next_report = self._roles, self._stats, 0.0
        while True:
            began = time.monotonic()
            self._handle_requests()
            self._follow_folder()
            if self._signals.reason is not None:
                return Outcome("stopped", self._signals.reason)
            if self._stop_requested:
                return Outcome("stopped", "`volley stop`")
            self._poll_and_score()
            if stats.outcome() is None:
                self._recorder.poll()
            if (outcome := stats.outcome()) is not None:
                return outcome
            if self._checkpointer.is_due(learner_started=roles.learner.state.started):
                with self._writer.tolerating_failure():
                    self._checkpointer.save_in_background(self._checkpoint_job())
            # A status is first written once it can say where the weights are, or why it cannot.
            if began >= next_report and (roles.endpoint or stats.seconds or self._supervisor.restarts):
                next_report = began + STATUS_SECONDS
                status = self._update_status()
                self._writer.save_policy(roles.policy)
                self._writer.report(status, stats.take_metrics(status) if status.transitions else None)
                if callback is not None and callback(status):
                    return Outcome("stopped", "the callback")
            time.sleep(max(0, began + TICK_SECONDS - time.monotonic()))

    def _handle_requests(self) -> None:
        for request in self._inbox.receive():
            match request:
                case Scale(workers=workers):
                    self._roles.scale_to(workers)
                case Stop():
                    self._stop_requested = True
                case KeepLearnerState(state=state):
                    self._roles.keep_learner_state(state)

    def _follow_folder(self) -> None:
        """Brings along what the store does not, if the run's folder was moved or deleted."""
        with self._writer.tolerating_failure():
            if (folder := self._store.owned_folder()).path != self._folder_path:
                self._folder_path = folder.path
                self._checkpointer.hurry()
                if self._config.evaluation.video is not None:
                    # The evaluator was told where its videos go when it started.
                    self._evaluator.close()
                    self._evaluations.restart()
                save_admin_token(folder, self._token)

    def _poll_and_score(self) -> None:
        roles, stats = self._roles, self._stats
        was_solved, learner = stats.solved_at is not None, roles.learner
        finished = roles.poll(stats.episodes, share_of_limit(self._config.stop, stats.counts()))
        if roles.learner is not learner and roles.learner_start.state is not None:
            self._writer.keep_policy(roles.policy)
        if roles.learner.state.started and stats.counters.workers:
            stats.start_clock()
        if records := stats.score(finished):
            self._writer.add_episodes(records, self._status)
        self._pass_on_lessons()
        just_solved = None if was_solved else stats.solved_at
        if just_solved and self._config.stop.past_target:
            log.info("Solved after %s episodes. Training goes on.", f"{just_solved.episodes:,}")
        self._writer.save_snapshot_if_due(roles.policy, stats.counts(), just_solved=just_solved is not None)

    def _pass_on_lessons(self) -> None:
        schedule, before = self._stats.lessons, self._roles.lessons
        if schedule.current == before:
            return
        self._roles.lessons = self._evaluator.lessons = schedule.current
        for setting, curriculum in schedule.status().items():
            if curriculum.lesson != before[setting]:
                episode = f"{curriculum.starts[-1].episodes:,}"
                log.info("After episode %s, %s is in %s.", episode, setting, lesson(curriculum))
        if self._config.checkpoint.interval_seconds is not None:
            # A resume goes back to the lessons of its checkpoint.
            self._checkpointer.hurry()

    def _update_status(self) -> Status:
        roles = self._roles
        self._status = replace(
            self._checkpointer.with_age(self._recorder.update(self._stats.update(self._status))),
            endpoint=roles.endpoint,
            weights_version=roles.version,
            workers=sum(worker.state.started for worker in roles.workers),
            workers_wanted=roles.workers_wanted,
            processes=(*roles.processes(), *self._evaluator.processes()),
            restarts=self._supervisor.restarts,
            best_evaluation=self._store.metadata.best_evaluation,
        )
        return self._status

    def _checkpoint_job(self) -> CheckpointJob:
        roles = self._roles
        progress = self._stats.progress(self._store.flush_history(), self._supervisor.restarts)
        return CheckpointJob(progress, roles.learner, tuple(roles.shards), roles.learner_start.state)

    def _finish(self, outcome: Outcome) -> None:
        roles, stats, writer, failed = self._roles, self._stats, self._writer, outcome.state == "failed"
        stats.stop_clock()
        status = replace(self._update_status(), state=outcome.state, reason=outcome.reason)
        if self._signals.received is not None:
            # Whoever sent the signal may not wait for the rest.
            writer.save_essentials(roles.policy, status)
        writer.add_metrics(stats.take_metrics(status))
        writer.announce_stopping()
        roles.stop_training(LAST_POLICY_AFTER_FAILURE_SECONDS if failed else LAST_POLICY_SECONDS)
        writer.save_policy(roles.policy)
        self._follow_folder()
        if not failed and self._signals.received is None:
            outcome = self._evaluate_last_policy(outcome)
        self._evaluator.close()
        self._checkpointer.cancel()
        # The cancelled checkpoint may have fetched a learner state that the last one can fall back on.
        self._handle_requests()
        status = self._last_status(status, outcome)
        writer.announce_last_checkpoint(status)
        failure = self._save_last_checkpoint()
        if failure is not None and not failed:
            status = replace(
                status, state="failed", reason=f"The last checkpoint could not be saved: {failure}."
            )
        self._status = self._checkpointer.with_age(status)
        writer.finish(roles.policy, self._status)
        if failure is not None:
            raise RunError(f"{self._status.reason} {writer.what_is_kept()}")

    def _evaluate_last_policy(self, outcome: Outcome) -> Outcome:
        """A run that has reached a limit may yet be solved by its last policy."""
        at_limit, signals = outcome.state == "finished", self._signals
        self._evaluator.beside_training = False
        self._recorder.evaluate_last_policy(lambda: signals.received is not None, may_solve=at_limit)
        return (self._stats.outcome() or outcome) if at_limit else outcome

    def _last_status(self, status: Status, outcome: Outcome) -> Status:
        """Adds what has happened since training stopped."""
        return replace(
            self._recorder.update(status),
            state=outcome.state,
            reason=outcome.reason,
            updates=self._stats.counters.updates,
            weights_version=self._roles.version,
            best_evaluation=self._store.metadata.best_evaluation,
            final_evaluation=self._recorder.newest_policy_score,
            solved_at=self._stats.solved_at,
            solved_evaluation=self._stats.solved_evaluation,
            workers=0,
            processes=(),
        )

    def _save_last_checkpoint(self) -> str | None:
        """Returns why it could not be saved, unless that has cost the run nothing."""
        store, checkpointer, tried_in = self._store, self._checkpointer, None
        try:
            while (path := store.owned_folder().path) != tried_in:
                tried_in = path
                checkpointer.save_last(self._checkpoint_job())
        except OSError as error:
            checkpointer.failure = str(error)
        counters, start = self._stats.counters, store.start.counts
        # Workers gather transitions while the learner is still starting, and has no state to give.
        gathered = counters.transitions > start.transitions and self._roles.learner.state.started
        if counters.updates == start.updates and not gathered:
            return None
        if checkpointer.used_earlier_state:
            self._writer.keep_policy(self._roles.policy)
        return checkpointer.failure
