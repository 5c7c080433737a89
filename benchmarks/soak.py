"""Prints each process's own memory in MB, every minute of a long run whose replay is soon full.

python -m benchmarks.soak
"""

import argparse

import psutil

import volley
from benchmarks.harness import OUT
from tests.live import ENVIRONMENTS

SETTINGS = {
    "kwargs": {"wait_seconds": 0.002},
    "capacity": 20_000,
    "actor_hidden": (32, 32),
    "critic_hidden": (32, 32),
    "min_samples_per_insert": 8,
    "max_samples_per_insert": 16,
    "checkpoint.interval_seconds": 30,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=31)
    minutes, shown = parser.parse_args().minutes, []

    def show(status: volley.Status) -> bool:
        if status.state == "running" and status.seconds >= 60 * (len(shown) + 1):
            me = psutil.Process()
            processes = {each.role: psutil.Process(each.pid) for each in status.processes} | {
                "coordinator": me
            }
            processes |= {
                each.name(): each for each in me.children() if each.name() in ("raylet", "gcs_server")
            }
            sizes = ", ".join(
                f"{role} {each.memory_full_info().uss / 1e6:.0f}" for role, each in processes.items()
            )
            shown.append(sizes)
            print(f"minute {len(shown)}: {status.transitions:,} transitions; {sizes}", flush=True)
        return len(shown) >= minutes

    volley.train(
        f"{ENVIRONMENTS}:Echo", run_dir=OUT / "soak", overwrite=True, quiet=True, callback=show, **SETTINGS
    )


if __name__ == "__main__":
    main()
