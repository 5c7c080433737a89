"""Plans a run that `run.repeatable` asks for, and refuses what could not be repeated."""

import hashlib
import logging
import math
import random
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from actors.controller import Controller
from actors.envs.interface import Ends, Launch, Step
from actors.envs.source import EnvSource
from actors.rollout import Rollout
from actors.settings import ExplorationSettings
from learner.settings import FETCH_BYTES
from volley.config.schema import Config
from volley.planning.environment import blaming_input
from volley.planning.plans import BehaviourPlan, Plan
from volley_core.errors import InputError
from volley_core.lockstep import open_seeded
from volley_core.transitions import Transitions

MEMORY_BYTES = 6 * 2**30
"""Each behaviour's defaults go by this, since the memory that is free changes from run to run."""
ITERATION_FETCHES = 4
"""An iteration's transitions earn so many. Policies are then about as fresh as in any other run."""
TRIAL_STEPS = 200

log = logging.getLogger("volley")


def check_repeatable(plans: Sequence[Plan]) -> None:
    """Takes those of all behaviours."""
    for plan in plans:
        if (obstacle := _obstacle(plan.config, plan.source)) is not None:
            raise InputError(f"run.repeatable cannot hold {obstacle}.")
    source = plans[0].source
    if source.kind != "task" and _trial(source) != _trial(source):
        raise InputError(
            f"run.repeatable cannot hold, because {source.name} played differently twice with the same seed "
            "and actions. Let it draw only from a generator that `reset(seed=...)` seeds, such as "
            "`self.np_random`, or from the global `random` or `np.random`. A space's `sample()` needs its "
            "`seed()` first."
        )
    if plans[0].config.stop.max_seconds is not None:
        log.warning(
            "Warning: stop.max_seconds ends each run at another point, so only the episodes until then "
            "repeat. For the same last policy, stop by --max-transitions, --max-episodes or a target."
        )


def in_lockstep(plan: BehaviourPlan) -> BehaviourPlan:
    """With counts in place of all that would follow the roles' speeds, or was drawn without the seed."""
    learner, worker = plan.config.learner, plan.config.worker
    floor = plan.config.replay.min_samples_per_insert or 1
    rows = min(ITERATION_FETCHES * plan.fetch_rows / floor, FETCH_BYTES / plan.layout.row_bytes)
    values = {
        "worker.chunk_rows": worker.chunk_rows or math.ceil(rows / (worker.workers or 1)),
        "replay.max_samples_per_insert": floor,
        "learner.threads": learner.threads or 1,
        "learner.compile": "on" if learner.compile == "on" else "off",
        "learner.publish_seconds": sys.float_info.max,
    }
    recorded = None if plan.demonstrations is None else _renumbered(plan.demonstrations)
    return replace(plan, config=plan.config.with_values(values), demonstrations=recorded)


def _obstacle(config: Config, source: EnvSource) -> str | None:
    """What is in the way, and what to do about it."""
    if source.kind == "editor":
        return "in the Unity editor. Train a build"
    if config.learner.device == "cuda":
        return "with --device cuda, since a GPU adds up in no fixed order. Use --device cpu"
    if config.replay.on_device:
        return "with replay.on_device, whose size follows the free memory. Leave that out"
    if config.replay.min_samples_per_insert is None:
        return "without replay.min_samples_per_insert, which sets the updates for each transition. Give one"
    if config.run.snapshot_seconds is not None:
        return "with run.snapshot_seconds. Use run.snapshot_episodes"
    criteria = (lesson.until for lessons in config.curricula.values() for lesson in lessons)
    if config.stop.max_seconds is not None and any(each and each.progress for each in criteria):
        return "where lessons go by the progress towards stop.max_seconds. Use --max-transitions instead"
    return None


def _trial(source: EnvSource) -> bytes:
    """A digest of what some random steps show. The caller's global generators are left as they were."""
    states, digest = (random.getstate(), np.random.get_state()), hashlib.sha256()
    try:
        with blaming_input(source), open_seeded(partial(source.open, Launch(seed=0)), seed=0) as env:
            rollout = Rollout(
                env, lambda spec: Controller.of(spec, None, ExplorationSettings(longest_hold=1))
            )
            for _ in range(TRIAL_STEPS):
                rollout.advance(rollout.choose())
                for step in rollout.steps.values():
                    digest.update(_bytes_of(step) + (_bytes_of(step.ends) if step.ends else b""))
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
    return digest.digest()


def _bytes_of(part: Step | Ends) -> bytes:
    arrays = (part.observations, part.rewards, part.frames, part.masks)
    return b"".join(each.tobytes() for each in arrays if each is not None)


def _renumbered(rows: Transitions) -> Transitions:
    """The episodes' ids, which began at a random number, count from 1."""
    _, firsts, episodes = np.unique(rows["episode"], return_index=True, return_inverse=True)
    rows = rows.copy()
    rows["episode"] = 1 + firsts.argsort().argsort()[episodes]
    return rows
