"""The command line's flags, which Python takes as keyword arguments of the same names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from protos.errors import InputError
from volley.config.layers import Layer, assignments_layer, file_layer, values_layer

_SETTINGS = {"run_dir": "run.dir", "address": "cluster.address"}
"""The others are named like their settings."""


def layers_from(
    config: str | os.PathLike[str] | Mapping[str, Any] | None,
    flags: Mapping[str, Any],
    origin: str,
    assignments: Sequence[str] = (),
) -> list[Layer]:
    """A config file or mapping, then flags, then `--set`."""
    if "episodes" in flags:
        raise InputError(f"{origin}: `episodes` is ambiguous. Give max_episodes, or evaluation.episodes.")
    values = {_SETTINGS.get(name, name): value for name, value in flags.items()}
    if isinstance(values.get("serve"), str):
        values["serve.address"] = values.pop("serve")
    if values.pop("quiet", False):
        values["report.progress"] = "quiet"
    if isinstance(config, str | os.PathLike):
        first = file_layer(Path(config))
    else:
        first = values_layer(config or {}, "config")
    return [first, values_layer(values, origin), assignments_layer(assignments)]
