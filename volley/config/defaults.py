"""Every default that follows from something: the given settings, the environment or the machine.

The others stand beside their settings in the schema, and are those of `sac`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from actors.settings import ExplorationSettings
from learner.settings import MEMORY_STRIDE, LearnerSettings
from replay_server.settings import ReplaySettings, row_bytes
from volley.config.presets import preset_for
from volley_core.spec import EnvSpec
from volley_core.transitions import TransitionLayout

Values = dict[str, Any]
"""By the setting's dotted name."""

_DETERMINISTIC: Values = {
    "learner.gamma": 0.99,
    "learner.tau": 0.03,
    "learner.layer_norm": False,
    "learner.lr_decay": False,
    "learner.policy_average_updates": 1000,
    "exploration.noise": "gaussian",
    "exploration.longest_hold": 1,
}
"""For `ddpg`, `td3` and `d4pg`."""
OF_ADDED_NOISE = tuple(
    f"exploration.{name}"
    for name in ExplorationSettings.model_fields
    if name not in ("noise", "longest_hold", "random_opening")
)

_DISCRETE: Values = {"learner.n_step": 4, "learner.tau": 0.2, "learner.policy_average_updates": 100}
_SELF_PLAY_IN_TURNS: Values = {"exploration.random_opening": 3, "learner.n_step": 1}
"""Both sides must stray from their favourite lines. One-step targets keep that out of the values."""
SELF_PLAY_IN_TURNS_CAPACITY = 100_000
"""A transition holds the opponent's reply. Old ones would go on rewarding a trap that nobody falls for."""
_FLOOR = "replay.min_samples_per_insert"
DISCRETE_FLOOR, CAMERA_FLOOR = 12.0, 8.0
LOWEST_SHARE_OF_FLOOR = 1 / 4
COPIES = 4
"""They make a step of a small task two or three times cheaper. More gain little, and end episodes later."""
MOST_CATEGORICAL_CHOICES = 64
"""A categorical critic has an output for each atom of each choice."""
CAMERA_BATCH_SIZE, GPU_CAMERA_BATCH_SIZE = 32, 256
"""An update's time goes on its images, and more updates of fewer rows learn sooner."""
MEMORY_CAMERA_BATCH_SIZE = 128

GPU_DEFAULTS: Values = {
    "learner.actor_hidden": (256, 256),
    "learner.critic_hidden": (256, 256),
    "learner.batch_size": 512,
}
"""At these sizes a GPU's time goes on launching kernels, so the extra width and rows cost little."""
_SAC_GPU: Values = {"learner.actor_lr": 5e-4, "learner.critic_lr": 5e-4}
_RESIDUAL_CRITIC: Values = {"learner.critic_hidden": (256,), "learner.critic_blocks": 2}
"""Normalised critics go on gaining from size, and larger networks need lower rates."""
HURRIED_GPU_BATCH_SIZE = 2048
"""For steps that may be cheap. Unity's are dear, and get more updates of fewer rows."""
REPLAY_MEMORY_SHARE = 1 / 3
"""The rest is for the other roles, the players, and the file cache that checkpoints fill."""

GAMES_AGAINST_OPPONENTS = 50
"""A share of wins needs more episodes than a return does."""

DERIVED_AGAIN = (
    *("replay.capacity", "replay.min_samples_per_insert", "replay.lowest_samples_per_insert"),
    *("worker.workers", "worker.copies"),
)
"""Unless they were given, a resume derives these again. It keeps the rest, which the networks rely on."""


@dataclass(frozen=True)
class Hardware:
    """What one behaviour gets of the machine or the cluster."""

    gpu: bool = False
    memory_bytes: float = math.inf
    workers: int | None = None


@dataclass(frozen=True)
class Situation:
    """What is known so far, besides the given settings."""

    spec: EnvSpec | None = None
    built_in: bool = False
    """The environment is one of Volley's own tasks."""
    hardware: Hardware = field(default_factory=Hardware)
    allows_copies: bool = False
    """The environment is known to work with several copies in one process."""


def derive(given: Mapping[str, Any], situation: Situation) -> Values:
    """The values that replace the schema's defaults. None of them is for a setting that was given."""
    spec, hardware = situation.spec, situation.hardware
    preset = {} if spec is None else preset_for(spec, given.get("learner.algo"), built_in=situation.built_in)
    if given.get("score.metric"):
        preset.pop("stop.target", None)  # It is a return.
    chosen = preset | dict(given)
    is_sac = chosen.get("learner.algo", "sac") == "sac"
    derived = _for_sac(chosen) if is_sac else _for_deterministic(chosen)
    if is_sac and spec is not None:
        derived |= _for_sac_in(spec)
    if spec is not None and spec.takes_turns and spec.actions.branches and chosen.get("self_play.enabled"):
        capacity = max(SELF_PLAY_IN_TURNS_CAPACITY, chosen.get("replay.warmup", 0))
        derived |= _SELF_PLAY_IN_TURNS | {"replay.capacity": capacity}
    # A run that is limited by its steps makes the most of each.
    hurries = not (chosen.get("stop.max_transitions") or chosen.get("stop.max_episodes"))
    if hardware.gpu:
        derived |= GPU_DEFAULTS | (_for_sac_on_gpu(chosen, spec, hurries) if is_sac else {})
    if spec is not None and spec.has_cameras:
        derived["learner.batch_size"] = GPU_CAMERA_BATCH_SIZE if hardware.gpu else CAMERA_BATCH_SIZE
    if spec is not None and hurries:
        derived |= _for_haste(None if _FLOOR in chosen else derived.get(_FLOOR), spec, situation)
    elif spec is not None and hardware.gpu and is_sac:
        derived[_FLOOR] = _floor_for_batch(derived | chosen, spec)
    if spec is not None and chosen.get("run.opponents") and not spec.is_unity:
        derived["evaluation.episodes"] = GAMES_AGAINST_OPPONENTS
    derived |= preset | {"worker.workers": hardware.workers}
    if spec is not None and chosen.get("learner.memory"):
        derived |= _for_memory(derived, chosen, spec)
    if spec is not None:
        derived["replay.capacity"] = _capacity(derived | chosen, spec, hardware.memory_bytes)
    return {name: value for name, value in derived.items() if name not in given}


def _for_sac(chosen: Values) -> Values:
    """Noise that the user has shaped is added to the action, in place of sampling it."""
    shapes_noise = any(name in chosen for name in OF_ADDED_NOISE)
    noise = chosen.get("exploration.noise", "gaussian" if shapes_noise else "policy")
    return {} if noise == "policy" else {"exploration.noise": noise, "exploration.longest_hold": 1}


def _for_deterministic(chosen: Values) -> Values:
    return _DETERMINISTIC | {"learner.normalise_rewards": "learner.reward_scale" not in chosen}


def _for_sac_in(spec: EnvSpec) -> Values:
    derived, floor = Values(), ReplaySettings.model_fields["min_samples_per_insert"].default
    if spec.has_cameras:
        floor = CAMERA_FLOOR
    elif not spec.actions.continuous_size:
        derived, floor = dict(_DISCRETE), DISCRETE_FLOOR
    if spec.actions.mask_size > MOST_CATEGORICAL_CHOICES:
        derived["learner.categorical"] = False
    # If the learner went over each agent's steps as often as a lone agent's, episodes would take minutes.
    acting = spec.scenes if spec.takes_turns else spec.agents
    return derived | {_FLOOR: round(floor / acting, 2) or 0.01}


def _for_sac_on_gpu(chosen: Values, spec: EnvSpec | None, hurries: bool) -> Values:
    is_plain = "learner.critic_hidden" in chosen or chosen.get("learner.critic_blocks") == 0
    derived = _SAC_GPU | ({} if is_plain else _RESIDUAL_CRITIC)
    if hurries and spec is not None and not spec.is_unity:
        derived["learner.batch_size"] = HURRIED_GPU_BATCH_SIZE
    return derived


def _floor_for_batch(values: Values, spec: EnvSpec) -> float:
    """A GPU's larger batch must not leave each step with fewer updates than a CPU gives it."""
    on_cpu = CAMERA_BATCH_SIZE if spec.has_cameras else LearnerSettings().batch_size
    floor = _for_sac_in(spec)[_FLOOR] * max(1, values["learner.batch_size"] / on_cpu)
    ceiling = values.get("replay.max_samples_per_insert", ReplaySettings().max_samples_per_insert)
    return min(floor, ceiling or math.inf)


def _for_haste(floor: float | None, spec: EnvSpec, situation: Situation) -> Values:
    """`floor` is the derived one, if that holds."""
    derived, hardware = Values(), situation.hardware
    if floor:
        derived["replay.lowest_samples_per_insert"] = LOWEST_SHARE_OF_FLOOR * floor
    if situation.allows_copies and spec.scenes == 1 and not spec.has_cameras:
        derived["worker.copies"] = COPIES if hardware.gpu else max(1, COPIES // (hardware.workers or 1))
    return derived


def _for_memory(derived: Values, chosen: Values, spec: EnvSpec) -> Values:
    """A batch needs several sequences. Rows that only the memory reads do not count towards the floors."""
    batch_size = derived.get("learner.batch_size", LearnerSettings().batch_size)
    most = max(batch_size, MEMORY_CAMERA_BATCH_SIZE if spec.has_cameras else HURRIED_GPU_BATCH_SIZE)
    values: Values = {"learner.batch_size": min(MEMORY_STRIDE * batch_size, most)}
    if all(sensor.is_plain for sensor in spec.sensors) and not chosen.get("learner.encoder"):
        usual = ReplaySettings()
        ceiling = chosen.get("replay.max_samples_per_insert", usual.max_samples_per_insert) or math.inf
        floors: Values = {_FLOOR: usual.min_samples_per_insert} | derived
        for name in floors.keys() & {_FLOOR, "replay.lowest_samples_per_insert"}:
            values[name] = min(MEMORY_STRIDE * floors[name], ceiling)
    return values


def _capacity(chosen: Values, spec: EnvSpec, memory_bytes: float) -> int:
    """Lowered until replay takes its share of the memory."""
    values = {f"replay.{name}": value for name, value in ReplaySettings()} | chosen
    layout = TransitionLayout.in_mode(spec, values.get("learner.agents", "shared"))
    fitting = (
        REPLAY_MEMORY_SHARE
        * memory_bytes
        / row_bytes(layout, values["replay.prioritised"], values.get("learner.memory", False))
    )
    if fitting >= values["replay.capacity"]:
        return values["replay.capacity"]
    return max(int(fitting) // 1000 * 1000, values["replay.warmup"], 1)
