"""Decides what a run gets of the machine or the cluster."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from actors.envs.source import EnvSource
from volley.cluster.resources import ClusterResources, Machine, Resources
from volley.config.defaults import Hardware
from volley.config.schema import ClusterSettings, Config
from volley.planning import repeating
from volley.planning.behaviour_draft import BehaviourDraft
from volley.planning.environment import Specs
from volley.planning.plans import BehaviourPlan
from volley.reports.formatting import count
from volley_core.errors import InputError

log = logging.getLogger("volley")


class Platform(Protocol):
    """The machine or cluster that a run is planned for. `RayPlatform` is the real one."""

    def local_machine(self, settings: ClusterSettings) -> Machine | None:
        """This machine, if Ray has yet to be started on it for the run."""

    def connect(self, config: Config, workers: int | None, behaviours: int = 1) -> None:
        """Starts or joins Ray, unless that has been done."""

    def resources(self, needed: Resources | None = None) -> ClusterResources:
        """Measures the connected cluster, after a brief wait if what is `needed` is still taken."""

    def describe_editor(self, source: EnvSource, config: Config) -> Specs:
        """Waits for the Unity editor, in a worker on the connected cluster."""


def allocate(drafts: Sequence[BehaviourDraft], platform: Platform) -> tuple[BehaviourPlan, ...]:
    """Finishes the drafts, which share the workers and the GPU, and each have memory for replay.

    It checks this machine before Ray starts on it, and a cluster once it has been joined.
    """
    asked, memory_bytes = drafts[0].plan.config, math.inf
    workers = 1 if drafts[0].plan.source.kind == "editor" else asked.worker.workers
    if asked.run.repeatable:
        return _allocate_repeatably(drafts, platform)
    if (machine := platform.local_machine(asked.cluster)) is not None:
        memory_bytes = _memory_on_machine(drafts, machine)
        workers = workers or machine.default_workers(asked.cluster)
        machine.check_workers(workers)
    log.info("%s", "\n".join(draft.introduction for draft in drafts))
    platform.connect(asked, workers, len(drafts))
    cluster = platform.resources()
    gpus = cluster.learner_gpus(asked.learner.device)
    workers = workers or cluster.default_workers()
    if cluster.is_limited:
        cluster = platform.resources(cluster.needed_for(workers, gpus))
    cluster.check_workers(workers, gpus)
    # Ray counts shares of a GPU in steps of 0.0001.
    share = math.floor(10_000 * gpus / len(drafts)) / 10_000
    hardware = Hardware(gpus > 0, memory_bytes, workers)
    return tuple(draft.finish(_fit(draft, hardware, cluster, len(drafts)), share) for draft in drafts)


def allocate_late(
    draft: BehaviourDraft, platform: Platform, workers: int | None, behaviours: int
) -> BehaviourPlan:
    """For a behaviour that joins a live run. `behaviours` includes it. Any GPU is taken already."""
    if draft.plan.config.run.repeatable:
        return _finish_repeatably(draft, workers)
    machine = platform.local_machine(draft.plan.config.cluster)
    memory_bytes = math.inf if machine is None else _memory_on_machine([draft], machine)
    hardware = Hardware(memory_bytes=memory_bytes, workers=workers)
    return draft.finish(_fit(draft, hardware, platform.resources(), behaviours), learner_gpus=0)


def _allocate_repeatably(drafts: Sequence[BehaviourDraft], platform: Platform) -> tuple[BehaviourPlan, ...]:
    """No default follows what is free at the moment, so there is one worker unless more were asked for."""
    repeating.check_repeatable(drafts)
    asked = drafts[0].plan.config
    workers = asked.worker.workers or 1
    log.info("%s", "\n".join(draft.introduction for draft in drafts))
    plans = tuple(_finish_repeatably(draft, workers) for draft in drafts)
    if (machine := platform.local_machine(asked.cluster)) is not None:
        machine.check_replay(sum(plan.replay_bytes for plan in plans))
        machine.check_workers(workers)
    platform.connect(asked, workers, len(drafts))
    if not platform.resources().embedded:
        raise InputError(
            "run.repeatable cannot hold on a Ray cluster, whose nodes may differ. Let Volley start Ray "
            "itself, without --address, `ray job submit` or ray.init()."
        )
    return plans


def _finish_repeatably(draft: BehaviourDraft, workers: int | None) -> BehaviourPlan:
    config = draft.plan_on(Hardware(memory_bytes=repeating.MEMORY_BYTES, workers=workers)).config
    return repeating.in_lockstep(draft.finish(config, learner_gpus=0))


def _memory_on_machine(drafts: Sequence[BehaviourDraft], machine: Machine) -> float:
    each = Hardware(memory_bytes=machine.available_bytes / len(drafts))
    machine.check_replay(sum(draft.plan_on(each).replay_bytes for draft in drafts))
    return each.memory_bytes


def _fit(draft: BehaviourDraft, hardware: Hardware, cluster: ClusterResources, behaviours: int) -> Config:
    """The behaviour's settings on its part of the cluster."""
    asked = draft.plan.config.replay
    if cluster.is_limited:
        on_nodes = cluster.memory_for(asked.shards * behaviours) / behaviours
        hardware = replace(hardware, memory_bytes=min(hardware.memory_bytes, on_nodes))
    plan = draft.plan_on(hardware)
    cluster.check_replay(plan.shard_bytes, asked.shards)
    if plan.layout.frame_size or plan.config.replay.capacity != asked.capacity:
        log.info(
            "Replay keeps %s%s (replay.capacity), in up to %s GiB.",
            count(plan.config.replay.capacity, "transition"),
            f" of {plan.spec.name}" if behaviours > 1 else "",
            f"{plan.replay_bytes / 2**30:,.1f}",
        )
    return plan.config
