"""Finds settings that can have no effect beside the others, or in the environment."""

from volley.config.defaults import OF_ADDED_NOISE
from volley.config.overrides import Given
from volley.config.schema import Config
from volley_core.errors import InputError
from volley_core.spec import EnvSpec, describe_actions

_NOT_OF_SAC = ("saturation_penalty", "target_noise", "target_noise_clip")
_OF_CONTINUOUS_ACTIONS = [
    *(f"learner.{name}" for name in (*_NOT_OF_SAC, "target_deviation")),
    *OF_ADDED_NOISE,
    "exploration.noise",
]


def ignored_settings(config: Config) -> dict[str, str]:
    """The settings that differ from their defaults to no effect, each with the setting that overrules it."""
    learner, exploration, usual = config.learner, config.exploration, Config()
    overruled = {"reward_scale": "learner.normalise_rewards"} if learner.normalise_rewards else {}
    if learner.algo == "sac":
        overruled |= dict.fromkeys(_NOT_OF_SAC, "learner.algo=sac")
    else:
        overruled["target_deviation"] = f"learner.algo={learner.algo}"
    if not learner.memory:
        overruled |= dict.fromkeys(("memory_size", "sequence_length"), "learner.memory=false")
    ignored = {
        f"learner.{name}": cause
        for name, cause in overruled.items()
        if learner.switch(name) != usual.learner.switch(name)
    }
    if learner.algo == "sac" and exploration.noise == "policy":
        changed = [name for name in OF_ADDED_NOISE if config.value(name) != usual.value(name)]
        ignored |= dict.fromkeys(changed, "exploration.noise=policy")
    if not config.self_play.enabled:
        changed = [name for name, value in config.self_play if value != getattr(usual.self_play, name)]
        used = {"swap_transitions"} if config.run.opponents else set()
        ignored |= {f"self_play.{name}": "self_play.enabled=false" for name in changed if name not in used}
    return ignored


def check_action_settings(config: Config, spec: EnvSpec) -> None:
    """Refuses a setting for a kind of action that the environment lacks, unless it has its default."""
    actions, algo = spec.actions, config.learner.algo
    if not actions.branches:
        names, kind, remedy = ["learner.target_entropy"], "discrete", ""
    elif not actions.continuous_size:
        names, kind = _OF_CONTINUOUS_ACTIONS, "continuous"
        remedy = " learner.target_entropy sets how much its choices explore."
    else:
        return
    usual = Given().with_values({"learner.algo": algo}).resolve()
    harmless = {"exploration.noise": "off", "learner.target_noise": usual.learner.switch("target_noise")}
    for name in names:
        if config.value(name) != usual.value(name) and (name, config.value(name)) not in harmless.items():
            raise InputError(
                f"{name} is for {kind} actions, but {spec.name} has only {describe_actions(actions)}. "
                f"Leave it out.{remedy}"
            )


def check_memory(config: Config) -> None:
    if config.learner.memory and config.replay.prioritised:
        raise InputError(
            "--memory learns from whole episodes, so it cannot sample single transitions by priority. "
            "Leave out replay.prioritised."
        )
