"""Draws the figure of `progress.png`: one run's scores above, and its losses, throughput and metrics below.

A run with several behaviours has each one's scores.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from volley.reports import formatting
from volley.reports.plots import style
from volley.reports.plots.lesson_marks import lesson_starts, mark_lessons, mark_reward_changes
from volley.reports.plots.metric_curves import names_in, values_in
from volley.reports.plots.smoothing import Curve
from volley.reports.plots.style import COLOURS, DARK_GREY, PLAIN_TEXT, NotebookFigure, column
from volley.store.history import METRICS
from volley.store.records import Summary

_BLUE, _RED, _GREEN = COLOURS[:3]
_PANELS = {
    "critic_loss": "Critic loss",
    "actor_loss": "Actor loss",
    "transitions_per_second": "Transitions per second",
    "updates_per_second": "Updates per second",
}
_MOST_METRICS = 8
_LONGEST_TITLE = 26


def draw_overview(
    name: str, summary: Summary, episodes: pa.Table, evaluations: pa.Table, metrics: pa.Table
) -> NotebookFigure:
    names = formatting.leading_metrics(names_in(metrics["statistics"]), _MOST_METRICS)
    rows = 1 + math.ceil(len(names) / len(_PANELS))
    height = 4.9 + 2.1 * rows
    # Margins are fixed, because a layout engine would draw everything twice.
    figure = NotebookFigure(figsize=(11, height), dpi=100, facecolor="white")
    figure.set_layout_engine("none")
    grid = figure.add_gridspec(
        1 + rows,
        len(_PANELS),
        height_ratios=(2.6, *[1] * rows),
        left=0.07,
        right=0.975 if summary.elo is None else 0.95,
        top=1 - 0.98 / height,
        bottom=0.525 / height,
        hspace=0.65 * (1 + rows) / (2.6 + rows),
        wspace=0.34,
    )
    figure.text(0.07, 1 - 0.32 / height, name, fontsize=14, fontweight="bold", color="black", **PLAIN_TEXT)
    figure.text(0.07, 1 - 0.56 / height, _headline(summary), fontsize=10, color=DARK_GREY)
    _draw_scores(figure.add_subplot(grid[0, :]), summary, episodes, evaluations, metrics)
    for index, field in enumerate(_PANELS):
        _draw_loss_or_rate(figure.add_subplot(grid[rows, index]), metrics, field)
    for index, metric in enumerate(names):
        row, place = divmod(index, len(_PANELS))
        _draw_statistic(figure.add_subplot(grid[1 + row, place]), metrics, evaluations, metric)
    return figure


def draw_behaviours(
    name: str, summary: Summary, histories: Mapping[str, Sequence[pa.Table]]
) -> NotebookFigure:
    """`histories` has each behaviour's episodes, evaluations and metrics."""
    height = 0.8 + 3.1 * len(summary.behaviours)
    figure = NotebookFigure(figsize=(11, height), dpi=100, facecolor="white")
    figure.set_layout_engine("none")
    grid = figure.add_gridspec(
        len(summary.behaviours),
        1,
        left=0.07,
        right=0.93,
        top=1 - 1.3 / height,
        bottom=0.55 / height,
        hspace=0.52,
    )
    figure.text(0.07, 1 - 0.32 / height, name, fontsize=14, fontweight="bold", color="black", **PLAIN_TEXT)
    figure.text(0.07, 1 - 0.56 / height, _headline(summary), fontsize=10, color=DARK_GREY)
    for row, (behaviour, own) in enumerate(summary.behaviours.items()):
        axes = figure.add_subplot(grid[row])
        axes.set_title(behaviour, loc="left", fontsize=11, fontweight="bold", pad=22, **PLAIN_TEXT)
        _draw_scores(axes, own, *histories[behaviour])
    return figure


def _headline(summary: Summary) -> str:
    parts = [
        f"{summary.state.capitalize()}: {formatting.count(summary.episodes, 'episode')}",
        formatting.count(summary.transitions, "transition"),
        formatting.count(summary.updates, "update"),
        formatting.duration(summary.seconds),
    ]
    score = "" if summary.mean_score is None else f". Mean score {formatting.number(summary.mean_score)}"
    if summary.final_evaluation is not None:
        score += f". Last policy, without noise: {formatting.number(summary.final_evaluation)}"
    if summary.elo is not None:
        score += f". Elo rating {formatting.rating(summary.elo)}"
    return f"{', '.join(parts)}{'' if summary.behaviours else score}."


def _draw_scores(
    axes: Axes, summary: Summary, episodes: pa.Table, evaluations: pa.Table, metrics: pa.Table
) -> None:
    style.style_axes(axes, "episodes")
    axes.set_ylabel("score", color=DARK_GREY, fontsize=9)
    x = column(episodes, "episode")
    entries = [
        (style.scatter_scores(axes, x, column(episodes, "score"), _BLUE), "episode"),
        (axes.plot(x, column(episodes, "mean_score"), color=_BLUE, lw=2)[0], f"mean of {summary.window:,}"),
    ]
    if len(evaluations):
        points = column(evaluations, "episodes"), column(evaluations, "mean_score")
        marker = "o" if len(evaluations) < 100 else ""
        line = axes.plot(*points, color=_RED, marker=marker, markersize=4, linewidth=1)[0]
        entries.append((line, "evaluation, without noise"))
    if "elo" in metrics.column_names:
        ratings = axes.twinx()
        ratings.spines[:].set_visible(False)
        ratings.tick_params(colors=_RED, labelsize=9, length=0)
        line = ratings.plot(column(metrics, "episodes"), column(metrics, "elo"), color=_RED, linewidth=2)[0]
        entries.append((line, "Elo rating, right axis"))
    if summary.random_score is not None:
        line = axes.axhline(summary.random_score, color=DARK_GREY, linestyle=":", linewidth=1.2)
        entries.append((line, "random play"))
    if summary.target is not None:
        entries.append((style.target_line(axes, summary.target), f"target {summary.target:g}"))
    if (target := summary.target_evaluation) is not None:
        entries.append((style.target_line(axes, target, _RED), f"evaluation target {target:g}"))
    if summary.solved_at:
        solved = summary.solved_at.episodes
        entries.append((axes.axvline(solved, color=_GREEN, linewidth=1.2), f"solved at episode {solved:,}"))
    if not len(episodes):
        axes.text(
            0.5, 0.6, "No episode has finished yet", color=DARK_GREY, ha="center", transform=axes.transAxes
        )
    axes.set_xlim(0, max(axes.get_xlim()[1], 1))
    if lines := mark_lessons(axes, lesson_starts(summary.curricula, "episodes"), DARK_GREY):
        entries.append((lines[0], "new lesson"))
    if lines := mark_reward_changes(axes, summary, "episodes", DARK_GREY):
        entries.append((lines[0], "new rewards"))
    # More than six entries need a second row.
    spacing = {"ncols": 6 if len(entries) <= 6 else 5, "columnspacing": 1.2, "labelspacing": 0.1}
    style.legend(axes, entries, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.1, **spacing)


def _style_panel(axes: Axes, title: str, seconds: style.Values) -> float:
    """Gives a small panel its title and its axis of time, and returns the seconds in one unit of that."""
    unit, unit_seconds = style.time_unit(seconds.max(initial=0))
    style.style_axes(axes, unit, x_ticks=4)
    axes.set_title(title, loc="left", fontsize=10, color=DARK_GREY, **PLAIN_TEXT)
    axes.set_xlim(0, max(seconds.max(initial=0) / unit_seconds, 1))
    return unit_seconds


def _draw_statistic(axes: Axes, metrics: pa.Table, evaluations: pa.Table, name: str) -> None:
    """In the colours of the scores: training is blue, and evaluations are red."""
    seconds, title = column(metrics, "seconds"), formatting.printable(name)
    unit_seconds = _style_panel(
        axes, title if len(title) <= _LONGEST_TITLE else f"…{title[-_LONGEST_TITLE:]}", seconds
    )
    samples = Curve(seconds / unit_seconds, values_in(metrics["statistics"], name))
    style.scatter_scores(axes, samples.x, samples.y, _BLUE)
    mean = samples.smoothed("window", 1 + len(seconds) // 25)
    axes.plot(mean.x, mean.y, color=_BLUE, linewidth=1.4)
    if METRICS.name in evaluations.column_names:
        points = column(evaluations, "seconds") / unit_seconds, values_in(evaluations[METRICS.name], name)
        axes.plot(*points, color=_RED, marker="o" if len(evaluations) < 30 else "", ms=3, lw=1, clip_on=False)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")


def _draw_loss_or_rate(axes: Axes, metrics: pa.Table, field: str) -> None:
    seconds, values = column(metrics, "seconds"), column(metrics, field)
    unit_seconds = _style_panel(axes, _PANELS[field], seconds)
    is_rate = field.endswith("per_second")
    axes.plot(seconds / unit_seconds, values, color=_GREEN if is_rate else DARK_GREY, linewidth=1.1)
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
