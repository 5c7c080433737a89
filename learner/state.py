"""The learner's stored state: the update rule's state dictionary, and a description. It needs no torch."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from learner.adaptation import TaskFacts
from learner.hyperparameters import ActorShape
from protos.tensors import Tensors, pack, unpack

FORMAT = "volley-learner"
FORMAT_VERSION = 2

_VERSION_1_NAMES = {
    r"(actor|critic)\.(\d+\.\w+)": r"\1.online.trunk.layers.\2",
    r"(actor|critic)_target\.(\d+\.\w+)": r"\1.target.trunk.layers.\2",
    r"(actor|critic)_(momentum|variance)\.(\d+)\.(\w+)": r"\1.adam.\2/trunk/layers/\3/\4",
    r"(actor|critic)_steps": r"\1.adam.steps",
    r"policy\.(\d+\.\w+)": r"policy.actor.trunk.layers.\1",
    r"normaliser\.(\w+)": r"policy.normaliser.\1",
    r"head\.support": "value_head.support",
}


@dataclass(frozen=True)
class LearnerState:
    """Everything that a learner needs to go on, apart from the run's settings."""

    agents: int
    mode: str
    """The setting `learner.agents`."""
    actor: ActorShape
    critic_layer_norm: bool
    updates: int
    critic_only_updates: int
    """Those that are left after --init."""
    tensors: Tensors
    facts: TaskFacts = field(default_factory=TaskFacts)
    normalised_rewards: bool = False
    """The critics' values are in scaled units, and not in the task's own."""
    branches: tuple[int, ...] = ()


def encode_state(state: LearnerState) -> bytes:
    description = vars(state) | {"actor": asdict(state.actor), "facts": asdict(state.facts)}
    return pack(FORMAT, FORMAT_VERSION, description, description.pop("tensors"))


def decode_state(data: bytes) -> LearnerState:
    version, description, tensors = unpack(data, FORMAT, FORMAT_VERSION)
    if version == 1:
        description, tensors = _from_version_1(description, tensors)
    actor, facts = description.pop("actor"), TaskFacts(**description.pop("facts", {}))
    shape = ActorShape(tuple(actor.pop("hidden")), **actor)
    branches = tuple(description.pop("branches", ()))
    return LearnerState(**description, actor=shape, tensors=tensors, facts=facts, branches=branches)


def _from_version_1(description: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Version 1 holds the same values, under other names and in a few other shapes."""
    renamed = {
        match.expand(new): tensor
        for name, tensor in tensors.items()
        for old, new in _VERSION_1_NAMES.items()
        if (match := re.fullmatch(old, name))
    }
    for name in ("actor.adam.steps", "critic.adam.steps"):
        renamed[name] = renamed[name].reshape(())
    for name in ("policy.normaliser.mean", "policy.normaliser.scale", "policy.normaliser.variance"):
        renamed[name] = renamed[name].reshape(description["agents"], -1)
    actor = {key: description["actor"][key] for key in ("hidden", "layer_norm", "negative_slope")}
    return {key: description[key] for key in ("agents", "mode", "updates", "critic_only_updates")} | {
        "actor": actor | {"sees_scene": description["actor_sees_scene"]},
        "critic_layer_norm": description["critic"]["layer_norm"],
    }, renamed
