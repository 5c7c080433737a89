"""Trains each task with default settings for a fixed number of steps, and scores its last policy.

Every change to learning is judged by this. It needs the `suite` extra. Run it again to go on after an
interruption, and give another --name to start afresh.
"""

import argparse
from pathlib import Path

from benchmarks.harness import OUT, ROOT, SEEDS, note
from benchmarks.suite.report import draw_curves, print_table
from benchmarks.suite.tasks import TASKS
from benchmarks.suite.trials import Trial, run_trial

parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"any of {', '.join(TASKS)}; by default all")
parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
parser.add_argument("--name", default="suite", help="the folder of the results, in runs/benchmarks")
parser.add_argument("--checkout", type=Path, default=ROOT, help="train with another checkout of Volley")
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="try another setting")
arguments = parser.parse_args()
if unknown := set(arguments.tasks) - set(TASKS):
    parser.error(f"no task is called {', '.join(unknown)}")
if not (arguments.checkout / "volley").is_dir():
    parser.error(f"{arguments.checkout} is not a checkout of Volley")

results = OUT / arguments.name
(results / "cache").mkdir(parents=True, exist_ok=True)
trials: dict[str, list[Trial]] = {name: [] for name in arguments.tasks or TASKS}
try:
    for seed in arguments.seeds:
        for name, own in trials.items():
            own.append(trial := run_trial(results, name, seed, arguments.checkout.resolve(), arguments.set))
            note(f"{name}, seed {seed}: {trial.score:,.5g}, {trial.updates:,} updates, {trial.seconds:.0f} s")
except KeyboardInterrupt:
    raise SystemExit("Interrupted. The same command goes on from here.") from None
print_table(trials)
print(f"The curves are in {draw_curves(results, trials)}.")
