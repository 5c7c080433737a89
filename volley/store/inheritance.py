"""The settings that come along when a run folder is given as a policy."""

from pathlib import Path

from actors.envs.source import EnvArgument, identify
from volley.config.layers import Layer, file_layer, resolve, values_layer
from volley.config.schema import Config
from volley.store.folder import RunFolder

NETWORK_SETTINGS = (
    "agents",
    "actor_hidden",
    "critic_hidden",
    "twin_critics",
    "categorical",
    "atoms",
    "layer_norm",
)
"""The learner's settings that stored networks depend on."""


def settings_of(policy: Path) -> Config | None:
    """None for a policy that is not a run folder."""
    file = RunFolder(policy).config
    return resolve([file_layer(file)]) if policy.is_dir() and file.is_file() else None


def is_same_env(run: Config, env: EnvArgument) -> bool:
    """Files may have moved since the run, so only their own names count."""
    return Path(identify(env, run.env, run.unity).name).name == Path(run.env.name).name


def environment_layer(run: Config, env: EnvArgument, origin: object) -> Layer:
    """Another environment than the run's gets nothing."""
    sections = run.model_dump(include={"env", "unity", "score"}) if is_same_env(run, env) else {}
    return values_layer(sections, str(origin))


def network_layer(run: Config, origin: object) -> Layer:
    """With the settings that give the critics' values their units."""
    names = ("algo", "policy_delay", "target_noise", "gamma", "reward_scale", "encoder", *NETWORK_SETTINGS)
    return values_layer({"learner": run.learner.model_dump(include=set(names))}, str(origin))
