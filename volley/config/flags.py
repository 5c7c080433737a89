"""The command line's flags, which Python takes as keyword arguments of the same names."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from volley.config.document import Document, read_document
from volley.config.overrides import (
    Overrides,
    assigned_values,
    document_overrides,
    set_overrides,
    value_overrides,
)
from volley.config.trainer_file.reading import is_trainer_file, read_trainer_file
from volley.config.trainer_file.source import TrainerOverrides
from volley_core.errors import InputError
from volley_core.files import user_path

COMMAND_LINE = "the command line"

_SETTINGS = {
    "run_dir": "run.dir",
    "address": "cluster.address",
    "imitate": "imitation.enabled",
    "opponent": "run.opponents",
    "opponents": "run.opponents",
}
"""The settings behind flags. Every other flag has the name of its setting, or of the section it enables."""

log = logging.getLogger("volley")


@dataclass(frozen=True)
class _PythonOverrides(Overrides):
    """Keyword arguments. A setting holds only the name of a bot that was given as a function."""

    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


def user_overrides(
    config: str | os.PathLike[str] | Mapping[str, Any] | None,
    flags: Mapping[str, Any],
    origin: str,
    assignments: Sequence[str] = (),
) -> list[Overrides]:
    """The user's settings from weakest to strongest: a config file or mapping, the flags, and `--set`."""
    if "episodes" in flags:
        raise InputError(f"{origin}: `episodes` is ambiguous. Give max_episodes, or evaluation.episodes.")
    first = _config_overrides(config)
    if origin == COMMAND_LINE:
        by_flag = [
            value_overrides(_as_settings({k: v}), f"--{k.replace('_', '-')}") for k, v in flags.items()
        ]
    else:
        by_flag = [_python_overrides(_as_settings(flags), origin)]
    given = [first, *by_flag, set_overrides(assignments)]
    return [implied_overrides(assigned_values(given)), *given]


def implied_overrides(values: Mapping[str, Any]) -> Overrides:
    """The target of a preset, or of a resumed run, would end the run short of a stop.target_evaluation."""
    if values.get("stop.target_evaluation") is None:
        return Overrides()
    return value_overrides({"stop.target": None}, "stop.target_evaluation")


def functions_in(overrides: Sequence[Overrides]) -> dict[str, Callable[..., Any]]:
    """The opponents that were given as functions, by their names in run.opponents."""
    given = (each for each in overrides if isinstance(each, _PythonOverrides))
    return {name: function for each in given for name, function in each.functions.items()}


def _python_overrides(values: dict[str, Any], origin: str) -> Overrides:
    functions: dict[str, Callable[..., Any]] = {}

    def named(opponent: object) -> object:
        if not callable(opponent):
            return opponent
        name = f"{opponent.__module__}:{getattr(opponent, '__qualname__', '<object>')}"
        if functions.get(name, opponent) is not opponent:
            name += f"<{len(functions) + 1}>"
        functions[name] = opponent
        return name

    if (opponents := values.get("run.opponents")) is not None:
        listed = opponents if isinstance(opponents, list | tuple) else [opponents]
        values["run.opponents"] = [named(each) for each in listed]
    return _PythonOverrides(value_overrides(values, origin).assignments, functions=functions)


def _config_overrides(config: str | os.PathLike[str] | Mapping[str, Any] | None) -> Overrides:
    """A file or a mapping, in Volley's form or in that of ML-Agents."""
    path = user_path(config) if isinstance(config, str | os.PathLike) else None
    document = read_document(path) if path else Document(config or {})
    if document.content is None:
        log.warning("Warning: %s is empty, so it gives no settings.", path)
    if is_trainer_file(document.content):
        return TrainerOverrides(file=read_trainer_file(document, path))
    return document_overrides(document, path) if path else value_overrides(document.content, "config")


def _as_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {_SETTINGS.get(name, name): value for name, value in flags.items()}
    if isinstance(values.get("serve"), str):
        values["serve.address"] = values.pop("serve")
    if values.pop("quiet", False):
        values["report.progress"] = "quiet"
    return values
