"""Times repeatable runs against usual ones of as many transitions, and checks that they repeat.

All runs but the plain repeatable ones find their compiled update in the cache.

python -m benchmarks.repeating --env Pendulum-v1 --transitions 60000 --workers 1
"""

import argparse
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

import volley
from benchmarks import harness
from benchmarks.harness import note

REPEATABLE = "--set=run.repeatable=true"
WAYS = {
    "usual": (),
    "repeatable": (REPEATABLE,),
    "repeatable-compiled": (REPEATABLE, "--set=learner.compile=on"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--transitions", type=int, default=60_000)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    task = (arguments.env, "--max-transitions", arguments.transitions, "--workers", arguments.workers)
    mean_seconds = {}
    with tempfile.TemporaryDirectory() as cache:
        harness.fill_cache(Path(cache), arguments.env)
        for way, flags in WAYS.items():
            tries = [
                harness.train(f"{way}-{number}", 0, *task, *flags, cache=Path(cache)) for number in (1, 2)
            ]
            for seconds, run in tries:
                note(f"{way}: {harness.describe(seconds, run)}")
            mean_seconds[way] = sum(seconds for seconds, _ in tries) / len(tries)
            first, second = (_result(run) for _, run in tries)
            ratio, verdict = (
                mean_seconds[way] / mean_seconds["usual"],
                "agree" if first == second else "differ",
            )
            print(f"{way}: {ratio:.2f} times as long as usual, and its two runs {verdict}", flush=True)


def _result(run: volley.Run) -> tuple[list[float], dict[str, bytes]]:
    weights = load_file(run.path / "policy.safetensors")
    return run.episodes["score"].to_pylist(), {name: array.tobytes() for name, array in weights.items()}


if __name__ == "__main__":
    main()
