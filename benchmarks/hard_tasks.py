"""Trains discrete and visual tasks with default settings for a limited time, and scores the last policy.

The limit runs from the command to its exit, with an empty compile cache. The run folders and a plot for each
task are left in runs/benchmarks. The real players need `make players`.

python -m benchmarks.hard_tasks mask pixels --seeds 0 1 2
"""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import volley
from benchmarks import harness
from benchmarks.harness import FRESH_EPISODES, OUT, ROOT, SEEDS, note
from tests.players import real_gridworld, real_player, stand_in


@dataclass(frozen=True)
class Goal:
    """The score that a task must reach, and how soon."""

    score: float
    minutes: float
    environment: Callable[[], object]
    """Gives the ENV."""
    episodes: int = FRESH_EPISODES
    """Those that score the last policy. Short ones that vary widely need many."""


def _game(name: str) -> Callable[[], object]:
    return lambda: f"{ROOT / 'tests' / 'games.py'}:{name}"


GOALS = {
    "3DBall-discrete": Goal(2.5, 5, lambda: real_player(continuous=False), 600),
    "GridWorld": Goal(0.8, 5, real_gridworld, 300),
    "mask": Goal(-0.1, 5, _game("Market"), 300),
    "hybrid": Goal(-2.0, 5, _game("Crane"), 300),
    "pixels": Goal(9.5, 5, lambda: stand_in(OUT / "stand-in", "1.x", "camera")),
    "entities": Goal(9.5, 5, lambda: stand_in(OUT / "stand-in", "1.x", "entities")),
}


def attempt(task: str, goal: Goal, seeds: Sequence[int], spare_seconds: float, *, end_early: bool) -> None:
    name, limit_seconds = f"{task}-early" if end_early else task, 60 * goal.minutes
    arguments = (goal.environment(), "--max-seconds", limit_seconds - spare_seconds)
    if end_early:
        arguments += ("--target-evaluation", goal.score)
    note(f"{task}: random play scores {harness.random_score(goal.environment(), goal.episodes):,.3g}")
    runs, scores = [], []
    for seed in seeds:
        seconds, run = harness.train(name, seed, *arguments)
        score, late = harness.last_policy_score(run, goal.episodes), seconds > limit_seconds
        warning = "; that is over the limit, so it does not count" if late else ""
        note(f"{task}, seed {seed}: scores {score:,.5g} after {harness.describe(seconds, run)}{warning}")
        runs.append(run)
        scores.append(-math.inf if late else score)
    print(
        f"{task}: {sum(score >= goal.score for score in scores)} of {len(scores)} seeds reached "
        f"{goal.score:,g} within {goal.minutes:g} minutes; "
        f"the goal is {'met' if min(scores) >= goal.score else 'missed'}",
        flush=True,
    )
    volley.plot(runs, OUT / f"{name}.png", x="time", window=10, title=task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"any of {', '.join(GOALS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument(
        "--target-evaluation", action="store_true", help="end a run once its policy has confirmed the score"
    )
    parser.add_argument("--minutes", type=float, help="another limit than the goal's")
    parser.add_argument(
        "--spare-seconds",
        type=float,
        default=25,
        help="the part of the limit that is left for starting and finishing, which --max-seconds omits",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(GOALS):
        parser.error(f"no task is called {', '.join(unknown)}")
    tasks = arguments.tasks or list(GOALS)
    harness.warm_up(GOALS[tasks[0]].environment())
    for task in tasks:
        goal = replace(GOALS[task], minutes=arguments.minutes or GOALS[task].minutes)
        attempt(task, goal, arguments.seeds, arguments.spare_seconds, end_early=arguments.target_evaluation)


if __name__ == "__main__":
    main()
