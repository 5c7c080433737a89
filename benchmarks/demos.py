"""Counts the steps to solve two sparse tasks of 1.x stand-in players, with a recording and without one.

A poor demonstrator is given too, for the policy to pass. The run folders are left in runs/benchmarks.

python -m benchmarks.demos --seeds 0 1 2
"""

import argparse
from functools import partial

from benchmarks import harness
from benchmarks.harness import OUT, SEEDS, note
from tests.players import stand_in
from tests.players.demos import record_docking, record_vault

GOAL = 0.9
"""The share of the last 100 training episodes that must be won."""
TRANSITIONS, RECORDED_EPISODES = 150_000, 20
CASES = {
    "vault-expert": record_vault,
    "vault-none": None,
    "vault-poor": partial(record_vault, mistakes=0.7),
    "docking-expert": record_docking,
    "docking-none": None,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--transitions", type=int, default=TRANSITIONS, help="each run's budget of steps")
    arguments = parser.parse_args()
    for name in arguments.cases:
        player = stand_in(OUT / "stand-in", "1.x", name.partition("-")[0])
        for seed in arguments.seeds:
            flags = ("--target", GOAL, "--max-transitions", arguments.transitions, "--workers", 1)
            flags += ("--set", "evaluation.episodes=0")
            demonstrator = ""
            if record := CASES[name]:
                file = OUT / f"{name}-{seed}.demo"
                demonstrator = f"; the demonstrator won {record(file, RECORDED_EPISODES, seed + 100):.2f}"
                flags += ("--demos", file)
            seconds, run = harness.train(f"demos-{name}", seed, player, *flags)
            outcome = f"{run.summary.state} at {run.summary.mean_score:.2f}"
            note(f"{name}, seed {seed}: {outcome} after {harness.describe(seconds, run)}{demonstrator}")


if __name__ == "__main__":
    main()
