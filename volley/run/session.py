"""One stretch of training, from the user's words to a saved run: a new run, or one that goes on."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from actors.envs.source import EnvArgument, EnvSource
from learner.messages import LearnerTask
from protos.errors import InputError
from protos.spec import EnvSpec
from volley.config.layers import Layer, file_layer, resolve, values_layer
from volley.config.schema import Config
from volley.files import user_path
from volley.messages import log_file, notices
from volley.planning import Plan, describe, draw_seed, make_plan, probe
from volley.reports.formatting import count
from volley.rpc.access import Access, check_address_free
from volley.run import checks, premises
from volley.run.casting import Seeds
from volley.run.cluster import Cluster
from volley.run.coordinator import Callback, Coordinator
from volley.run.editor import open_editor
from volley.run.embedded import keep_output
from volley.run.joining import connect
from volley.run.premises import Premises
from volley.run.signals import Signals
from volley.scoring import verdict
from volley.store import inheritance, ownership
from volley.store.folder import RunFolder
from volley.store.run import Run, load_run
from volley.store.storage import is_uri

log = logging.getLogger("volley")


class Session:
    """`on_end` is given the saved run, before any signal that stopped it is raised again."""

    def __init__(
        self,
        layers: Sequence[Layer],
        callback: Callback | None = None,
        on_end: Callable[[Run], None] | None = None,
    ) -> None:
        self._layers, self._callback, self._on_end = list(layers), callback, on_end
        self._given = {key for layer in layers for key in layer.keys()}  # noqa: SIM118
        self._stack = ExitStack()
        self._signals = Signals()
        self._cluster: Cluster | None = None
        self._editor_worker: Any = None

    def train(self, env: EnvArgument, *, overwrite: bool = False, resume_if_exists: bool = False) -> Run:
        draft = resolve(self._layers)
        if resume_if_exists:
            if overwrite or not (draft.run.dir or draft.checkpoint.storage):
                raise InputError(
                    "--resume-if-exists needs --run-dir or checkpoint.storage, and no --overwrite."
                )
            for place in (draft.run.dir, draft.checkpoint.storage):
                if place is not None and premises.holds_run(place):
                    return self.resume(place, env)
            # A run that was killed before it recorded its settings has nothing to go on from.
            overwrite = True
        return self._conduct(draft, lambda: self._begin(env, draft, overwrite))

    def resume(self, place: str, env: EnvArgument | None = None) -> Run:
        draft = resolve(self._layers)
        if not premises.holds_run(place):
            raise InputError(f"{place} holds no run. Give a run folder, or the run's checkpoint.storage.")
        return self._conduct(draft, lambda: self._go_on(place, env, draft.run.dir))

    def _conduct(self, draft: Config, work: Callable[[], RunFolder]) -> Run:
        with self._signals, notices(quiet=draft.report.progress == "quiet"):
            with self._stack:
                folder = work()
            run = load_run(folder.path)
            if self._on_end is not None:
                self._on_end(run)
            self._signals.raise_if_received()
        return run

    def _begin(self, env: EnvArgument, draft: Config, overwrite: bool) -> RunFolder:
        premises.check_unused(draft, overwrite=overwrite)
        access = _access(draft)
        layers = self._layers
        if draft.run.init is not None and (
            run := inheritance.settings_of(source := user_path(draft.run.init))
        ):
            layers = [
                inheritance.environment_layer(run, env, source),
                inheritance.network_layer(run, source),
                *layers,
            ]
        plan = self._plan(env, layers)
        plan, policy, critics = checks.initial_networks(plan, agents_chosen="learner.agents" in self._given)
        plan = self._find_room(checks.settle(plan))
        place = self._stack.enter_context(premises.claim(plan.config, plan.spec.name, overwrite=overwrite))
        return self._run(plan, place, access, replace(_task(plan, place), policy=policy, critics=critics))

    def _go_on(self, source: str, env: EnvArgument | None, wanted_dir: str | None) -> RunFolder:
        folder, moved = RunFolder(user_path(source)), {}
        if is_uri(source) or (wanted_dir and user_path(wanted_dir).resolve() != folder.path.resolve()):
            folder = RunFolder(user_path(wanted_dir)) if wanted_dir else ownership.new_folder("resumed")
            premises.download(source, folder)
            moved = {"checkpoint.storage": source}
        self._stack.enter_context(ownership.locked(folder))
        # The cluster that the run last had may be gone.
        layers = [file_layer(folder.config), values_layer(moved | {"cluster.address": None}, "the resume")]
        earlier, config = resolve(layers), resolve(layers := layers + self._layers)
        if env is not None and not inheritance.is_same_env(earlier, env):
            raise InputError(
                f"The run in {source} trains in {earlier.env.name}, not in {env}. Give that environment, or "
                "start a new run in another folder."
            )
        place = premises.reclaim(folder, config, earlier.checkpoint.storage)
        start = place.progress
        solved = start.solved_at is not None and start.solved_target == config.stop.target
        if (ended := verdict(config.stop, start.counts, solved)) and folder.summary.is_file():
            log.warning(
                "The run has already ended: %s. To train on, raise that, or add --set stop.past_target=true "
                "if it is solved. Limits count from the run's beginning.",
                ended[1],
            )
            return folder
        access = _access(config)
        plan = self._plan(env or earlier.env.name, layers)
        policy = critics = None
        if place.checkpoint is None:
            log.warning("The run has no checkpoint yet, so it starts from its beginning.")
            plan, policy, critics = checks.initial_networks(plan, agents_chosen=True)
        else:
            checks.check_continuation(plan, earlier, place.checkpoint)
            log.info(
                "Resuming from %s, at episode %s.", place.checkpoint.folder, f"{start.counts.episodes:,}"
            )
        plan = self._find_room(checks.settle(plan))
        state = place.checkpoint.learner_state() if place.checkpoint else None
        task = replace(
            _task(plan, place), updates=start.counts.updates, state=state, policy=policy, critics=critics
        )
        return self._run(plan, place, access, task)

    def _plan(self, env: EnvArgument, layers: Sequence[Layer]) -> Plan:
        def look(source: EnvSource) -> EnvSpec:
            if source.kind != "editor":
                return probe(source)
            config = resolve(layers)
            if (config.worker.workers or 1) > 1:
                raise InputError(
                    "The editor can serve only one worker. Leave out --workers, or train a build."
                )
            seed = Seeds(draw_seed() if config.run.seed is None else config.run.seed).draw("worker")
            self._editor_worker, spec = open_editor(source, self._connect(config), seed)
            return spec

        return make_plan(env, layers, look)

    def _connect(self, config: Config) -> Cluster:
        if self._cluster is None:
            processes = 2 + config.replay.shards + (config.worker.workers or 1)
            # Ray cannot clean up after a start that was cut short.
            with self._signals.deferring():
                self._cluster = self._stack.enter_context(connect(config, processes))
        return self._cluster

    def _find_room(self, plan: Plan) -> Plan:
        log.info("%s", _opening(plan))
        cluster = self._connect(plan.config)
        workers = plan.config.worker.workers or cluster.default_workers()
        cluster.check_room(workers)
        cluster.check_memory(plan.shard_bytes, plan.config.replay.shards)
        self._signals.defer()
        if cluster.gpus:
            plan = plan.having("learner", **plan.config.learner.gpu_defaults())
        return plan.having("worker", workers=workers)

    def _run(self, plan: Plan, place: Premises, access: Access, task: LearnerTask) -> RunFolder:
        assert self._cluster is not None
        config, folder = plan.config, place.folder
        place.open_for(config)
        self._stack.enter_context(log_file(folder.logs / "volley.log"))
        if self._cluster.logs is not None:
            self._stack.callback(keep_output, self._cluster.logs, folder.logs)
        roles = f"{count(config.worker.workers or 0, 'worker')}, {count(config.replay.shards, 'shard')}"
        log.info("Run folder %s, seed %s, %s.", folder.path, config.run.seed, roles)
        coordinator = Coordinator(plan, self._cluster, place, access, self._signals, self._stack)
        coordinator.run(task, self._callback, self._editor_worker)
        return folder


def _access(config: Config) -> Access:
    access = Access.from_settings(config.serve)
    check_address_free(config.serve.address)
    check_address_free(config.serve.control_address)
    return access


def _task(plan: Plan, place: Premises) -> LearnerTask:
    config = plan.config
    return LearnerTask(
        config.learner,
        plan.spec,
        plan.layout,
        run_id=place.ledger.identity.run_id,
        prioritised=config.replay.prioritised,
        fine_tune=config.run.init is not None,
    )


def _opening(plan: Plan) -> str:
    config = plan.config
    goal = "no target"
    if config.stop.target is not None:
        goal = f"target {config.stop.target:g} over {count(config.score.window, 'episode')}"
    return (
        f"{describe(plan.spec)}; {goal}. Learning with {config.learner.algo}, {config.learner.agents} agents."
    )
