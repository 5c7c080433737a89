"""Defaults that follow from other settings. The schema's own defaults are those of `sac`."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from actors.settings import ExplorationSettings
from learner.settings import ALGORITHMS, CAMERA_BATCH_SIZE
from protos.errors import InputError
from protos.spec import EnvSpec, describe_actions
from volley.config.schema import Config

_DETERMINISTIC: dict[str, Any] = {
    "learner.gamma": 0.99,
    "learner.tau": 0.03,
    "learner.layer_norm": False,
    "learner.lr_decay": False,
    "learner.policy_average_updates": 1000,
    "exploration.noise": "gaussian",
    "exploration.longest_hold": 1,
}
"""For `ddpg`, `td3` and `d4pg`."""
_OWN_UNITS: dict[str, Any] = {"learner.normalise_rewards": False, "learner.observation_floor": 0.01}
"""For those with a `reward_scale`. A run of version 0.1 lacks keys of both, and relies on these values."""

_DISCRETE: dict[str, Any] = {"learner.n_step": 4, "learner.tau": 0.2, "learner.policy_average_updates": 100}
_DISCRETE_FLOOR = 12.0
MOST_CATEGORICAL_CHOICES = 64
"""A categorical critic has an output for each atom of each choice."""

_NOT_OF_SAC = ("saturation_penalty", "target_noise", "target_noise_clip")
_OF_ADDED_NOISE = tuple(
    name for name in ExplorationSettings.model_fields if name not in ("noise", "longest_hold")
)
_OF_CONTINUOUS_ACTIONS = [
    *(f"learner.{name}" for name in (*_NOT_OF_SAC, "target_deviation")),
    *(f"exploration.{name}" for name in (*_OF_ADDED_NOISE, "noise")),
]


def repeats_sac_default(name: str, value: Any) -> bool:
    """Whether this is the value that `sac` has anyway, of a setting for which the others have another."""
    if name not in _DETERMINISTIC:
        return False
    section, field = name.split(".")
    return bool(value == getattr(getattr(Config(), section), field))


def implied_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those under which the given settings have an effect. Both map dotted names to values."""
    asks_for_d4pg = any(f"learner.{name}" in given for name in ("reward_scale", *_NOT_OF_SAC))
    if (algo := given.get("learner.algo", "d4pg" if asks_for_d4pg else "sac")) != "sac":
        return (
            {"learner.algo": algo} | _DETERMINISTIC | (_OWN_UNITS if "learner.reward_scale" in given else {})
        )
    shapes_noise = any(f"exploration.{name}" in given for name in _OF_ADDED_NOISE)
    noise = given.get("exploration.noise", "gaussian" if shapes_noise else "policy")
    return {} if noise == "policy" else {"exploration.noise": noise, "exploration.longest_hold": 1}


def ignored_settings(config: Config) -> dict[str, str]:
    """The settings that differ from their defaults to no effect, each with the setting that overrules it."""
    learner, exploration, usual = config.learner, config.exploration, Config()
    overruled = {"reward_scale": "learner.normalise_rewards"} if learner.normalise_rewards else {}
    if learner.algo == "sac":
        overruled |= dict.fromkeys(_NOT_OF_SAC, "learner.algo=sac")
    else:
        overruled["target_deviation"] = f"learner.algo={learner.algo}"
    ignored = {
        f"learner.{name}": cause
        for name, cause in overruled.items()
        if learner.switch(name) != usual.learner.switch(name)
    }
    if learner.algo == "sac" and exploration.noise == "policy":
        ignored |= {
            f"exploration.{name}": "exploration.noise=policy"
            for name in _OF_ADDED_NOISE
            if getattr(exploration, name) != getattr(usual.exploration, name)
        }
    if not config.self_play.enabled:
        changed = [name for name, value in config.self_play if value != getattr(usual.self_play, name)]
        ignored |= {f"self_play.{name}": "self_play.enabled=false" for name in changed}
    return ignored


def check_action_settings(config: Config, spec: EnvSpec) -> None:
    """Refuses a setting for a kind of action that the environment lacks, unless it has its default."""
    actions, names = spec.actions, ["learner.target_entropy"]
    if actions.branches:
        names = [] if actions.continuous_size else _OF_CONTINUOUS_ACTIONS
    implied = implied_defaults({"learner.algo": config.learner.algo})
    for name in names:
        value, usual = attrgetter(name)(config), implied.get(name, attrgetter(name)(Config()))
        if name == "learner.target_noise":
            usual = value if value == ALGORITHMS[config.learner.algo]["target_noise"] else usual
        if value != usual and (name, value) != ("exploration.noise", "off"):
            kind = "continuous" if actions.branches else "discrete"
            remedy = " learner.target_entropy sets how much its choices explore." * bool(actions.branches)
            raise InputError(
                f"{name} is for {kind} actions, but {spec.name} has only {describe_actions(actions)}. "
                f"Leave it out.{remedy}"
            )


def defaults_for_spec(config: Config, spec: EnvSpec) -> dict[str, Any]:
    """Those of `sac` that follow from a worker's agents, sensors and actions."""
    if config.learner.algo != "sac":
        return {}
    usual, defaults = Config(), dict[str, Any]()
    floor = usual.replay.min_samples_per_insert or 0
    if spec.has_cameras:
        floor *= CAMERA_BATCH_SIZE / usual.learner.batch_size
    elif not spec.actions.continuous_size:
        floor, defaults = _DISCRETE_FLOOR, dict(_DISCRETE)
    if spec.actions.mask_size > MOST_CATEGORICAL_CHOICES:
        defaults["learner.categorical"] = False
    # If the learner went over each agent's steps as often as a lone agent's, episodes would take minutes.
    return defaults | {"replay.min_samples_per_insert": round(floor / spec.agents, 2) or 0.01}
