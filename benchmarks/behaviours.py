"""Trains a build with two behaviours in one run, and with only one of them chosen.

The build is a 1.x stand-in player. Its behaviours differ in their sensors and their kind of action, and the
best score of each is 10. One that is not trained gets zero actions.

python -m benchmarks.behaviours --seeds 0 1 2
"""

import argparse

import volley
from benchmarks import harness
from benchmarks.harness import OUT, SEEDS, note
from tests.players import stand_in

TRANSITIONS, EPISODES = 50_000, 100


def score(run: volley.Run, behaviour: str) -> float:
    return volley.evaluate(run.path, behaviour=behaviour, episodes=EPISODES, seed=1000).mean_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    seeds, player = parser.parse_args().seeds, stand_in(OUT / "stand-in", "1.x", "workshop", grouped=False)
    for name, flags in (("both", ()), ("one", ("--set", "unity.behaviour=Sorter"))):
        for seed in seeds:
            seconds, run = harness.train(
                f"behaviours-{name}", seed, player, "--max-transitions", TRANSITIONS, *flags
            )
            scores = ", ".join(
                f"{each} scores {score(run, each):.2f}" for each in run.behaviours or ["Sorter"]
            )
            note(f"{name}, seed {seed}: {scores} after {harness.describe(seconds, run)}")


if __name__ == "__main__":
    main()
