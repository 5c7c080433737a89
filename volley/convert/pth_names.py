"""What the names in a PyTorch file say about its networks and tensors."""

import re
from typing import Literal

Role = Literal["actor", "critic"]

DEVIATION_WORDS = frozenset(
    {"std", "stds", "stddev", "logstd", "sigma", "logsigma", "var", "variance", "logvar", "deviation"}
)
OBSERVATION_WORDS = frozenset(
    {"o", "obs", "observation", "observations", "state", "input", "rms", "scaler", "normalizer", "normaliser"}
)
OPTIMISER_WORDS = frozenset(
    {"opt", "optim", "optimizer", "optimizers", "optimiser", "optimisers", "adam", "grad", "grads"}
)
_TARGET_WORDS = frozenset({"targ", "tgt", "old", "lagged", "delayed", "slow", "prime", "polyak"})
_VALUE_WORDS = frozenset({"q", "qf", "qnet", "qnetwork", "v", "vf", "value"})

# Neither the "state" of "state_dict" nor the "v" of a version number is a word of its own.
_NO_WORD = re.compile(r"state_?dicts?|(?<![a-z])v(?=\d)", re.IGNORECASE)
_WORD = re.compile(r"(?i:a[23]c|c51|td3|d4pg)|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")


def words(name: str) -> list[str]:
    """For example, "agents.0.targetActor" gives agents, 0, target and actor."""
    return [word.lower() for word in _WORD.findall(_NO_WORD.sub("_", name))]


def has_word(name: str, wanted: frozenset[str]) -> bool:
    return not wanted.isdisjoint(words(name))


def names_target(name: str) -> bool:
    return "target" in name.lower() or has_word(name, _TARGET_WORDS)


def roles_in_file_name(name: str) -> set[Role]:
    roles: set[Role] = {"critic"} if "critic" in name.lower() else set()
    if re.search("actor|policy", name.lower()):
        roles.add("actor")
    return roles


def roles_in_key(key: str) -> set[Role]:
    """The innermost part that names a role decides, so "policy.critic" is a critic."""
    for part in reversed(key.split(".")):
        if roles := roles_in_file_name(part):
            return roles
        if "pi" in words(part):
            return {"actor"}
        if has_word(part, _VALUE_WORDS):
            return {"critic"}
    return set()
