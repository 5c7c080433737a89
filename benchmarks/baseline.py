"""Seconds to solve Reacher with this checkout and with another, such as the last release, in turns.

git worktree add ../released COMMIT
python -m benchmarks.baseline ../released
"""

import argparse
import statistics
import sys
from pathlib import Path

import volley
from benchmarks.harness import OUT, ROOT, note, show, timed
from benchmarks.solving import SEEDS


def solve(checkout: Path, seed: int) -> float:
    folder = OUT / f"baseline-{'ours' if checkout == ROOT else 'theirs'}-seed{seed}"
    arguments = ("train", "reacher", "--seed", seed, "--run-dir", folder, "--overwrite")
    seconds = timed(Path(sys.executable).with_name("volley"), *arguments, checkout=checkout).seconds
    summary = volley.load_run(folder).summary
    assert summary.solved_at is not None
    note(
        f"{checkout.name}, seed {seed}: {seconds:.1f} s, {summary.transitions:,} transitions, "
        f"{summary.updates:,} updates, {summary.best_evaluation:.1f} without noise"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkouts = ROOT, parser.parse_args().checkout.resolve()
    for checkout in checkouts:
        solve(checkout, SEEDS[0])
    note("Those two runs filled the compilers' caches, and do not count.")
    turns = [[solve(checkout, seed) for checkout in checkouts] for seed in SEEDS]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    show("Reacher, seconds to solved; the other checkout", ours, theirs, ours / theirs, "at most 1.2")


if __name__ == "__main__":
    main()
