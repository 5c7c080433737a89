"""Picks the numbers to record from Gymnasium's and PettingZoo's `info`."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from volley_core.errors import suggestion

MOST_METRICS = 100
"""Further names are ignored, so that an environment cannot fill the history with them."""
LONGEST_NAME = 200
DEEPEST_NESTING = 4
MOST_ENTRIES = 1000
"""Of one dict. The rest are not looked at."""
EPISODES_BEFORE_WARNING = 10

log = logging.getLogger("volley.worker")


class InfoMetrics:
    """`wanted` is the setting env.metrics, and `scored` is as in `Launch`.

    An entry of a nested dict is named as in `costs.fuel`.
    """

    def __init__(self, wanted: Sequence[str] | None, scored: Sequence[str] = ()) -> None:
        self._wanted, self._scored = wanted, scored
        self._named = (*(wanted or ()), *scored)
        parts = [name.split(".") for name in self._named]
        self.watched = {".".join(each[:end]) for each in parts for end in range(1, len(each) + 1)}
        """The keys of `info` that may hold a wanted number. Unless it is empty, give each step to `see`."""
        self._latest: dict[object, dict[str, Any]] = {}
        self._names: set[str] = set()
        self._episodes, self._is_full = 0, False

    def see(self, agent: object, info: Any) -> None:
        """Keeps the wanted entries, since the episode's last step may not have them."""
        if not isinstance(info, Mapping):
            return
        for key in self.watched:
            if key in info:
                self._latest.setdefault(agent, {})[key] = info[key]

    def forget(self) -> None:
        """For when the episodes under way are abandoned."""
        self._latest.clear()

    def finish(self, agent: object, info: Any) -> dict[str, float]:
        """The metrics of an agent's episode, given the info of its last step."""
        info = info if isinstance(info, Mapping) else {}
        self.see(agent, info)
        found = _numbers(self._latest.pop(agent, {}))
        metrics = self._bounded(each for each in found if any(_is_in(each[0], name) for name in self._named))
        if self._wanted is None:
            return metrics | self._bounded(_numbers(info))
        self._episodes += 1
        if self._episodes == EPISODES_BEFORE_WARNING:
            self._warn_of_missing(self._wanted, info)
        return metrics

    def _bounded(self, numbers: Iterator[tuple[str, float]]) -> dict[str, float]:
        metrics = {}
        for name, value in numbers:
            if name in self._names or name in self._scored or len(self._names) < MOST_METRICS:
                self._names.add(name)
                metrics[name] = value
            elif not self._is_full:
                self._is_full = True
                log.warning(
                    "`info` holds numbers under more than %d names, and the further ones are not recorded. "
                    "Name those that matter in env.metrics.",
                    MOST_METRICS,
                )
        return metrics

    def _warn_of_missing(self, wanted: Sequence[str], info: Mapping[Any, Any]) -> None:
        for name in wanted:
            if not any(_is_in(seen, name) for seen in self._names):
                near = suggestion(name, dict(_numbers(info)))
                log.warning("env.metrics has %r, but so far `info` has held no such number.%s", name, near)


def _is_in(name: str, wanted: str) -> bool:
    return name == wanted or name.startswith(f"{wanted}.")


def _numbers(info: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, float]]:
    """Each finite number, flag, and array or tensor of one, with its name."""
    for key, value in islice(info.items(), MOST_ENTRIES):
        if isinstance(value, Mapping):
            if depth < DEEPEST_NESTING:
                yield from _numbers(value, f"{prefix}{key}.", depth + 1)
        elif math.isfinite(number := _as_number(value)):
            # Parquet and TensorBoard take only valid UTF-8.
            yield f"{prefix}{key}"[:LONGEST_NAME].encode(errors="replace").decode(), number


def _as_number(value: Any) -> float:
    """NaN for what is not a number."""
    try:
        number = value.item() if hasattr(value, "item") else value
        return float(number) if isinstance(number, float | int) else math.nan
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return math.nan
