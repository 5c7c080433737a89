"""The coordinator: the loop that polls the roles, has episodes scored, and applies the stop rules."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from volley.cluster.cluster import measure_machine
from volley.cluster.embedded import keep_output
from volley.control.server import ControlServer
from volley.control.tokens import admin_token, save_admin_token
from volley.coordinator.behaviour_run import BehaviourRun, SharedParts
from volley.coordinator.controls import Controls
from volley.coordinator.finisher import RunFinisher
from volley.coordinator.ray_platform import RayPlatform
from volley.coordinator.roles.behaviour_factory import BehaviourRoleFactory
from volley.coordinator.roles.lockstep import LockstepRoles
from volley.coordinator.roles.poller import Poller
from volley.coordinator.roles.seeds import Seeds
from volley.coordinator.roles.shared_factory import SharedRoleFactory
from volley.coordinator.roles.shared_roles import PollResult, SharedRoles
from volley.coordinator.roles.supervisor import Supervisor
from volley.coordinator.run_totals import may_end_early, run_limits, run_outcome, run_status, total
from volley.coordinator.run_writer import RunWriter
from volley.coordinator.self_play.matchmaker import Matchmaker
from volley.coordinator.signals import Signals
from volley.coordinator.time_left import TimeLeft
from volley.planning.planner import plan_late_behaviour
from volley.planning.plans import BehaviourPlan, RunPlan
from volley.planning.recordings import keep_recordings
from volley.reports.formatting import lesson
from volley.reports.loggers.prometheus import Prometheus
from volley.reports.reporter import Reporter
from volley.reports.reporters import behaviour_reporters, reporters_for
from volley.rpc.access import Access
from volley.scoring import Outcome, share_of_limit
from volley.store.behaviour_stores import BehaviourStores
from volley.store.records import Status
from volley_core.cores import IdleCores
from volley_core.errors import InputError, VolleyError, describe_error
from volley_core.spec import EnvSpec

TICK_SECONDS = 0.1
STATUS_SECONDS = 1.0

Callback = Callable[[Status], object]

log = logging.getLogger("volley")


class Coordinator:
    """Runs a plan on the calling thread. `cleanup` is given whatever must be closed, however the run ends."""

    def __init__(
        self,
        plan: RunPlan,
        platform: RayPlatform,
        stores: BehaviourStores,
        access: Access,
        signals: Signals,
        cleanup: ExitStack,
    ) -> None:
        config, cluster, root = plan.config, platform.cluster, stores.root
        self._plan, self._platform, self._stores = plan, platform, stores
        self._signals, self._cleanup = signals, cleanup
        cleanup.callback(self._keep_output)
        self._limits, run_id = run_limits(plan.stored_config, plan.owner), root.metadata.run_id
        self._time_left = TimeLeft(self._limits)
        begun = stores.by_behaviour.values()
        self._poller = Poller(Supervisor(config.cluster, max(store.start.restarts for store in begun)))
        seeds = Seeds(config.run.seed or 0, sum(store.metadata.reserved_version for store in begun))

        # The first roles start here, so that their processes load while the rest is set up.
        self._factory = SharedRoleFactory(plan, cluster, access, root.folder, run_id, seeds)
        roles = LockstepRoles if config.run.repeatable else SharedRoles
        self._roles = roles(plan, self._factory, self._poller, root, self._limits.max_transitions)
        self._lockstep = self._roles if isinstance(self._roles, LockstepRoles) else None
        cleanup.callback(self._roles.close)
        self._roles.untrained |= plan.opposing
        self._behaviours: dict[str, BehaviourRun] = {}
        for each in plan.behaviours:
            self._roles.add(self._set_up(each).roles)
        self._pass_on_lessons()
        self._matchmaker = self._make_matchmaker(seeds)

        check, has_history = root.follow_folder, plan.owner is not None
        reporters = [*reporters_for(root.folder, config.report, check, has_history), Prometheus(run_id)]
        for behaviour in self._behaviours.values():
            behaviour.open(reporters if behaviour.owns_run_folder else self._reporters_of(behaviour))
        owner = self._behaviours.get(plan.owner or "")
        self._writer = owner.writer if owner else RunWriter(root, reporters, config.run)

        self._controls = controls = Controls(
            in_editor=plan.source.kind == "editor",
            repeatable=config.run.repeatable,
            workers_wanted=lambda: self._roles.workers_wanted,
            check_growth=lambda workers: cluster.check_growth(
                workers, math.ceil(plan.behaviours[0].learner_gpus)
            ),
        )
        address, self._token = config.serve.control_address, admin_token(root.follow_folder())
        self._folder_path = root.folder.path
        self._status = replace(owner.status if owner else Status(), run_id=run_id)
        server = ControlServer(
            address, access, self._token, lambda: self._status, controls.scale, controls.stop
        )
        cleanup.callback(server.close)
        self._status = replace(self._status, control_endpoint=server.endpoint)

    @property
    def status(self) -> Status:
        return self._status

    def run(self, callback: Callback | None = None) -> None:
        """Trains until something ends the run, and saves. A failure is raised after saving."""
        # Restoring may take long, and there is nothing new to save yet.
        for behaviour in self._behaviours.values():
            with self._signals.deferring(behaviour.store.checkpoint is None):
                behaviour.restore()
        for behaviour in self._behaviours.values():
            behaviour.start()
        self._roles.start(self._platform.editor_worker)
        try:
            outcome = self._train(callback)
        except Exception as error:
            reason = str(error) if isinstance(error, VolleyError) else describe_error(error)
            with suppress(Exception):
                self._finish(Outcome("failed", reason))
            raise
        self._finish(outcome)

    def _train(self, callback: Callback | None) -> Outcome:
        behaviours, next_report, to_evaluate = self._behaviours.values(), 0.0, deque[BehaviourRun]()
        while True:
            began = time.monotonic()
            for workers in self._controls.take_scalings():
                self._roles.scale_to(workers)
            self._follow_folder()
            if self._signals.reason is not None:
                return Outcome("stopped", self._signals.reason)
            if self._controls.stop_requested:
                return Outcome("stopped", "`volley stop`")
            if (polled := self._roles.poll()) is not None:
                self._score(polled)
                to_evaluate.extend(behaviours)
            self._evaluate(to_evaluate)
            if not to_evaluate:
                if (outcome := run_outcome(self._limits, [each.stats for each in behaviours])) is not None:
                    return outcome
                for behaviour in behaviours:
                    behaviour.continue_training()
            # A status is first written once it can say where the weights are, or why it cannot.
            has_begun = any(each.stats.seconds for each in behaviours) or self._poller.supervisor.restarts
            if began >= next_report and (self._roles.endpoint or has_begun):
                next_report = began + STATUS_SECONDS
                status = self._report()
                if callback is not None and callback(status):
                    return Outcome("stopped", "the callback")
            # In lockstep, the polls themselves wait for the roles' work.
            if to_evaluate or self._lockstep is None:
                time.sleep(max(0, began + TICK_SECONDS - time.monotonic()))

    def _evaluate(self, behaviours: deque[BehaviourRun]) -> None:
        """Removes each that it is done with. A repeatable run waits for one's evaluation after another's."""
        while behaviours:
            behaviours[0].evaluate()
            if self._lockstep is not None and behaviours[0].is_evaluating:
                break
            behaviours.popleft()
        if self._lockstep is not None:
            self._lockstep.held = bool(behaviours)

    def _set_up(self, plan: BehaviourPlan) -> BehaviourRun:
        store, number = self._stores.by_behaviour[plan.spec.name], len(self._behaviours)
        cpus, idle_cores = math.inf, None
        if self._platform.cluster.embedded:
            cpus, idle_cores = measure_machine().cpus / len(self._plan.behaviours), IdleCores()
        shared = SharedParts(self._poller, self._roles.hub, self._newest_policies, cpus, idle_cores)
        if self._lockstep is not None:
            shared = replace(shared, evaluation_cpus=1, clock=self._lockstep.clock)
        behaviour = BehaviourRun(
            plan, store, BehaviourRoleFactory(self._factory, plan, store.folder, number), shared
        )
        self._cleanup.callback(behaviour.close)
        self._behaviours[behaviour.name] = behaviour
        return behaviour

    def _make_matchmaker(self, seeds: Seeds) -> Matchmaker | None:
        playing = [each.contestant for each in self._behaviours.values() if each.contestant]
        if not playing:
            return None
        clock = time.monotonic if self._lockstep is None else self._lockstep.clock
        matchmaker = Matchmaker(playing, seeds.draw("pairings"), clock)
        self._roles.pairing_for = matchmaker.pair
        return matchmaker

    def _reporters_of(self, behaviour: BehaviourRun) -> list[Reporter]:
        store = behaviour.store
        return behaviour_reporters(
            store.folder, self._plan.config.report, store.follow_folder, behaviour.name
        )

    def _add_behaviour(self, spec: EnvSpec) -> None:
        """One that cannot be trained must not end the training of the others."""
        try:
            plan = plan_late_behaviour(self._plan, spec, self._platform, len(self._behaviours) + 1)
            [store] = self._stores.begin_within([plan])
            keep_recordings(plan.recordings, store.follow_folder())
        except (InputError, OSError) as error:
            log.warning("%s cannot be trained, so its agents get zero actions. %s", spec.name, error)
            self._roles.untrained.add(spec.name)
            return
        behaviour = self._set_up(plan)
        behaviour.open(self._reporters_of(behaviour))
        behaviour.follow_lessons(self._roles.lessons)
        behaviour.start()
        self._roles.add(behaviour.roles)

    def _newest_policies(self) -> dict[str, bytes]:
        return {name: each.roles.policy.data for name, each in self._behaviours.items() if each.roles.policy}

    def _follow_folder(self) -> None:
        with self._writer.tolerating_failure():
            if (folder := self._stores.root.follow_folder()).path != self._folder_path:
                self._folder_path = folder.path
                save_admin_token(folder, self._token)
        for behaviour in self._behaviours.values():
            behaviour.follow_folder()

    def _score(self, polled: PollResult) -> None:
        behaviours = self._behaviours
        share_of_run = share_of_limit(
            self._limits, total(each.stats.counts() for each in behaviours.values())
        )
        learners_started = all(each.roles.learner.state.started for each in behaviours.values())
        for name, finished in polled.episodes.items():
            behaviour = behaviours[name]
            if self._matchmaker is not None and behaviour.roles.learns:
                self._matchmaker.rate(each.episode for each in finished)
            if learners_started and behaviour.stats.counters.workers:
                behaviour.stats.start_clock()
            behaviour.stats.share_of_run = share_of_run
            behaviour.score(finished)
        self._pass_on_lessons()
        if self._matchmaker is not None:
            for index in filter(self._matchmaker.is_due, range(len(self._roles.workers))):
                self._roles.send_new_pairing(index)
        for spec in polled.new_behaviours.values():
            self._add_behaviour(spec)

    def _pass_on_lessons(self) -> None:
        """Each curriculum is in the latest lesson that any behaviour has reached."""
        behaviours, before = list(self._behaviours.values()), self._roles.lessons
        lessons = {
            setting: max(each.stats.lessons.current[setting] for each in behaviours)
            for setting in behaviours[0].stats.lessons.current
        }
        if lessons == before:
            return
        self._roles.lessons = lessons
        for behaviour in behaviours:
            behaviour.follow_lessons(lessons)
        for setting, curriculum in behaviours[0].stats.lessons.status().items():
            if curriculum.lesson != before.get(setting, curriculum.lesson):
                episodes = sum(
                    each.stats.lessons.status()[setting].starts[-1].episodes for each in behaviours
                )
                log.info("After episode %s, %s is in %s.", f"{episodes:,}", setting, lesson(curriculum))

    def _update_status(self) -> Status:
        roles = self._roles
        shared = Status(
            run_id=self._status.run_id,
            endpoint=roles.endpoint,
            control_endpoint=self._status.control_endpoint,
            workers=sum(worker.state.started for worker in roles.workers),
            workers_wanted=roles.workers_wanted,
            processes=tuple(roles.processes()),
            restarts=self._poller.supervisor.restarts,
        )
        statuses = {name: each.update_status(shared) for name, each in self._behaviours.items()}
        early = may_end_early(self._limits, [each.stats for each in self._behaviours.values()])
        self._status = self._time_left.add_to(run_status(statuses, self._plan.owner), has_other_rule=early)
        return self._status

    def _report(self) -> Status:
        status = self._update_status()
        for behaviour in self._behaviours.values():
            behaviour.report(status)
        if self._plan.owner is None:
            self._writer.report(status, None)
        return status

    def _finish(self, outcome: Outcome) -> None:
        behaviours = list(self._behaviours.values())
        for behaviour in behaviours:
            behaviour.stats.stop_clock()
        self._update_status()
        finisher = RunFinisher(behaviours, self._writer, self._signals, self._before_summary)
        finisher.finish(outcome, self._roles, self._limits)

    def _before_summary(self, status: Status) -> None:
        """A run that has its summary is never taken up again, even if it is killed a moment later."""
        self._status = status
        self._keep_output()

    def _keep_output(self) -> None:
        if (cluster := self._platform.cluster).embedded:
            with suppress(OSError):
                keep_output(cluster.output_files(), self._stores.root.follow_folder().logs)
