"""Trains a MuJoCo task with default settings until it reaches the published TD3 score without noise.

python -m benchmarks.hard_tasks HalfCheetah-v5
"""

import argparse
import time

import volley
from benchmarks.harness import OUT

PUBLISHED = {"HalfCheetah-v5": 9600.0, "Hopper-v5": 3100.0}
MOST_SECONDS = 45 * 60
MARGIN = 1.03
"""The best of many evaluations is a little lucky, so it must pass the mark, and is then played afresh."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PUBLISHED)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder, began = OUT / f"{arguments.task}-seed{arguments.seed}", time.monotonic()

    def over(status: volley.Status) -> bool:
        reached = (status.best_evaluation or 0) >= MARGIN * PUBLISHED[arguments.task]
        return reached or time.monotonic() - began >= MOST_SECONDS

    summary = volley.train(
        arguments.task, run_dir=folder, overwrite=True, seed=arguments.seed, callback=over
    ).summary
    minutes = (time.monotonic() - began) / 60
    fresh = volley.evaluate(folder, snapshot="best", episodes=30, seed=1000)
    volley.plot(folder, OUT / f"{arguments.task}.png", x="time", window=10, title=arguments.task)
    print(
        f"{arguments.task}: {fresh.mean_score:,.0f} ± {fresh.std_score:,.0f} over 30 episodes, after "
        f"{summary.transitions:,} steps, {summary.updates:,} updates and {minutes:.1f} minutes"
    )


if __name__ == "__main__":
    main()
