"""Measures a trial's overhead in a sweep, beside that of separate `volley train` commands.

Both run the same 2 × 2 settings for each seed, one trial at a time, with all else at its default. The
overhead is the time from command to exit, less the seconds that the runs spent training, for each trial.

python -m benchmarks.sweep --seeds 2
"""

import argparse
import shutil
from itertools import product
from pathlib import Path

import volley
from benchmarks.harness import OUT, VOLLEY, note, show, show_header, timed

GAMMAS, BATCH_SIZES = ("0.95", "0.99"), ("128", "256")
# The sweep gets the CPUs of one trial. Running several at once would hide its overhead.
SHARED = ("Pendulum-v1", "--max-transitions", 8000, "--workers", 1, "--cpus", 2)


def separately(folder: Path, seeds: int) -> float:
    seconds = 0.0
    for gamma, batch_size, seed in product(GAMMAS, BATCH_SIZES, range(seeds)):
        settings = ("--set", f"gamma={gamma}", "--set", f"batch_size={batch_size}", "--seed", seed)
        run_dir = folder / f"{gamma}-{batch_size}-{seed}"
        seconds += timed(VOLLEY, "train", *SHARED, *settings, "--run-dir", run_dir).seconds
    return seconds


def in_a_sweep(folder: Path, seeds: int) -> float:
    vary = ("--vary", f"gamma={','.join(GAMMAS)}", "--vary", f"batch_size={','.join(BATCH_SIZES)}")
    return timed(VOLLEY, "sweep", *SHARED, *vary, "--seeds", seeds, "--run-dir", folder).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    seeds, root = parser.parse_args().seeds, OUT / "sweep"
    shutil.rmtree(root, ignore_errors=True)
    # This pays for Python's bytecode and for the list of fonts, on behalf of both.
    timed(VOLLEY, "sweep", *SHARED, "--seeds", 1, "--run-dir", root / "warm-up")
    overheads = []
    for way in (in_a_sweep, separately):
        seconds = way(folder := root / way.__name__, seeds)
        runs = [volley.load_run(file.parent) for file in folder.glob("*/run.json")]
        training = sum(run.summary.seconds for run in runs)
        updates = sum(run.summary.updates for run in runs)
        note(f"{way.__name__}: {seconds:.1f} s, of which {training:.1f} s trained, for {updates:,} updates")
        overheads.append((seconds - training) / len(runs))
    show_header()
    show("a trial's overhead in a sweep, s; volley train", *overheads, overheads[0] / overheads[1], "below 1")


if __name__ == "__main__":
    main()
