"""Marks in a plot of scores where each lesson of a curriculum began, and where the rewards changed."""

from collections import defaultdict
from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from volley.reports.formatting import entry_name
from volley.reports.plots.style import PLAIN_TEXT
from volley.store.records import CurriculumStatus, Summary

LONGEST_LABEL = 48
LABEL_WIDTH = 0.018
"""As a share of the plot's width."""


def lesson_starts(curricula: Mapping[str, CurriculumStatus], count: str) -> dict[float, str]:
    """A label for each value of `count` (episodes, transitions or seconds) at which a lesson began."""
    labels = defaultdict(list)
    for setting, curriculum in curricula.items():
        entry = f"{entry_name(setting)}: " if len(curricula) > 1 else ""
        for number, start in enumerate(curriculum.starts, 1):
            labels[getattr(start, count)].append(f"{entry}{start.name or f'lesson {number}'}")
    return {x: ", ".join(labels[x]) for x in sorted(labels)}


def mark_lessons(axes: Axes, starts: Mapping[float, str], colour: str, *, named: bool = True) -> list[Artist]:
    """Draws a line at each start, and returns the lines. Call it once the plot has its limits.

    A label that the next one would cover is left out.
    """
    right = axes.get_xlim()[1]
    places, lines = [x for x in starts if x <= right], list[Artist]()
    for x, following in zip(places, [*places[1:], None], strict=False):
        if x > 0:
            lines.append(axes.axvline(x, color=colour, linestyle=":", linewidth=1.2))
        if named and (following is None or following - x > LABEL_WIDTH * right):
            label = starts[x] if len(starts[x]) <= LONGEST_LABEL else f"{starts[x][: LONGEST_LABEL - 1]}…"
            axes.annotate(
                label,
                (x, 0),
                (3, 5),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                rotation=90,
                va="bottom",
                fontsize=8,
                color=colour,
                bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
                **PLAIN_TEXT,
            )
    return lines


def mark_reward_changes(
    axes: Axes, summary: Summary, count: str, colour: str, unit: float = 1
) -> list[Artist]:
    """Draws a line at each change, and returns the lines. `count` is as in `lesson_starts`."""
    places = (getattr(change, count) / unit for change in summary.reward_changes)
    return [axes.axvline(x, color=colour, linestyle="-.", linewidth=1.2) for x in places]
