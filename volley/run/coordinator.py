"""The coordinator: watches the roles, scores episodes, applies the stop rules and writes the run folder."""

import logging
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from learner.messages import LearnerTask
from protos.errors import InputError, RunError, VolleyError
from volley.control.server import ControlServer
from volley.control.tokens import admin_token
from volley.planning import Plan
from volley.reports.loggers.prometheus import Prometheus
from volley.reports.reporters import reporters_for
from volley.rpc.access import Access
from volley.run.casting import Casting, Seeds
from volley.run.checkpointer import Checkpointer
from volley.run.cluster import Cluster
from volley.run.crew import Crew, Tally
from volley.run.evaluations import Evaluated, Evaluations
from volley.run.premises import Premises
from volley.run.scribe import Scribe
from volley.run.signals import Signals
from volley.run.standing import Standing
from volley.run.supervision import Supervisor
from volley.store.checkpoints import Progress
from volley.store.history import History
from volley.store.records import State, Status

TICK_SECONDS = 0.1
STATUS_SECONDS = 1.0
LAST_POLICY_SECONDS = 20.0

Callback = Callable[[Status], object]

log = logging.getLogger("volley")


class Coordinator:
    """`cleanup` is given whatever must be closed, however the run ends."""

    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        premises: Premises,
        access: Access,
        signals: Signals,
        cleanup: ExitStack,
    ) -> None:
        config, folder, ledger, start = plan.config, premises.folder, premises.ledger, premises.progress
        self._plan, self._cluster, self._premises, self._signals = plan, cluster, premises, signals
        self._stop_requested = False
        self._status = Status(
            target=config.stop.target, window=config.score.window, run_id=ledger.identity.run_id
        )

        casting = Casting(
            plan, cluster, folder, Seeds(config.run.seed or 0, ledger.identity.reserved_version)
        )
        self._supervisor = Supervisor(config.cluster, start.restarts)
        tally = Tally(start.counts.transitions, start.dropped_transitions, start.counts.updates)
        self._crew = Crew(config, casting, self._supervisor, ledger, access, tally)
        cleanup.callback(self._crew.close)
        self._evaluations = Evaluations(
            config, casting, self._supervisor, at_once=config.run.init is not None
        )
        cleanup.callback(self._evaluations.close)
        self._checkpointer = Checkpointer(plan, self._crew, premises.checkpoints, premises.mirror)
        cleanup.callback(self._checkpointer.close)
        self._standing = Standing(config, self._crew, start)
        self._history = History(folder, start.history)
        reporters = [self._history, *reporters_for(folder, config.report), Prometheus(ledger.identity.run_id)]
        self._scribe = Scribe(folder, ledger, reporters, config.run, start.counts)
        control = ControlServer(
            config.serve.control_address,
            access,
            admin_token(folder),
            lambda: self._status,
            self._scale,
            self._stop,
        )
        cleanup.callback(control.close)
        self._status = replace(self._status, control_endpoint=control.endpoint)

    def run(self, task: LearnerTask, callback: Callback | None = None, first_worker: Any = None) -> Status:
        """Trains until something ends the run, and saves. A failure is raised after saving."""
        premises, crew = self._premises, self._crew
        if premises.folder.best.is_file():
            crew.publish_best(premises.ledger.identity.best_version, premises.folder.best.read_bytes())
        if premises.checkpoint is not None:
            # Restoring may take long, and there is nothing new to save yet.
            with self._signals.deferring(False):
                self._checkpointer.restore(premises.checkpoint.replay())
        crew.start(task, first_worker)
        try:
            state, reason = self._train(callback)
        except Exception as error:
            reason = str(error) if isinstance(error, VolleyError) else f"{type(error).__name__}: {error}"
            with suppress(Exception):
                self._end("failed", reason)
            raise
        return self._end(state, reason)

    def _train(self, callback: Callback | None) -> tuple[State, str]:
        crew, standing, next_status = self._crew, self._standing, 0.0
        while True:
            began = time.monotonic()
            if self._signals.received is not None:
                return "stopped", "Ctrl-C" if self._signals.received == signal.SIGINT else "SIGTERM"
            if self._stop_requested:
                return "stopped", "`volley stop`"
            self._score()
            if (verdict := standing.verdict()) is not None:
                return verdict
            self._record(self._evaluations.poll(crew.version, crew.policy, standing.counts()))
            if self._checkpointer.is_due():
                with self._scribe.tolerating("checkpoint"):
                    self._checkpointer.begin(self._progress())
            # A status is first written once it can say where the weights are, or why it cannot.
            if began >= next_status and (crew.endpoint or standing.seconds or self._supervisor.restarts):
                next_status = began + STATUS_SECONDS
                self._report()
                if callback is not None and callback(self._status):
                    return "stopped", "the callback"
            time.sleep(max(0, began + TICK_SECONDS - time.monotonic()))

    def _score(self) -> None:
        crew, standing = self._crew, self._standing
        was_solved = standing.solved_at is not None
        finished = crew.poll(standing.episodes)
        if crew.learner.started and crew.tally.workers:
            standing.run_clock(True)
        if records := standing.score(finished):
            self._scribe.tell(lambda reporter: reporter.on_episodes(records, self._status))
        just_solved = None if was_solved else standing.solved_at
        if just_solved and self._plan.config.stop.past_target:
            log.info("Solved after %s episodes. Training goes on.", f"{just_solved.episodes:,}")
        self._scribe.snapshot(crew.policy, standing.counts(), anyway=bool(just_solved))

    def _record(self, evaluated: Evaluated | None) -> None:
        if evaluated is None:
            return
        evaluation, policy = evaluated
        self._status = replace(self._status, last_evaluation=evaluation.mean_score)
        self._scribe.tell(lambda reporter: reporter.on_evaluation(evaluation))
        if self._scribe.save_if_best(evaluation, policy):
            self._crew.publish_best(evaluation.policy_version, policy)

    def _refresh(self) -> Status:
        evaluator, best = self._evaluations.evaluator, self._premises.ledger.identity.best_evaluation
        known = replace(self._status, restarts=self._supervisor.restarts, best_evaluation=best)
        self._status = self._standing.status(known, self._crew.members() + ([evaluator] if evaluator else []))
        return self._status

    def _report(self) -> None:
        status, scribe = self._refresh(), self._scribe
        with scribe.tolerating("policy"):
            scribe.save_policy(self._crew.version, self._crew.policy)
        scribe.save_status(status)
        if status.transitions:
            metrics = self._standing.metrics(status)
            scribe.tell(lambda reporter: reporter.on_metrics(metrics))
        scribe.tell(lambda reporter: reporter.on_status(status))

    def _progress(self) -> Progress:
        return self._standing.progress(self._history.flush(), self._supervisor.restarts)

    def _end(self, state: State, reason: str) -> Status:
        crew, standing, scribe = self._crew, self._standing, self._scribe
        standing.run_clock(False)
        last = self._refresh()
        if self._signals.received is not None:
            # Whoever sent the signal may not wait for the rest.
            with scribe.tolerating("summary"):
                scribe.save_policy(crew.version, crew.policy, durable=True)
                scribe.save_summary(replace(last, state=state, reason=reason))
        metrics = standing.metrics(last)
        scribe.tell(lambda reporter: reporter.on_metrics(metrics))
        scribe.tell(lambda reporter: reporter.on_stopping())
        crew.stop_training(2.0 if state == "failed" else LAST_POLICY_SECONDS)
        with scribe.tolerating("policy"):
            scribe.save_policy(crew.version, crew.policy)
        if state != "failed" and self._signals.received is None:
            if not crew.tally.updates:
                log.warning("The run ended before its first update, so its policy has learnt nothing.")
            self._evaluate_last()
        self._evaluations.close()
        with scribe.tolerating("checkpoint"):
            self._checkpointer.finish(self._progress())
        best = self._premises.ledger.identity.best_evaluation
        last = replace(last, updates=crew.tally.updates, weights_version=crew.version, best_evaluation=best)
        last = replace(last, last_evaluation=self._status.last_evaluation, workers=0, processes=())
        self._status = replace(last, state=state, reason=reason)
        self._save_last(self._status)
        return self._status

    def _evaluate_last(self) -> None:
        crew, signals = self._crew, self._signals
        try:
            counts = self._standing.counts()
            self._record(
                self._evaluations.final(crew.version, crew.policy, counts, lambda: bool(signals.received))
            )
        except VolleyError as error:
            log.warning("The last evaluation failed: %s", error)

    def _save_last(self, status: Status) -> None:
        scribe, premises = self._scribe, self._premises
        try:
            scribe.save_policy(self._crew.version, self._crew.policy, durable=True)
            self._history.flush()
            scribe.save_summary(status)
        except OSError as error:
            raise RunError(
                f"Cannot save the run in {premises.folder.path}: {error}. Make room, then resume."
            ) from None
        finally:
            scribe.tell(lambda reporter: reporter.on_end(status))
        scribe.save_status(status)
        if premises.mirror is not None:
            try:
                premises.mirror.push()
            except OSError as error:
                raise RunError(f"Cannot copy the run to {premises.mirror.storage.place}: {error}.") from None

    def _scale(self, workers: int) -> None:
        if self._plan.source.kind == "editor" and workers != 1:
            raise InputError("The editor can serve only one worker. Train a build to use more.")
        if not self._crew.workers_wanted:
            raise RunError("The run is ending.")
        if workers > self._crew.workers_wanted:
            self._cluster.check_room(workers, running=True)
        log.info("Scaling to %d worker%s.", workers, "s" * (workers > 1))
        self._crew.workers_wanted = workers

    def _stop(self) -> None:
        self._stop_requested = True
