"""The settings that a sweep varies, and their combinations."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from actors.envs.curricula import KEY, is_curriculum
from volley.config.assignments import Assignment, check_commas
from volley.config.flags import implied_overrides
from volley.config.overrides import Overrides, set_overrides, value_overrides
from volley.store.resuming import REWARD_SETTINGS, SCORE_SETTINGS
from volley_core.errors import InputError

MOST_TRIALS = 10_000

_NOT_VARIED = {
    "run.seed": "Give --seeds N, and --seed for the first of them.",
    "run.dir": "Each trial gets a folder within the sweep's.",
    "env.name": "Run a sweep for each environment.",
    "checkpoint.storage": "Each trial gets a place within it.",
    "cluster.address": "All trials share one Ray.",
    "cluster.cpus": "It counts the CPUs of the whole sweep. Vary workers instead.",
}
_OF_SCORES = ("env.wrappers", "env.split_agents", "self_play.initial_elo")
"""These too change what a score means between two runs."""


@dataclass(frozen=True)
class Choice:
    """One value of a varied setting."""

    name: str
    """The setting as the user wrote it, which may be shorter than the assignment's key."""
    assignment: Assignment

    @property
    def text(self) -> str:
        return as_text(self.assignment.value)

    def meaning(self, by_metric: bool) -> str:
        """Scores can be compared where this is the same. A curriculum stands for its last lesson.

        A metric is what compares different rewards, so the settings that may hold those do not count then.
        """
        setting, value = self.assignment.setting, self.assignment.value
        if setting.field not in SCORE_SETTINGS.get(setting.section, ()) and setting.name not in _OF_SCORES:
            return ""
        if by_metric and setting.name in REWARD_SETTINGS:
            return ""
        last = value[KEY][-1]["value"] if is_curriculum(value) else value
        # 8 and 8.0 are the same task.
        return as_json(json.loads(as_json(last), parse_int=float))


Axis = tuple[Choice, ...]
"""All values of one varied setting."""


@dataclass(frozen=True)
class Combination:
    """One value of each varied setting. It has a trial for each seed."""

    choices: tuple[Choice, ...]

    @property
    def values(self) -> dict[str, Any]:
        """By each setting's dotted name."""
        return {choice.assignment.key: choice.assignment.value for choice in self.choices}

    @property
    def label(self) -> str:
        return ", ".join(f"{choice.name}={choice.text}" for choice in self.choices) or "all trials"

    def task(self, by_metric: bool) -> tuple[str, ...]:
        """Only combinations with the same task are ranked against each other."""
        return tuple(choice.meaning(by_metric) for choice in self.choices)

    def over(self, shared: Sequence[Overrides]) -> tuple[Overrides, ...]:
        """The sources of a trial's settings, from the weakest."""
        # More trials at once gain more than more workers would, and trials stay alike on any machine.
        one_worker = value_overrides({"worker.workers": 1}, "the sweep")
        own = Overrides(tuple(choice.assignment for choice in self.choices))
        return one_worker, implied_overrides(self.values), *shared, own


@dataclass(frozen=True)
class Trial:
    """A combination and a seed. All else that is known about it is in its run folder."""

    combination: Combination
    seed: int
    stem: str
    """The name of the combination in the sweep's folder."""
    sweep: Path

    @property
    def name(self) -> str:
        return f"{self.stem}-seed{self.seed}"

    @property
    def path(self) -> Path:
        return self.sweep / self.name


def as_text(value: Any) -> str:
    """On one line, and as `--vary` would take it."""
    return value if isinstance(value, str) and value.isprintable() and value else as_json(value)


def as_json(value: Any) -> str:
    """Two values are the same if this is. Python's own comparison takes `true` for 1."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def axes_from_flags(items: Sequence[str]) -> list[Axis]:
    """From each `--vary KEY=A,B`. A value is read as `--set` reads it."""
    axes = []
    for item in items:
        name, equals, text = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f"--vary {item}: there is no `=`. Write KEY=A,B, as in gamma=0.95,0.99.")
        if not {'"', "'"} & set(text):
            check_commas(text, f"--vary {item}")
        values = _split(text, f"--vary {item}")
        axes.append(_axis(name, [set_overrides([f"{name}={value}"], "--vary") for value in values]))
    return axes


def axes_from_mapping(vary: Mapping[str, Iterable[Any]]) -> list[Axis]:
    example = 'as in vary={"gamma": [0.95, 0.99]}'
    if not isinstance(vary, Mapping):
        raise InputError(f"vary cannot be {vary!r}. Give a list of values for each setting, {example}.")
    for name, values in vary.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"vary: {name} cannot be {values!r}. Give a list of values, {example}.")
    return [
        _axis(name, [value_overrides({name: value}, "vary") for value in values])
        for name, values in vary.items()
    ]


def combinations(axes: Sequence[Axis], seeds: int) -> list[Combination]:
    if isinstance(seeds, bool) or not isinstance(seeds, int) or seeds < 1:
        raise InputError(f"--seeds cannot be {seeds!r}. Give the number of seeds, from 1 up.")
    keys = [axis[0].assignment.key for axis in axes]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{key} is varied twice. Give all of its values together.")
    if (trials := seeds * math.prod(map(len, axes))) > MOST_TRIALS:
        raise InputError(f"The sweep would have {trials:,} trials, over {MOST_TRIALS:,}. Vary fewer values.")
    return [Combination(choices) for choices in product(*axes)]


def _axis(name: str, values: Sequence[Overrides]) -> Axis:
    if not values:
        raise InputError(f"{name} is varied over no values. Give at least one.")
    keys = {tuple(one.key for one in value.assignments) for value in values}
    if len(keys) != 1 or len(values[0].assignments) != 1:
        raise InputError(
            f"{name} holds several settings, so it cannot be varied as one. Vary each by its own name, as in "
            f"{name}.NAME."
        )
    assignments = [value.assignments[0] for value in values]
    if (key := assignments[0].key) in _NOT_VARIED:
        raise InputError(f"{key} cannot be varied. {_NOT_VARIED[key]}")
    seen: set[str] = set()
    for one in assignments:
        if (text := as_json(one.value)) in seen:
            raise InputError(f"{name} is given the value {text} twice. Keep one.")
        seen.add(text)
    return tuple(Choice(name, one) for one in assignments)


def _split(text: str, origin: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes."""
    values, depth, quote, escaped = [""], 0, "", False
    for character in text:
        if quote:
            if character == quote and not escaped:
                quote = ""
            escaped = character == "\\" and quote == '"' and not escaped
        elif character == "," and not depth:
            values.append("")
            continue
        # As in YAML, a quote in the middle of a word is only a letter, and `''` does not end a text.
        elif character in "\"'" and values[-1].strip()[-1:] in ("", "'", *("[{,:" if depth else "")):
            quote = character
        elif character in "[{(":
            depth += 1
        elif character in "]})":
            depth = max(0, depth - 1)
        values[-1] += character
    if quote or depth:
        raise InputError(f"{origin}: a bracket or a quote is not closed. If it is text, put it in quotes.")
    if not all(value.strip() for value in values):
        raise InputError(f"{origin}: a value is empty. Remove the comma, or write null.")
    return values
