"""Finds the policies that play in an evaluation."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from actors.bots import Bot
from actors.opponents import Opponent
from volley.store.behaviour_folders import behaviour_folder, behaviour_folders, whole_run
from volley.store.inheritance import settings_of
from volley.store.kept_opponents import load_opponent, short_names
from volley.store.layout import RunFolder
from volley.store.policies import load_policy
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.policy.policy import Policy

PolicyArgument = Policy | str | os.PathLike[str] | Callable[..., Any]


@dataclass(frozen=True)
class EvaluationPolicies:
    """The policy or bot to score and, with a run folder, the newest policies of its other behaviours."""

    policy: Policy | Bot
    behaviour: str | None
    folder: Path | None = None
    """That of the policy's behaviour."""
    partners: dict[str, Policy] = field(default_factory=dict)

    @classmethod
    def of(cls, policy: PolicyArgument, snapshot: int | str | None, behaviour: str | None) -> Self:
        if isinstance(policy, Policy):
            return cls(policy, behaviour)
        if callable(policy) or Bot.is_named_by(policy):
            if snapshot is not None:
                raise InputError("A bot has no snapshots. Leave that out, or give a run folder.")
            return cls(Bot.of(policy), behaviour)
        if not (path := user_path(policy)).is_dir():
            return cls(load_policy(path, snapshot), behaviour)
        loaded, own = load_policy(path, snapshot, behaviour=behaviour), behaviour_folder(path, behaviour)
        partners = {
            name: load_policy(folder)
            for name, folder in behaviour_folders(whole_run(path)).items()
            if name != loaded.environment and RunFolder(folder).policy.exists()
        }
        return cls(loaded, behaviour, own, partners)

    def run_opponents(self, names: Sequence[str]) -> dict[str, Opponent]:
        """The fixed opponents that its run has trained against, by their short names."""
        run = None if self.folder is None else RunFolder(self.folder)
        return {
            short: load_opponent(name, run) for name, short in zip(names, short_names(names), strict=True)
        }

    def opponent(self, given: PolicyArgument | int) -> Opponent:
        """A number, or `best`, means that snapshot of the policy's run."""
        if isinstance(given, Policy):
            return {given.environment: given}
        if callable(given) or (not isinstance(given, int) and Bot.is_named_by(given)):
            return Bot.of(given)
        text = str(given) if isinstance(given, int) else os.fspath(given)
        snapshot = text if text == "best" or text.isdecimal() else None
        if snapshot is None:
            path = user_path(text)
        elif self.folder is None:
            raise InputError(
                f"A single policy or a bot has no snapshot {given} to play. Give the opponent's file."
            )
        else:
            path = whole_run(self.folder)
        folders = list(behaviour_folders(path).values()) or [path]
        if snapshot is not None:
            # Those that are not in self-play have no pool, and play along as they did in training.
            folders = [each for each in folders if _is_in_self_play(each)] or folders
        return {policy.environment: policy for policy in (load_policy(each, snapshot) for each in folders)}


def _is_in_self_play(folder: Path) -> bool:
    return (config := settings_of(folder)) is not None and config.self_play.enabled
