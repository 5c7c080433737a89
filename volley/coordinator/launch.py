"""Starts or resumes a run: opens its store, has it planned, and hands it to the coordinator."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from actors.envs.source import EnvArgument
from volley.config.overrides import Overrides, resolve
from volley.config.schema import Config
from volley.coordinator.behaviour_stats import BehaviourStats
from volley.coordinator.disk_need import tell_disk_need
from volley.coordinator.last_call import last_call
from volley.coordinator.loop import Callback, Coordinator
from volley.coordinator.ray_platform import RayPlatform
from volley.coordinator.run_totals import run_limits, run_outcome
from volley.coordinator.signals import Signals
from volley.messages import log_file, notices
from volley.planning.planner import RunRequest, plan_run
from volley.planning.plans import RunPlan
from volley.planning.preflight import check_target_evaluation
from volley.planning.recordings import keep_recordings
from volley.reports.formatting import count
from volley.rpc.access import Access
from volley.rpc.addresses import check_address_free
from volley.store.behaviour_stores import BehaviourStores
from volley.store.free_folders import check_unused, holds_run
from volley.store.reader import Run, load_run
from volley.store.run_store import RunStore
from volley.store.summary_files import read_status
from volley_core.errors import InputError

log = logging.getLogger("volley")


class Launcher:
    """Runs one command. `on_end` is given the saved run, before a signal that stopped it is raised again.

    With `concludes`, a run that was stopped just as it met a stop rule is resumed, so that it ends by that
    rule and its last policy is evaluated.
    """

    def __init__(
        self,
        overrides: Sequence[Overrides],
        callback: Callback | None = None,
        on_end: Callable[[Run], None] | None = None,
        *,
        signals: Signals | None = None,
        concludes: bool = False,
    ) -> None:
        self._layers, self._asked = overrides, resolve(overrides)
        self._callback, self._on_end, self._concludes = callback, on_end, concludes
        self._cleanup, self._signals = ExitStack(), signals or Signals()
        self._platform = RayPlatform(self._signals, self._cleanup)

    def train(self, env: EnvArgument, *, overwrite: bool = False, resume_if_exists: bool = False) -> Run:
        if resume_if_exists:
            places = (self._asked.run.dir, self._asked.checkpoint.storage)
            if overwrite or not any(places):
                raise InputError(
                    "--resume-if-exists needs --run-dir or checkpoint.storage, and no --overwrite."
                )
            for place in places:
                if place is not None and holds_run(place):
                    return self.resume(place, env)
            # A run that was killed before it recorded its settings has nothing to resume from.
            overwrite = True
        return self._launch(lambda: self._start_new(env, overwrite))

    def resume(self, place: str, env: EnvArgument | None = None) -> Run:
        if not holds_run(place):
            raise InputError(f"{place} holds no run. Give a run folder, or the run's checkpoint.storage.")
        return self._launch(lambda: self._continue(place, env))

    def _launch(self, work: Callable[[], RunStore]) -> Run:
        with self._signals, notices(quiet=self._asked.report.progress == "quiet"):
            with self._cleanup:
                store = work()
            run = load_run(store.folder.path)
            if self._on_end is not None:
                self._on_end(run)
            self._signals.raise_if_received()
        return run

    def _start_new(self, env: EnvArgument, overwrite: bool) -> RunStore:
        check_unused(self._asked, overwrite=overwrite)
        check_target_evaluation(env, self._asked)
        access = _check_access(self._asked)
        plan = plan_run(RunRequest(env, self._layers), self._platform)
        self._signals.defer()
        name = "-".join(plan.env.specs)
        store = self._cleanup.enter_context(RunStore.create(plan.config, name, overwrite=overwrite))
        self._run(plan, BehaviourStores(store, self._cleanup), access)
        return store

    def _continue(self, place: str, env: EnvArgument | None) -> RunStore:
        run = self._cleanup.enter_context(RunStore.reopen(place, env, self._layers))
        store, asked = run.store, resolve(run.overrides)
        stores = BehaviourStores(store, self._cleanup)
        stores.reopen(run, self._layers)
        owner, parts = store.metadata.owner, [*stores.reopened.values()]
        if owner is not None or not parts:
            parts.append(run)
        stats = [BehaviourStats(resolve(each.overrides), each.store.start) for each in parts]
        has_ended = store.folder.summary.is_file()
        if self._concludes and load_run(store.folder.path).state in ("stopped", "failed"):
            has_ended = False
        if has_ended and (outcome := run_outcome(run_limits(asked, owner), stats)):
            log.warning(
                "The run has already ended: %s. To train on, raise that, or add --set stop.past_target=true "
                "if it is solved. Limits count from the run's beginning.",
                outcome.reason,
            )
            if self._callback is not None and (status := read_status(store.folder)) is not None:
                self._callback(status)
            return store
        access = _check_access(asked)
        request = RunRequest(env or run.earlier.env.name, run.overrides, run, stores.reopened)
        plan = plan_run(request, self._platform)
        self._signals.defer()
        self._run(plan, stores, access)
        return store

    def _run(self, plan: RunPlan, stores: BehaviourStores, access: Access) -> None:
        config, folder = plan.config, stores.root.folder
        _begin(plan, stores)
        self._cleanup.enter_context(log_file(lambda: folder.logs / "volley.log"))
        shards = sum(each.config.replay.shards for each in plan.behaviours)
        roles = f"{count(config.worker.workers or 0, 'worker')}, {count(shards, 'shard')}"
        log.info("Run folder %s, seed %s, %s.", folder.path, config.run.seed, roles)
        tell_disk_need(plan, stores)
        coordinator = Coordinator(plan, self._platform, stores, access, self._signals, self._cleanup)
        with last_call(self._callback, lambda: coordinator.status):
            coordinator.run(self._callback)


def _begin(plan: RunPlan, stores: BehaviourStores) -> None:
    root, within = stores.root, [each for each in plan.behaviours if each.spec.name != plan.owner]
    owner = next((each for each in plan.behaviours if each.spec.name == plan.owner), None)
    keep_recordings(owner.recordings if owner else {}, root.follow_folder())
    root.begin(plan.stored_config, plan.derived)
    if owner is not None:
        stores.begin_in_root(owner.spec, may_grow=plan.may_grow)
    if within:
        for each, store in zip(within, stores.begin_within(within), strict=True):
            keep_recordings(each.recordings, store.follow_folder())


def _check_access(config: Config) -> Access:
    """Reads the run's tokens and certificates, and refuses addresses that are taken."""
    access = Access.from_settings(config.serve)
    check_address_free(config.serve.address)
    check_address_free(config.serve.control_address)
    return access
