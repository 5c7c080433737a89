"""The suite's table and curves."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import volley
from benchmarks.suite.tasks import TASKS
from benchmarks.suite.trials import Trial, interquartile_mean, run_folder

COLUMNS, POINTS = 5, 40


def print_table(trials: Mapping[str, Sequence[Trial]]) -> None:
    """Takes each task's trials."""
    normalised = {name: [each.normalised(each.score) for each in own] for name, own in trials.items()}
    print(f"{'task':<17}{'steps':>10}{'random':>10}{'reference':>10}{'normalised':>11}  scores")
    for name, own in trials.items():
        task, scores = TASKS[name], ", ".join(f"{each.score:,.5g}" for each in own)
        print(
            f"{name + (' *' if task.held_out else ''):<17}{task.steps:>10,}{own[0].random_score:>10,.4g}"
            f"{task.reference:>10,g}{statistics.fmean(normalised[name]):>11.2f}  {scores}"
        )
    held_out = {name: values for name, values in normalised.items() if TASKS[name].held_out}
    for label, part in (("All", normalised), ("Held out (*)", held_out)):
        if part:
            worst = min(part, key=lambda name: statistics.fmean(normalised[name]))
            middle = interquartile_mean([value for values in part.values() for value in values])
            lowest = statistics.fmean(part[worst])
            print(f"{label}: interquartile mean {middle:.3f}; worst {lowest:.3f}, {worst}")


def draw_curves(results: Path, trials: Mapping[str, Sequence[Trial]]) -> Path:
    rows = -(-len(trials) // COLUMNS)
    figure = Figure((3 * COLUMNS, 2.2 * rows + 0.6), layout="constrained")
    figure.suptitle("Training scores, with exploration, against steps. Dots are the last policies.")
    for place, (name, own) in enumerate(trials.items(), 1):
        task = TASKS[name]
        axes = figure.add_subplot(rows, COLUMNS, place, ylim=(-0.15, 1.45), yticks=(0, 1))
        axes.set_title(f"{name} (held out)" if task.held_out else name)
        axes.set_yticklabels([f"{own[0].random_score:,.4g}", f"{task.reference:,g}"])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y")
        for trial in own:
            episodes = volley.load_run(run_folder(results, name, trial.seed)).episodes
            steps, scores = (episodes[column].to_numpy() for column in ("transitions", "score"))
            bins = steps * POINTS // (task.steps + 1)
            curve = [
                (steps[bins == b].mean(), trial.normalised(scores[bins == b].mean())) for b in np.unique(bins)
            ]
            [line] = axes.plot(*zip(*curve, strict=True), linewidth=1)
            axes.plot(task.steps, trial.normalised(trial.score), "o", color=line.get_color())
    figure.savefig(file := results / "curves.png", dpi=90)
    return file
