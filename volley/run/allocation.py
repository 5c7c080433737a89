"""Decides what a run gets of the machine or the cluster."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from actors.envs.source import EnvSource
from protos.transitions import TransitionLayout
from replay_server.settings import ReplaySettings
from volley.cluster.resources import ClusterResources, Machine, Resources
from volley.config.schema import ClusterSettings, Config
from volley.planning.environment import Specs
from volley.planning.plans import Plan, shard_bytes
from volley.reports.formatting import count

REPLAY_MEMORY_SHARE = 1 / 3
"""The rest is for the other roles, the players, and the file cache that checkpoints fill."""

log = logging.getLogger("volley")


class Platform(Protocol):
    """The machine or cluster that a run is planned for. `volley.run.ray_platform` has the real one."""

    def local_machine(self, settings: ClusterSettings) -> Machine | None:
        """This machine, if Ray has yet to be started on it for the run."""

    def connect(self, config: Config, workers: int | None, behaviours: int = 1) -> None:
        """Starts or joins Ray, unless that has been done."""

    def resources(self, needed: Resources | None = None) -> ClusterResources:
        """Measures the connected cluster, after a brief wait if what is `needed` is still taken."""

    def describe_editor(self, source: EnvSource, config: Config) -> Specs:
        """Waits for the Unity editor, in a worker on the connected cluster."""


@dataclass(frozen=True)
class Allocation:
    """What a run gets. Its behaviours share the workers and the GPU, and each has a capacity of replay."""

    workers: int
    learner_gpus: int
    capacities: tuple[int, ...]


def allocate(plans: Sequence[Plan], platform: Platform, introduction: str) -> Allocation:
    """Checks this machine before Ray starts on it, and a cluster once it has been joined."""
    asked = plans[0].config
    workers = 1 if plans[0].source.kind == "editor" else asked.worker.workers
    replays = [plan.config.replay for plan in plans]
    if (machine := platform.local_machine(asked.cluster)) is not None:
        replays = _fit_to_machine(plans, machine)
        workers = workers or machine.default_workers(asked.cluster)
        machine.check_workers(workers)
    log.info("%s", introduction)
    platform.connect(asked, workers, len(plans))
    cluster = platform.resources()
    gpus = cluster.learner_gpus(asked.learner.device)
    workers = workers or cluster.default_workers()
    if cluster.is_limited:
        cluster = platform.resources(cluster.needed_for(workers, gpus))
    cluster.check_workers(workers, gpus)
    capacities = [
        _fit_to_cluster(plan, replay, cluster, len(plans))
        for plan, replay in zip(plans, replays, strict=True)
    ]
    return Allocation(workers, gpus, tuple(capacities))


def late_capacity(plan: Plan, platform: Platform, behaviours: int) -> int:
    """The capacity of replay for a behaviour that joins a live run. `behaviours` includes it."""
    machine = platform.local_machine(plan.config.cluster)
    replay = plan.config.replay if machine is None else _fit_to_machine([plan], machine)[0]
    return _fit_to_cluster(plan, replay, platform.resources(), behaviours)


def _fit_to_machine(plans: Sequence[Plan], machine: Machine) -> list[ReplaySettings]:
    share = machine.available_bytes / len(plans)
    replays = [_fit_to_memory(plan.config.replay, plan.layout, share) for plan in plans]
    machine.check_replay(
        sum(_bytes(replay, plan.layout) for plan, replay in zip(plans, replays, strict=True))
    )
    return replays


def _fit_to_cluster(plan: Plan, replay: ReplaySettings, cluster: ClusterResources, behaviours: int) -> int:
    layout = plan.layout
    if cluster.is_limited:
        replay = _fit_to_memory(replay, layout, cluster.memory_for(replay.shards * behaviours) / behaviours)
    cluster.check_replay(shard_bytes(replay, layout), replay.shards)
    if layout.frame_size or replay.capacity != plan.config.replay.capacity:
        log.info(
            "Replay keeps %s%s (replay.capacity), in up to %s GiB.",
            count(replay.capacity, "transition"),
            f" of {plan.spec.name}" * (behaviours > 1),
            f"{_bytes(replay, layout) / 2**30:,.1f}",
        )
    return replay.capacity


def _fit_to_memory(replay: ReplaySettings, layout: TransitionLayout, memory_bytes: float) -> ReplaySettings:
    """Lowers a capacity that nobody has given until replay takes its share of that memory."""
    fitting = replay.shard_capacity * REPLAY_MEMORY_SHARE * memory_bytes / shard_bytes(replay, layout)
    if "capacity" in replay.model_fields_set or fitting >= replay.capacity:
        return replay
    return replay.model_copy(update={"capacity": max(int(fitting) // 1000 * 1000, replay.warmup, 1)})


def _bytes(replay: ReplaySettings, layout: TransitionLayout) -> int:
    return shard_bytes(replay, layout) * replay.shards
