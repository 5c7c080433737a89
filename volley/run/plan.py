"""Turns what the user asked for into the finished plan of a run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from actors.envs.source import EnvArgument, EnvSource
from protos import policy_format, user_code
from protos.errors import InputError
from protos.spec import EnvSpec
from volley.cluster.resources import ClusterResources, Machine, Resources
from volley.config.algorithms import check_action_settings, ignored_settings
from volley.config.overrides import Overrides, resolve, value_overrides
from volley.config.schema import ClusterSettings, Config
from volley.files import user_path
from volley.planning import (
    EnvFacts,
    LearnerStart,
    RunPlan,
    chosen_algo,
    describe,
    draw_seed,
    examine_environment,
    fit_replay,
    layout_for,
    learner_task,
    probe,
    shard_bytes,
)
from volley.reports.formatting import count
from volley.run import preflight
from volley.run.curriculum_checks import check_curricula
from volley.run.demonstrations import find_recordings, recorded_transitions
from volley.store import inheritance
from volley.store.checkpoints import Checkpoint, load_learner_state
from volley.store.folder import RunFolder
from volley.store.policies import load_policy
from volley.store.storage import is_uri

log = logging.getLogger("volley")


@dataclass(frozen=True)
class RunRequest:
    """What the user asked for. On a resume, the overrides begin with the run's stored settings."""

    env: EnvArgument
    overrides: Sequence[Overrides]
    earlier: Config | None = None
    """On a resume, the settings that the run last had."""
    checkpoint: Checkpoint | None = None
    """On a resume, the checkpoint to continue from, if the run has one."""
    policy: Path | None = None
    """On a resume without a checkpoint, the run's own policy, if it has trained one."""
    folder: RunFolder | None = None
    """On a resume, the run's folder."""


class Platform(Protocol):
    """The machine or cluster that a run is planned for. `volley.run.ray_platform` has the real one."""

    def local_machine(self, settings: ClusterSettings) -> Machine | None:
        """This machine, if Ray has yet to be started on it for the run."""

    def connect(self, config: Config, workers: int | None) -> None:
        """Starts or joins Ray, unless that has been done."""

    def resources(self, needed: Resources | None = None) -> ClusterResources:
        """Measures the connected cluster, after a brief wait if what is `needed` is still taken."""

    def describe_editor(self, source: EnvSource, config: Config) -> EnvSpec:
        """Waits for the Unity editor, in a worker on the connected cluster."""


@dataclass(frozen=True)
class _Networks:
    """What the learner starts from, and the settings that follow from that."""

    start: LearnerStart
    agents: str
    init: str | None
    has_encoders: bool = False
    """The checkpoint was trained with some, or the policy has a graph."""


@dataclass(frozen=True)
class _Allocation:
    """What the run gets of the machine or cluster."""

    workers: int
    learner_gpus: int
    capacity: int


def plan_run(request: RunRequest, platform: Platform) -> RunPlan:
    """Gathers the facts, refuses what cannot work, and then builds the config.

    Everything that can be checked without Ray is checked before `platform.connect`, because starting Ray
    takes seconds. Only the editor needs Ray earlier.
    """
    overrides = [*_inherited_overrides(request), *request.overrides]
    earlier_demos = request.earlier.run.demos if request.earlier else ()
    recordings = find_recordings(resolve(overrides).run.demos, earlier_demos, request.folder)
    env = examine_environment(request.env, overrides, lambda source: _describe(source, overrides, platform))
    asked, in_editor = env.config, env.source.kind == "editor"
    check_action_settings(asked, env.spec)
    check_curricula(env)
    networks = _find_networks(request, env)
    for name, cause in ignored_settings(asked).items():
        log.warning("%s has no effect with %s.", name, cause)
    preflight.check_agents(networks.agents, env.spec)
    if not in_editor:
        preflight.check_rendering(env.source, asked.evaluation)
    of_networks = {"learner.agents": networks.agents, "learner.encoder": _encoder(asked.learner.encoder)}
    task = learner_task(
        resolve([*env.overrides, value_overrides(of_networks, "the plan")]), env.spec, networks.start
    )
    demonstrations = recorded_transitions(recordings, env.spec, task.settings)
    if task.has_encoders or networks.has_encoders:
        preflight.check_encoders(task)
    allocation = _allocate(env, networks.agents, platform)

    storage, cameras = asked.checkpoint.storage, env.spec.has_cameras
    decided = of_networks | {
        "run.seed": draw_seed() if asked.run.seed is None else asked.run.seed,
        "run.init": networks.init,
        "run.demos": tuple(recordings),
        "learner": asked.learner.device_defaults(gpu=allocation.learner_gpus > 0, cameras=cameras),
        "replay.capacity": allocation.capacity,
        "worker.workers": allocation.workers,
        "evaluation.episodes": 0 if in_editor else asked.evaluation.episodes,
        "checkpoint.storage": storage if storage is None or is_uri(storage) else _absolute(storage),
    }
    # Ray does not hide a GPU from an actor that it did not grant one.
    device = asked.learner.device if allocation.learner_gpus else "cpu"
    config = resolve([*env.overrides, value_overrides(decided | {"learner.device": device}, "the plan")])
    if cameras and device == "cpu":
        preflight.report_pixel_rate(replace(task, settings=config.learner))
    return RunPlan(
        config=config,
        stored_config=resolve([*env.overrides, value_overrides(decided | {"run.dir": None}, "the plan")]),
        source=env.source,
        spec=env.spec,
        learner_gpus=allocation.learner_gpus,
        learner_start=networks.start,
        recordings=recordings,
        demonstrations=demonstrations,
    )


def _inherited_overrides(request: RunRequest) -> list[Overrides]:
    """A new run that is given a run folder as --init takes some of that run's settings."""
    if request.earlier is not None or (init := resolve(request.overrides).run.init) is None:
        return []
    path = user_path(init)
    if (run := inheritance.settings_of(path)) is None:
        return []
    return [
        inheritance.environment_overrides(run, request.env, path),
        inheritance.network_overrides(run, chosen_algo(request.overrides), path),
    ]


def _describe(source: EnvSource, overrides: Sequence[Overrides], platform: Platform) -> EnvSpec:
    if source.kind != "editor":
        return probe(source)
    asked = resolve(overrides)
    if (asked.worker.workers or 1) > 1:
        raise InputError("The editor can serve only one worker. Give --workers 1, or train a build.")
    platform.connect(asked, 1)
    # A missing GPU is refused before the user is asked to press Play.
    platform.resources().learner_gpus(asked.learner.device)
    return platform.describe_editor(source, asked)


def _find_networks(request: RunRequest, env: EnvFacts) -> _Networks:
    """The learner starts from the run's checkpoint, its own policy, --init or nothing, in that order."""
    agents, init, checkpoint = env.config.learner.agents, env.config.run.init, request.checkpoint
    if request.earlier is not None:
        if checkpoint is not None:
            preflight.check_resumable(env.config, env.spec, request.earlier, checkpoint)
            episodes = checkpoint.manifest.progress.counts.episodes
            log.info("Resuming from %s, at episode %s.", checkpoint.folder, f"{episodes:,}")
            start = LearnerStart(state=checkpoint.learner_state())
            return _Networks(start, agents, init, request.earlier.learner.encoder is not None)
        if request.policy is None:
            log.warning("The run has no checkpoint yet, so it starts from its beginning.")
        else:
            log.warning("The run has no checkpoint yet, so it goes on from its policy, with new critics.")
    path = request.policy or (None if init is None else user_path(init))
    if path is None:
        return _Networks(LearnerStart(), agents, None)
    policy = load_policy(path).fitted_to(env.spec)
    preflight.check_trainable(policy, path)
    if not policy.shared and agents == "shared":
        if any("learner.agents" in given.keys() for given in request.overrides):  # noqa: SIM118
            raise InputError(
                f"{path} has a network for each agent, so they cannot share one. "
                "Use --agents independent or --agents maddpg."
            )
        agents = "independent"
    start = LearnerStart(
        policy=policy_format.encode(replace(policy, updates=0)),
        critics=load_learner_state(path) if path.is_dir() else None,
    )
    return _Networks(start, agents, init and _absolute(init), bool(policy.graph_networks))


def _encoder(name: str | None) -> str | None:
    """A file's name is made absolute, as `_absolute` explains."""
    if name is not None and not user_code.names_callable(name):
        raise InputError(
            f"learner.encoder cannot be {name!r}. Name a class or a function in a file or a module, as in "
            "net.py:MyNet."
        )
    if name is not None and name.startswith("__main__:"):
        raise InputError(
            f"learner.encoder cannot be {name!r}, because the learner runs in a process of its own. Put the "
            "class in a file, and name it as in net.py:MyNet."
        )
    return name and user_code.anchored(name)


def _allocate(env: EnvFacts, agents: str, platform: Platform) -> _Allocation:
    """Checks this machine before Ray starts on it, and a cluster once it has been joined."""
    asked, shards = env.config, env.config.replay.shards
    replay, layout = asked.replay, layout_for(env.spec, agents)
    workers = 1 if env.source.kind == "editor" else asked.worker.workers
    if (machine := platform.local_machine(asked.cluster)) is not None:
        replay = fit_replay(replay, layout, machine.available_bytes)
        machine.check_replay(shard_bytes(replay, layout) * shards)
        workers = workers or machine.default_workers(asked.cluster)
        machine.check_workers(workers)
    log.info("%s", _introduction(env, agents))
    platform.connect(asked, workers)
    cluster = platform.resources()
    gpus = cluster.learner_gpus(asked.learner.device)
    workers = workers or cluster.default_workers()
    if cluster.is_limited:
        cluster = platform.resources(cluster.needed_for(workers, gpus))
    cluster.check_workers(workers, gpus)
    if cluster.is_limited:
        replay = fit_replay(replay, layout, cluster.memory_for(shards))
    cluster.check_replay(shard_bytes(replay, layout), shards)
    if layout.frame_size or replay.capacity != asked.replay.capacity:
        size = f"{shard_bytes(replay, layout) * shards / 2**30:,.1f} GiB"
        log.info(
            "Replay keeps %s (replay.capacity), in up to %s.", count(replay.capacity, "transition"), size
        )
    return _Allocation(workers=workers, learner_gpus=gpus, capacity=replay.capacity)


def _introduction(env: EnvFacts, agents: str) -> str:
    config, goal = env.config, "no target"
    if config.stop.target is not None:
        goal = f"target {config.stop.target:g} over {count(config.score.window, 'episode')}"
    elif config.stop.target_evaluation is not None:
        goal = f"target {config.stop.target_evaluation:g} without noise"
    return f"{describe(env.spec)}; {goal}. Learning with {config.learner.algo}, {agents} agents."


def _absolute(path: str) -> str:
    """A stored path has to mean the same when the run is resumed from another folder."""
    return str(user_path(path).resolve())
