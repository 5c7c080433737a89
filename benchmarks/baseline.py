"""Seconds to solve a task with this checkout and with another, such as the last release, in turns.

Both have their default settings and an empty compile cache.

git worktree add ../released COMMIT
python -m benchmarks.baseline ../released reacher tennis --seeds 0 1 2
"""

import argparse
import math
import statistics
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import ROOT, SEEDS, note, show
from tests.players.prepare import PLAYERS

TASKS = {
    "3dball": (PLAYERS[True], "--target", 95),
    "reacher": ("reacher",),
    "tennis": ("tennis",),
    "tennis-independent": ("tennis", "--agents", "independent"),
    "tennis-maddpg": ("tennis", "--agents", "maddpg"),
}


def solve(name: str, seed: int, checkout: Path, most_seconds: float) -> float:
    """A run that is not solved in time counts as infinitely long."""
    side = "ours" if checkout == ROOT else "theirs"
    seconds, run = harness.train(
        f"{name}-{side}", seed, *TASKS[name], most_seconds=most_seconds, checkout=checkout
    )
    note(
        f"{name}, seed {seed}, {side}: {harness.describe(seconds, run)}, {run.summary.state}; "
        f"its last policy scores {harness.last_policy_score(run):.2f}"
    )
    return seconds if run.solved else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", metavar="TASK", help=f"any of {', '.join(TASKS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--most-seconds", type=float, default=600, help="stop any run that takes longer")
    arguments = parser.parse_args()
    if not (arguments.checkout / "volley").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of Volley")
    if unknown := set(arguments.names) - set(TASKS):
        parser.error(f"no task is called {', '.join(unknown)}")
    names, checkouts = arguments.names or list(TASKS), (ROOT, arguments.checkout.resolve())
    for environment in {TASKS[name][0] for name in names}:
        for checkout in checkouts:
            harness.warm_up(environment, checkout)
    harness.show_header()
    for name in names:
        turns = [
            [solve(name, seed, checkout, arguments.most_seconds) for checkout in checkouts]
            for seed in arguments.seeds
        ]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        show(f"{name}, seconds to solved; the other checkout", ours, theirs, ours / theirs, "at most 1")


if __name__ == "__main__":
    main()
