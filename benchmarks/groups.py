"""Trains a task in which one agent must leave early for its group to win, with and without groups.

The task is a 1.x stand-in player's. Without groups, it sends each reward as the own one of every agent that
is still playing. Both policies are scored with groups, on fresh episodes.

python -m benchmarks.groups --seeds 0 1 2
"""

import argparse

import volley
from benchmarks import harness
from benchmarks.harness import FRESH_EPISODES, OUT, SEEDS, note
from tests.players import stand_in

TRANSITIONS = 30_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    seeds = parser.parse_args().seeds
    players = {
        name: stand_in(OUT / f"stand-in-{name}-groups", "1.x", "gate", grouped=name == "with")
        for name in ("with", "without")
    }
    for name, player in players.items():
        for seed in seeds:
            seconds, run = harness.train(f"groups-{name}", seed, player, "--max-transitions", TRANSITIONS)
            score = volley.evaluate(run.policy(), players["with"], episodes=FRESH_EPISODES).mean_score
            note(f"{name} groups, seed {seed}: scores {score:.2f} after {harness.describe(seconds, run)}")


if __name__ == "__main__":
    main()
