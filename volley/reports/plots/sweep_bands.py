"""The picture of a sweep: for each combination of settings, the mean and the range of its seeds' curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from volley.reports.formatting import score_name
from volley.reports.plots import style
from volley.reports.plots.score_plot import ScorePlot
from volley.reports.plots.smoothing import column, smoothed_label
from volley.reports.plots.style import DARK_GREY, LINES, PLAIN_TEXT, NotebookFigure
from volley.store.reader import Run

Group = tuple[str, Sequence[Run]]
"""A label, and a run for each seed."""

_LABEL_LENGTH = 100


def draw_bands(groups: Sequence[Group], title: str) -> NotebookFigure | None:
    """Groups are in the table's order. Each behaviour gets a panel. None if no episode has finished."""
    panels: dict[str | None, dict[int, list[Run]]] = {}
    for place, (_, runs) in enumerate(groups[: len(LINES)]):
        for part in (part for run in runs for part in run.behaviours.values() or [run]):
            if np.isfinite(column(part.episodes, "score")).any():
                panels.setdefault(part.behaviour, {}).setdefault(place, []).append(part)
    if not panels:
        return None
    places = sorted({place for panel in panels.values() for place in panel})
    labels = {place: style.shortened(groups[place][0], _LABEL_LENGTH) for place in places}
    columns = style.legend_columns(labels.values())
    height = 1.2 + 3.6 * len(panels) + 0.2 * len(labels) / columns
    figure = NotebookFigure(figsize=(9, height), dpi=130, facecolor="white", layout="constrained")
    if len(groups) > len(LINES):
        title += f" (the first {len(LINES)} of {len(groups)})"
    figure.suptitle(title, x=0.01, ha="left", fontsize=13, fontweight="bold", **PLAIN_TEXT)
    handles: dict[int, Any] = {}
    targets: dict[str, Any] = {}
    for index, (behaviour, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, index)
        heading = ": ".join(filter(None, (behaviour, "mean and range over seeds")))
        axes.set_title(heading, loc="left", fontsize=10, color=DARK_GREY, **PLAIN_TEXT)
        runs = [run for group in panel.values() for run in group]
        plot, window = _score_plot(axes, runs)
        for place, group in panel.items():
            curves = [plot.scores(run.episodes).smoothed("window", window) for run in group]
            handles[place] = plot.draw(curves, *LINES[place])
        plot.mark_targets([run.summary for run in runs])
        axes.set_xlim(left=0)
        for place, group in panel.items():
            for run in group:
                plot.mark_changes(run.summary, LINES[place][1], name_lessons=False)
        targets |= plot.legend
    entries = [(labels[place], handles[place]) for place in places]
    style.legend(figure, [*entries, *targets.items()], loc="outside lower center", ncols=columns)
    return figure


def _score_plot(axes: Axes, runs: Sequence[Run]) -> tuple[ScorePlot, int]:
    """A plot against what limits the runs, and the number of episodes to smooth over."""
    stop = runs[0].config.stop
    limited_by_time = stop.max_seconds and not (stop.max_transitions or stop.max_episodes)
    # A window as long as a short trial would hide how the trial ended.
    window = max(1, min(runs[0].summary.window, min(len(run.episodes) for run in runs) // 10))
    name = f"training {score_name(run.summary for run in runs)}"
    y_label = smoothed_label(name, "window" if window > 1 else "none", {window})
    count = "seconds" if limited_by_time else "transitions"
    return ScorePlot(axes, y_label, count, max(run.summary.seconds for run in runs)), window
