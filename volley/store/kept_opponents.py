"""Reads a run's fixed opponents, and keeps a copy of each policy so that a resume meets the same ones."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from actors.bots import Bot
from actors.games import FixedOpponent
from actors.opponents import Opponent
from volley.files import keep_copy
from volley.store.behaviour_folders import behaviour_folders
from volley.store.layout import RunFolder
from volley.store.policies import load_policy
from volley.store.storage import storage_errors
from volley_core import user_code
from volley_core.errors import InputError
from volley_core.files import user_path


def full_name(given: str) -> str:
    """It means the same from any folder."""
    if _is_in_a_program(given):
        return given
    if not Bot.is_named_by(given):
        return str(user_path(given).resolve())
    return user_code.anchored(given) if user_code.names_callable(given) else given


def short_names(names: Sequence[str]) -> list[str]:
    """Without their folders, if that tells them apart."""
    short = [Path(name).name for name in names]
    return short if len(set(short)) == len(short) else list(names)


def load_opponent(name: str, run: RunFolder | None = None) -> Opponent:
    """A bot, a policy file, a model or a run folder. Any copy that the `run` has kept stands for it."""
    if _is_in_a_program(name):
        raise InputError(
            f"The opponent {name} was a function in a program, so give it again: from Python as "
            "opponent=function, or from a file as in --opponent bots.py:act."
        )
    if Bot.is_named_by(name):
        return Bot.of(name)
    path = user_path(name)
    copies = run and _copies(name, run)
    if not (copies or path.exists()):
        raise InputError(
            f"The opponent {path} does not exist. Give a policy, a run folder, `random`, or a bot as "
            "file.py:function."
        )
    places = copies or list(behaviour_folders(path).values()) or [path]
    return {policy.environment: policy for policy in map(load_policy, places)}


def keep_opponent(name: str, opponent: FixedOpponent, run: RunFolder) -> None:
    policies = [each for each in opponent.players.values() if isinstance(each, bytes)]
    with storage_errors(run.path):
        copies = {run.opponents / f"{_stem(name)}-{n}.safetensors": each for n, each in enumerate(policies)}
        for stale in set(_copies(name, run)) - copies.keys():
            stale.unlink()
        for copy, policy in copies.items():
            keep_copy(copy, policy)


def _is_in_a_program(name: str) -> bool:
    """Whether it names a function that cannot be imported, such as a lambda."""
    return name.startswith("__main__:") or "<" in name.partition(":")[2]


def _copies(name: str, run: RunFolder) -> list[Path]:
    return sorted(run.opponents.glob(f"{_stem(name)}-*.safetensors"))


def _stem(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]
