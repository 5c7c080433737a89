"""Draws the figure of `progress.png`: a run's scores and metrics by episode, above its losses and throughput.

A run with several behaviours has each one's scores.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from volley.reports import formatting
from volley.reports.plots import style
from volley.reports.plots.metric_curves import names_in, values_in
from volley.reports.plots.score_plot import ScorePlot
from volley.reports.plots.smoothing import Curve, column
from volley.reports.plots.style import BLUE, DARK_GREY, GREEN, ORANGE, PLAIN_TEXT, NotebookFigure
from volley.store.history import METRICS
from volley.store.records import Summary

_PANELS = {
    "critic_loss": "Critic loss",
    "actor_loss": "Actor loss",
    "transitions_per_second": "Transitions per second",
    "updates_per_second": "Updates per second",
}
_MOST_METRICS = 8
_METRIC_INCHES = 1.45
_LONGEST_TITLE = 100


def draw_overview(
    name: str, summary: Summary, episodes: pa.Table, evaluations: pa.Table, metrics: pa.Table
) -> NotebookFigure:
    known = (each for each in names_in(metrics["statistics"]) if each != summary.score_metric)
    names = formatting.leading_metrics(known, _MOST_METRICS)
    height = 7 + _METRIC_INCHES * len(names)
    figure = _titled_figure(name, summary, height)
    right = 0.975 if summary.elo is None else 0.95

    def row(top: float, inches: float, columns: int = 1) -> GridSpec:
        """`top` is in inches from the figure's."""
        edges = {"top": 1 - top / height, "bottom": 1 - (top + inches) / height}
        return figure.add_gridspec(1, columns, left=0.07, right=right, wspace=0.34, **edges)

    scores = lowest = figure.add_subplot(row(0.98, 3.3)[0])
    _draw_scores(scores, summary, episodes, evaluations, metrics)
    last_row = row(height - 1.85, 1.32, len(_PANELS))
    for index, field in enumerate(_PANELS):
        _draw_loss_or_rate(figure.add_subplot(last_row[index]), metrics, field)
    for index, metric in enumerate(names):
        lowest.set_xlabel("")
        lowest = figure.add_subplot(
            row(4.88 + _METRIC_INCHES * index, _METRIC_INCHES - 0.6)[0], sharex=scores
        )
        _draw_metric(lowest, summary, metrics, evaluations, metric)
    return figure


def draw_behaviours(
    name: str, summary: Summary, histories: Mapping[str, Sequence[pa.Table]]
) -> NotebookFigure:
    """`histories` has each behaviour's episodes, evaluations and metrics."""
    height = 0.8 + 3.1 * len(summary.behaviours)
    figure = _titled_figure(name, summary, height)
    top, bottom = 1 - 1.3 / height, 0.55 / height
    grid = figure.add_gridspec(
        len(summary.behaviours), left=0.07, right=0.93, top=top, bottom=bottom, hspace=0.52
    )
    for row, (behaviour, own) in enumerate(summary.behaviours.items()):
        axes = figure.add_subplot(grid[row])
        axes.set_title(behaviour, loc="left", fontsize=11, fontweight="bold", pad=22, **PLAIN_TEXT)
        _draw_scores(axes, own, *histories[behaviour])
    return figure


def _titled_figure(name: str, summary: Summary, height: float) -> NotebookFigure:
    figure = NotebookFigure(figsize=(11, height), dpi=100, facecolor="white")
    # Margins are fixed, because a layout engine would draw everything twice.
    figure.set_layout_engine("none")
    figure.text(0.07, 1 - 0.32 / height, name, fontsize=14, fontweight="bold", color="black", **PLAIN_TEXT)
    figure.text(0.07, 1 - 0.56 / height, _headline(summary), fontsize=10, color=DARK_GREY, **PLAIN_TEXT)
    return figure


def _headline(summary: Summary) -> str:
    parts = [
        f"{summary.state.capitalize()}: {formatting.count(summary.episodes, 'episode')}",
        formatting.count(summary.transitions, "transition"),
        formatting.count(summary.updates, "update"),
        formatting.duration(summary.seconds),
    ]
    name = style.shortened(formatting.score_name([summary]), 20)
    score = "" if summary.mean_score is None else f". Mean {name} {formatting.number(summary.mean_score)}"
    if summary.final_evaluation is not None:
        score += f". Last policy, without noise: {formatting.number(summary.final_evaluation)}"
    if summary.elo is not None:
        score += f". Elo rating {formatting.rating(summary.elo)}"
    return f"{', '.join(parts)}{'' if summary.behaviours else score}."


def _draw_scores(
    axes: Axes, summary: Summary, episodes: pa.Table, evaluations: pa.Table, metrics: pa.Table
) -> None:
    plot = ScorePlot(axes, style.shortened(formatting.score_name([summary]), 45))
    scores, legend = plot.scores(episodes), plot.legend
    legend["episode"] = style.scatter_scores(axes, scores, BLUE)
    means = column(episodes, "mean_score")
    legend[f"mean of {summary.window:,}"] = axes.plot(scores.x, means, color=BLUE, linewidth=2)[0]
    if len(evaluations):
        points = column(evaluations, "episodes"), column(evaluations, "mean_score")
        marker = "o" if len(evaluations) < 100 else ""
        legend["evaluation, without noise"] = axes.plot(*points, color=ORANGE, marker=marker, ms=4, lw=1)[0]
    if "elo" in metrics.column_names:
        ratings = axes.twinx()
        ratings.spines[:].set_visible(False)
        ratings.tick_params(colors=ORANGE, labelsize=9, length=0)
        points = column(metrics, "episodes"), column(metrics, "elo")
        legend["Elo rating, right axis"] = ratings.plot(*points, color=ORANGE, linewidth=2)[0]
    if summary.random_score is not None:
        legend["random play"] = axes.axhline(summary.random_score, color=DARK_GREY, linestyle=":", lw=1.2)
    plot.mark_targets([summary])
    if summary.solved_at:
        solved = summary.solved_at.episodes
        legend[f"solved at episode {solved:,}"] = axes.axvline(solved, color=GREEN, linewidth=1.2)
    if not len(episodes):
        axes.text(
            0.5, 0.6, "No episode has finished yet", color=DARK_GREY, ha="center", transform=axes.transAxes
        )
    axes.set_xlim(0, max(axes.get_xlim()[1], 1))
    plot.mark_changes(summary, DARK_GREY)
    entries = list(legend.items())
    # More than six entries need a second row.
    spacing = {"ncols": 6 if len(entries) <= 6 else 5, "columnspacing": 1.2, "labelspacing": 0.1}
    style.legend(axes, entries, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.1, **spacing)


def _draw_metric(axes: Axes, summary: Summary, metrics: pa.Table, evaluations: pa.Table, name: str) -> None:
    """In the colours of the scores: training is blue, and evaluations are orange."""
    plot = ScorePlot(axes, "")
    _set_title(axes, style.shortened(formatting.printable(name), _LONGEST_TITLE))
    samples = Curve(column(metrics, "episodes"), values_in(metrics["statistics"], name))
    style.scatter_scores(axes, samples, BLUE)
    mean = samples.smoothed("window", 1 + len(metrics) // 25)
    axes.plot(mean.x, mean.y, color=BLUE, linewidth=1.4)
    if METRICS.name in evaluations.column_names:
        points = column(evaluations, "episodes"), values_in(evaluations[METRICS.name], name)
        axes.plot(*points, color=ORANGE, marker="o" if len(evaluations) < 100 else "", ms=3, lw=1)
    plot.mark_changes(summary, DARK_GREY, name_lessons=False)
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, color=DARK_GREY, **PLAIN_TEXT)


def _draw_loss_or_rate(axes: Axes, metrics: pa.Table, field: str) -> None:
    seconds, values = column(metrics, "seconds"), column(metrics, field)
    unit, unit_seconds = style.time_unit(seconds.max(initial=0))
    style.style_axes(axes, unit, x_ticks=4)
    _set_title(axes, _PANELS[field])
    axes.set_xlim(0, max(seconds.max(initial=0) / unit_seconds, 1))
    is_rate = field.endswith("per_second")
    axes.plot(seconds / unit_seconds, values, color=GREEN if is_rate else DARK_GREY, linewidth=1.1)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=is_rate))
    known = values[np.isfinite(values)]
    if is_rate:
        axes.set_ylim(0, max(known.max(initial=0) * 1.1, 1))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        return
    if len(known) and known.min() > 0 and known.max() > 100 * known.min():
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
