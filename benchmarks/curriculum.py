"""Trains a sparse task with a curriculum, and then for as many steps without one.

The task is a 1.x stand-in player's. Each run's last policy is scored on fresh episodes at the full distance.
The run folders and a plot are left in runs/benchmarks.

python -m benchmarks.curriculum --seeds 0 1 2
"""

import argparse
import json

import volley
from benchmarks import harness
from benchmarks.harness import OUT, SEEDS, note
from tests.players import stand_in
from tests.players.stand_ins.docking import FULL_DISTANCE

GOAL = 0.9
"""The share of episodes in which the agent must dock."""
TRANSITIONS = 60_000
LESSONS = [
    *({"value": distance, "until": {"score": 0.7}} for distance in (1.5, 2.5, 4, 7)),
    {"value": FULL_DISTANCE},
]
DISTANCES = {"with": {"curriculum": LESSONS}, "without": FULL_DISTANCE}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--transitions", type=int, default=TRANSITIONS, help="each run's budget of steps")
    arguments = parser.parse_args()
    player, runs = stand_in(OUT / "stand-in", "1.x", "docking"), []
    for name, distance in DISTANCES.items():
        flags = ("--max-transitions", arguments.transitions, "--workers", 1)
        flags += ("--set", f"unity.parameters.distance={json.dumps(distance)}")
        solved = 0
        for seed in arguments.seeds:
            seconds, run = harness.train(f"curriculum-{name}", seed, player, *flags)
            score = harness.last_policy_score(run)
            starts = [start.transitions for each in run.summary.curricula.values() for start in each.starts]
            lessons = f"; lesson {len(starts)} began at step {starts[-1]:,}" if starts else ""
            note(f"{name}, seed {seed}: scores {score:.2f} after {harness.describe(seconds, run)}{lessons}")
            runs.append(run)
            solved += score >= GOAL
        print(f"{name} the curriculum: {solved} of {len(arguments.seeds)} seeds reached {GOAL:g}", flush=True)
    volley.plot(runs, OUT / "curriculum.png", x="transitions", raw=False, title="Docking")


if __name__ == "__main__":
    main()
