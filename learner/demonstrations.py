"""Mixes recorded transitions into each fetch, as RLPD does. This module does not load torch."""

from collections import deque
from dataclasses import replace

import numpy as np

from volley_core.arrays import Floats, Ints
from volley_core.roles import Sample
from volley_core.transitions import Transitions, as_bytes, from_bytes

LARGEST_SHARE = 0.5
RECORDED_WEIGHT = 20
"""A recorded transition is drawn at most this many times as often as one of the run's own."""


def recorded_share(recorded_rows: int, replay_size: int) -> float:
    weight = RECORDED_WEIGHT * recorded_rows
    return min(LARGEST_SHARE, weight / max(weight + replay_size, 1))


class DemonstrationMixer:
    """Call `mix` for each sample, and `own_errors` for each sample's outcome, in the same order.

    It replaces whole windows. For those of more than one row, each recorded episode must be in one piece.
    """

    def __init__(self, rows: Transitions, seed: int, window: int = 1) -> None:
        self._rows, self._window, self._random = rows, window, np.random.default_rng(seed)
        self._replaced: deque[Ints] = deque()

    def mix(self, sample: Sample, replay_size: int) -> Sample:
        """A copy of the sample, in which a share of the rows are recorded ones."""
        share = recorded_share(len(self._rows), replay_size)
        replaced = self._random.random(len(sample.rows) // self._window) < share
        places = np.flatnonzero(replaced.repeat(self._window))
        starts = self._random.integers(len(self._rows), size=(replaced.sum(), 1))
        self._replaced.append(places)
        rows = as_bytes(sample.rows).copy()
        rows[places] = as_bytes(self._rows)[(starts + np.arange(self._window)).ravel() % len(self._rows)]
        if (weights := sample.weights) is not None:
            weights = weights.copy()
            weights[places] = 1
        return replace(sample, rows=from_bytes(rows, sample.rows.dtype), weights=weights)

    def own_errors(self, errors: Floats) -> Floats:
        """The TD errors with NaN for the rows of replay that were replaced, and so not learnt from."""
        errors = errors.copy()
        errors[self._replaced.popleft()] = np.nan
        return errors
