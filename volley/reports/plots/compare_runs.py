"""`volley.plot`, which draws the learning curves of several runs in one figure."""

import re
from collections.abc import Iterable, Sequence
from itertools import cycle, takewhile
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from volley.reports.formatting import score_name
from volley.reports.plots import style
from volley.reports.plots.metric_curves import episodes_scored_by, scored_as_now
from volley.reports.plots.score_plot import MOST_POINTS, ScorePlot
from volley.reports.plots.smoothing import agent_curves, column, smoothed_label
from volley.reports.plots.style import COLOURS, PLAIN_TEXT, NotebookFigure
from volley.store.behaviour_folders import whole_run
from volley.store.layout import RunFolder
from volley.store.reader import Run, load_run
from volley.store.stored_settings import stored_config
from volley_core.errors import InputError, suggestion
from volley_core.files import output_file, user_path

RunLike = Run | str | PathLike[str]

_COUNTS = {"episodes": "episodes", "transitions": "transitions", "time": "seconds", "seconds": "seconds"}
_SMOOTHINGS = ("window", "exponential", "none")
_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")
# Runs that differ only in these settings are repeats of one experiment.
_IGNORED_IN_GROUPS: dict[str, Any] = {
    "run": {"seed", "dir"},
    "cluster": {"address"},
    "checkpoint": {"storage"},
    "serve": True,
    "report": True,
}


def plot(
    runs: RunLike | Iterable[RunLike],
    output: str | PathLike[str] | None = None,
    *,
    labels: str | Sequence[str] | None = None,
    x: str = "episodes",
    smoothing: str = "window",
    window: int | None = None,
    raw: bool = True,
    agents: bool = False,
    group_seeds: bool = False,
    title: str | None = None,
    max_episodes: int | None = None,
    metric: str | None = None,
) -> Figure:
    """Draws the training scores of runs, writes the image to `output` if given, and returns it.

    Args:
        runs: Run folders or loaded runs. One with several behaviours gives a curve for each.
        output: A PNG, SVG, PDF, JPEG or WebP file.
        labels: One for each curve. The default is the folder's name.
        x: `episodes`, `transitions` or `time`.
        smoothing: `window`, `exponential` or `none`.
        window: Episodes to smooth over. The default is each run's score window.
        raw: Also draw each episode's score.
        agents: Also draw each agent's smoothed return.
        group_seeds: Draw runs that differ only in seed as their mean, in a band from lowest to highest.
        title: Text above the plot.
        max_episodes: Leave out each run's later episodes.
        metric: Draw this number of the environment's, such as `is_success`, in place of the score.
    """
    count, smoothing = _COUNTS[_choice("x", x, _COUNTS)], _choice("smoothing", smoothing, _SMOOTHINGS)
    for name, value in (("window", window), ("max_episodes", max_episodes)):
        if value is not None and value < 1:
            raise InputError(f"{name} cannot be {value}. Give a number of episodes from 1 up.")
    file = None if output is None else user_path(output)
    if file and file.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot tell what to write from the name {file}. End it in {', '.join(_SUFFIXES)}.")
    if metric is not None and agents:
        raise InputError("A metric is recorded for a whole scene. Leave out --agents.")
    loaded = _load(runs)
    if agents and any(run.summary.score_metric for run in loaded):
        raise InputError("--agents draws returns, but these scores are a metric. Leave it out.")
    groups = _seed_groups(loaded) if group_seeds else [[run] for run in loaded]

    figure = NotebookFigure(figsize=(9, 5.2), dpi=130, facecolor="white", layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(title or "", loc="left", fontsize=13, fontweight="bold", **PLAIN_TEXT)
    name = metric or score_name(run.summary for run in loaded)
    y_label = smoothed_label(name, smoothing, {window or run.summary.window for run in loaded})
    longest_seconds = max(column(run.episodes[:max_episodes], "seconds").max() for run in loaded)
    score_plot = ScorePlot(axes, y_label, count, longest_seconds)

    entries = []
    for group, label, (dashes, colour) in zip(groups, _labels(groups, labels), cycle(style.LINES)):
        curves = []
        for run in group:
            if metric is None:
                episodes = scored_as_now(run.episodes[:max_episodes], run.path)
            else:
                episodes = episodes_scored_by(run, metric)[:max_episodes]
            scores, span = score_plot.scores(episodes), window or run.summary.window
            if raw and smoothing != "none":
                style.scatter_scores(axes, scores.downsampled(MOST_POINTS // len(group)), colour)
            if agents:
                for returns in agent_curves(scores.x, episodes["returns"]):
                    curve = returns.smoothed(smoothing, span).downsampled(MOST_POINTS)
                    axes.plot(curve.x, curve.y, color=colour, linewidth=0.6, alpha=0.55)
            curves.append(scores.smoothed(smoothing, span))
        entries.append((label, score_plot.draw(curves, dashes, colour)))

    if metric is None:
        score_plot.mark_targets([run.summary for run in loaded])
    axes.set_xlim(left=0)
    # The lessons of several runs are too many to name.
    name_lessons = sum(bool(run.summary.curricula) for run in loaded) == 1
    for group, colour in zip(groups, cycle(COLOURS)):
        for run in group:
            score_plot.mark_changes(run.summary, colour, name_lessons=name_lessons)
    entries += score_plot.legend.items()
    columns = style.legend_columns(label for label, _ in entries)
    style.legend(figure, entries, loc="outside lower center", ncols=columns)
    if file:
        with output_file(file) as draft:
            figure.savefig(draft, dpi="figure")
    return figure


def _seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Groups the repeats of each experiment, in the order in which the experiments first appear."""
    # `Run.config` has the γ that the learner chose, in which two seeds may differ.
    configs = [stored_config(RunFolder(run.path)) for run in runs]
    experiments = [
        (run.behaviour, config.model_dump(exclude=_IGNORED_IN_GROUPS))
        for run, config in zip(runs, configs, strict=True)
    ]
    groups: dict[int, list[Run]] = {}
    for run, experiment in zip(runs, experiments, strict=True):
        groups.setdefault(experiments.index(experiment), []).append(run)
    return list(groups.values())


def _load(runs: RunLike | Iterable[RunLike]) -> list[Run]:
    given = [runs] if isinstance(runs, Run | str | PathLike) else runs
    loaded = []
    for each in given:
        run = each if isinstance(each, Run) else load_run(each)
        # A behaviour that has only just appeared must not keep the others from being drawn.
        loaded += [behaviour for behaviour in run.behaviours.values() if len(behaviour.episodes)] or [run]
    if not loaded:
        raise InputError("There is no run to plot. Give at least one run folder.")
    for run in loaded:
        if not np.isfinite(column(run.episodes, "score")).any():
            raise InputError(f"{run.path} has no finished episode to plot. Leave it out, or wait for one.")
    return loaded


def _choice(name: str, value: str, known: Iterable[str]) -> str:
    if value.lower() not in known:
        raise InputError(
            f"{name} cannot be {value!r}. It takes {', '.join(known)}.{suggestion(value, known)}"
        )
    return value.lower()


def _labels(groups: Sequence[Sequence[Run]], given: str | Sequence[str] | None) -> list[str]:
    if given:
        names = [given] if isinstance(given, str) else list(given)
        if len(names) != len(groups):
            firsts = ", ".join(group[0].path.name for group in groups)
            raise InputError(f"Give one label for each curve ({firsts}): {len(groups)}, not {len(names)}.")
    else:
        # Use the shortest kind of name that is different for every curve.
        ways = (
            [group[0].behaviour or _common_prefix([run.path.name for run in group]) for group in groups],
            [_name(group[0], 1) for group in groups],
            [_name(group[0], 2) for group in groups],
        )
        paths = [str(group[0].path) for group in groups]
        names = next((way for way in ways if all(way) and len(set(way)) == len(way)), paths)
    return [
        f"{name} ({len(group)} seeds)" if len(group) > 1 else name
        for name, group in zip(names, groups, strict=True)
    ]


def _name(run: Run, parts: int) -> str:
    """The last parts of the run's path, and its behaviour."""
    folder = "/".join(whole_run(run.path).parts[-parts:])
    return folder if run.behaviour is None else f"{folder}: {run.behaviour}"


def _common_prefix(names: Sequence[str]) -> str:
    """`td3-wide` for `td3-wide-seed1` and `td3-wide-seed2`."""
    words = zip(*(re.split(r"(?=[-_ .])", name) for name in names), strict=False)
    return "".join(alike[0] for alike in takewhile(lambda alike: len(set(alike)) == 1, words))
