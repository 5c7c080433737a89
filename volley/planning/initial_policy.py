"""Decides how a run starts from --init: with a copy of its weights, or by learning to act as it does."""

import logging
from dataclasses import replace
from pathlib import Path

from volley.config.overrides import Overrides, value_overrides
from volley.config.schema import Config
from volley.planning.plans import LearnerStart, learner_task
from volley.store import inheritance
from volley.store.layout import RunFolder
from volley.store.policies import is_model, load_model, load_policy
from volley_core.errors import InputError, unknown_behaviour
from volley_core.policy import policy_format
from volley_core.policy.mlp_network import MlpNetwork
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec

log = logging.getLogger("volley")


def models_in(folder: Path) -> dict[str, Path]:
    """Those that `mlagents-learn` left in its results, by behaviour. Empty for a file or our own run."""
    run = RunFolder(folder)
    if run.identity.is_file() or run.policy.is_file():
        return {}
    return {path.stem: path for path in sorted(folder.glob("*.onnx"))}


def model_for(behaviour: str, models: dict[str, Path]) -> Path:
    first = next(iter(models.values()))
    if behaviour not in models and len(models) > 1:
        raise unknown_behaviour(str(first.parent), behaviour, list(models))
    return models.get(behaviour, first)


def inherited_overrides(path: Path, algo: str | None) -> Overrides:
    """A run folder brings its networks' settings. A file shows only whether it has memory."""
    if (run := inheritance.settings_of(path)) is not None:
        return inheritance.network_overrides(run, algo, path)
    policy = load_model(path).policy if is_model(path) else load_policy(path)
    return value_overrides({"learner.memory": True} if policy.memory_size else {}, str(path))


def learner_start(policy: Policy, path: Path, config: Config, spec: EnvSpec) -> LearnerStart:
    """`policy` has been fitted to `spec`."""
    if policy.memory_size and not config.learner.memory:
        raise InputError(f"{path} has memory, which a run needs too to act as it does. Add --memory.")
    data = policy_format.encode(replace(policy, updates=0))
    copy = LearnerStart(policy=data, samples=policy.samples)
    if _can_copy(policy, config, spec, copy):
        return copy
    log.info("%s has another network than this run, which will first learn to act as it does.", path)
    return LearnerStart(teacher=data, samples=policy.samples)


def teacher_of(init: Path, config: Config, spec: EnvSpec) -> bytes | None:
    """For a run that goes on from its own policy, since it has no checkpoint that would hold its teacher."""
    try:
        return learner_start(load_policy(init).fitted_to(spec), init, config, spec).teacher
    except InputError:
        return None


def _can_copy(policy: Policy, config: Config, spec: EnvSpec, copy: LearnerStart) -> bool:
    settings = config.learner
    if policy.imported or settings.memory != bool(policy.memory_size):
        return False
    if policy.mlp_networks:
        attends = settings.attention and any(sensor.kind == "entities" for sensor in spec.sensors)
        return not (settings.encoder or attends) and _can_be_stacked(policy.mlp_networks)
    from learner.preflight import takes_weights

    return takes_weights(learner_task(config, spec, copy))


def _can_be_stacked(networks: tuple[MlpNetwork, ...]) -> bool:
    """The learner's networks are of one kind, with ReLU or a leaky ReLU, though their widths may differ."""
    kinds = {
        (each.activation, each.negative_slope, each.layer_norm) for n in networks for each in n.layers[:-1]
    }
    depths = {len(network.layers) for network in networks}
    widths = {tuple(len(layer.bias) for layer in network.layers) for network in networks}
    views = {None if n.observes == (n.drives,) else n.observes for n in networks}
    alike = len(kinds) == len(depths) == 1 and views in ({None}, {tuple(range(len(networks)))})
    activation, slope, layer_norm = next(iter(kinds), ("tanh", 0.0, False))
    return alike and activation != "tanh" and slope >= 0 and not (layer_norm and len(widths) > 1)
