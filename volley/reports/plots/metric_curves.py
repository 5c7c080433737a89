"""The numbers that an environment reports, as curves."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from volley.reports.formatting import printable
from volley.reports.plots.smoothing import Values
from volley.store.formats import read_json
from volley.store.history import METRICS
from volley.store.layout import RunFolder
from volley.store.metadata import FORMAT_VERSION
from volley.store.reader import Run
from volley_core.errors import InputError, suggestion

LISTED_NAMES = 20


def names_in(maps: pa.ChunkedArray) -> list[str]:
    """The keys in a column of maps, in the order in which they first appear."""
    return list(dict.fromkeys(name for chunk in maps.chunks for name in chunk.keys.unique().to_pylist()))


def values_in(maps: pa.ChunkedArray, name: str) -> Values:
    """One key's value in each row, or NaN."""
    return np.asarray(pc.map_lookup(maps, name, "last").to_numpy(), np.float64)


def scored_as_now(rows: pa.Table, run: Path) -> pa.Table:
    """Episodes or evaluations, without those from before the run's score.metric changed."""
    since = (read_json(RunFolder(run).identity, FORMAT_VERSION) or {}).get("metric_since")
    return rows.filter(pc.field("transitions") > since) if since else rows


def episodes_scored_by(run: Run, metric: str) -> pa.Table:
    """The run's episodes, with a metric in place of their scores."""
    episodes, samples = run.episodes, run.metrics
    if metric not in (known := names_in(samples["statistics"])):
        listed = printable(", ".join(known[:LISTED_NAMES])) or "none"
        raise InputError(f"{run.path} has no metric {metric!r}. It has {listed}.{suggestion(metric, known)}")
    if METRICS.name in episodes.column_names and metric in names_in(episodes[METRICS.name]):
        scores = values_in(episodes[METRICS.name], metric)
    else:
        # Unity's statistics belong to no episode, so each episode takes the next value to be reported.
        values = values_in(samples["statistics"], metric)
        reported = np.isfinite(values)
        rows = samples["episodes"].to_numpy()[reported].searchsorted(episodes["episode"].to_numpy())
        scores = values[reported].take(rows, mode="clip")
    return episodes.set_column(episodes.column_names.index("score"), "score", pa.array(scores))
