"""Plans a run that `run.repeatable` asks for, and refuses what could not be repeated."""

import hashlib
import logging
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from actors.bots import RANDOM, Bot
from actors.controller import Controller
from actors.envs.interface import Ends, Environment, Launch, Step
from actors.envs.source import EnvSource
from actors.games import FixedOpponent
from actors.rollout import Rollout
from learner.settings import FETCH_BYTES
from volley.config.schema import Config
from volley.planning.behaviour_draft import BehaviourDraft
from volley.planning.environment import blaming_input
from volley.planning.plans import BehaviourPlan
from volley_core.errors import InputError, VolleyError
from volley_core.global_generators import open_seeded, restoring_generators
from volley_core.spec import EnvSpec
from volley_core.transitions import Transitions, as_bytes, from_bytes

MEMORY_BYTES = 6 * 2**30
"""Each behaviour's defaults go by this, since the memory that is free changes from run to run."""
ITERATION_FETCHES = 4
"""An iteration's transitions earn so many. Policies are then about as fresh as in any other run."""
TRIAL_STEPS = 200

log = logging.getLogger("volley")


def check_repeatable(drafts: Sequence[BehaviourDraft]) -> None:
    plans = [draft.plan for draft in drafts]
    for plan in plans:
        if (obstacle := _obstacle(plan.config, plan.source)) is not None:
            raise InputError(f"run.repeatable cannot hold {obstacle}.")
    source = plans[0].source
    if source.kind != "task" and not _repeats(source, {}):
        raise InputError(
            f"run.repeatable cannot hold, because {source.name} played differently twice with the same seed "
            "and actions. Let it draw only from a generator that `reset(seed=...)` seeds, such as "
            "`self.np_random`, or from the global `random` or `np.random`. A space's `sample()` needs its "
            "`seed()` first."
        )
    for draft in drafts:
        for opponent in draft.opponents.values():
            _try_opponent(opponent, source)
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


def _try_opponent(opponent: FixedOpponent, source: EnvSource) -> None:
    """It refuses nothing, since a bot with a seeded generator of its own repeats in each new process."""
    bots = {name: each for name, each in opponent.players.items() if isinstance(each, Bot)}
    # Here a bot plays all sides, which it may not be written for.
    with suppress(VolleyError):
        if any(not bot.is_random for bot in bots.values()) and not _repeats(source, bots):
            log.warning(
                "Warning: %s played differently twice, so the run repeats only if its generator has a fixed "
                "seed. The global `random` and `np.random` are seeded for it.",
                opponent.name,
            )


def _repeats(source: EnvSource, bots: Mapping[str, Bot]) -> bool:
    """Plays some steps twice. The behaviours that have no bot play at random."""

    def controller_for(env: Environment, spec: EnvSpec) -> Controller:
        return bots.get(spec.name, Bot(RANDOM)).controller(spec, env)

    def digest() -> bytes:
        seen, open_env = hashlib.sha256(), partial(source.open, Launch(seed=0))
        with restoring_generators(), blaming_input(source), open_seeded(open_env, seed=0) as env:
            rollout = Rollout(env, partial(controller_for, env))
            for _ in range(TRIAL_STEPS):
                rollout.advance(rollout.choose())
                for step in rollout.steps.values():
                    seen.update(_bytes_of(step) + (_bytes_of(step.ends) if step.ends else b""))
        return seen.digest()

    return digest() == digest()


def _bytes_of(part: Step | Ends) -> bytes:
    arrays = (part.observations, part.rewards, part.frames, part.masks)
    return b"".join(each.tobytes() for each in arrays if each is not None)


def _renumbered(rows: Transitions) -> Transitions:
    """The episodes' ids, which began at a random number, count from 1."""
    _, firsts, episodes = np.unique(rows["episode"], return_index=True, return_inverse=True)
    rows = from_bytes(as_bytes(rows).copy(), rows.dtype)
    rows["episode"] = 1 + firsts.argsort().argsort()[episodes]
    return rows
