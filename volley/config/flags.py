"""The command line's flags, which Python takes as keyword arguments of the same names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from protos.errors import InputError
from volley.config.layers import Layer, assignments_layer, file_layer, values_layer

COMMAND_LINE = "the command line"

_SETTINGS = {"run_dir": "run.dir", "address": "cluster.address"}
"""The settings behind flags. Every other flag has the same name as its setting."""


def layers_from(
    config: str | os.PathLike[str] | Mapping[str, Any] | None,
    flags: Mapping[str, Any],
    origin: str,
    assignments: Sequence[str] = (),
) -> list[Layer]:
    """The user's settings from weakest to strongest: a config file or mapping, the flags, and `--set`."""
    if "episodes" in flags:
        raise InputError(f"{origin}: `episodes` is ambiguous. Give max_episodes, or evaluation.episodes.")
    if isinstance(config, str | os.PathLike):
        first = file_layer(Path(config))
    else:
        first = values_layer(config or {}, "config")
    if origin == COMMAND_LINE:
        by_flag = [values_layer(_as_settings({k: v}), f"--{k.replace('_', '-')}") for k, v in flags.items()]
    else:
        by_flag = [values_layer(_as_settings(flags), origin)]
    return [first, *by_flag, assignments_layer(assignments)]


def _as_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {_SETTINGS.get(name, name): value for name, value in flags.items()}
    if isinstance(values.get("serve"), str):
        values["serve.address"] = values.pop("serve")
    if values.pop("quiet", False):
        values["report.progress"] = "quiet"
    return values
