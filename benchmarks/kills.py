"""What a run loses when all its processes get SIGKILL at a random moment, time after time.

    python benchmarks/kills.py [--kills 20] [--interval 1] [--seed 0]

Most kills fall in training, and every fifth in start-up. Each life has other worker and shard counts. Replay
never fills, so each checkpoint must hold every row, once, of the one that its life went on from.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from volley.store.checkpoints import Checkpoints
from volley.store.run import load_run
from volley.store.storage import Storage

ECHO = f"{Path(__file__).resolve().parents[1] / 'tests' / 'environments.py'}:Echo"
SETTINGS = (
    "env.kwargs.wait_seconds=0.002",
    "learner.actor_hidden=32,32",
    "learner.critic_hidden=32,32",
    "learner.batch_size=64",
    "replay.warmup=500",
    "replay.min_samples_per_insert=4",
    "replay.max_samples_per_insert=8",
    "evaluation.episodes=0",
    "report.picture=false",
)


def start(folder: Path, interval_seconds: float, *flags: str) -> psutil.Popen:
    settings = (f"--set={each}" for each in (*SETTINGS, f"checkpoint.interval_seconds={interval_seconds}"))
    command = (Path(sys.executable).with_name("volley"), "train", ECHO, "--run-dir", folder)
    return psutil.Popen(
        [*command, "--resume-if-exists", "--quiet", *settings, *flags], stdout=subprocess.DEVNULL
    )


def last_status(folder: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError):
        return json.loads((folder / "status.json").read_text())
    return {"weights_version": 0, "transitions_per_second": 0}


def wait_for_training(process: psutil.Popen, folder: Path, earlier_version: int) -> None:
    while not (
        (now := last_status(folder))["weights_version"] > earlier_version and now["updates_per_second"]
    ):
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with status {process.returncode}.")
        time.sleep(0.05)


def kill(process: psutil.Popen) -> float:
    """Returns the time of the blow."""
    everyone, now = [process, *process.children(recursive=True)], time.time()
    for each in everyone:
        with suppress(psutil.NoSuchProcess):
            # It is no part of the run, and only removes Ray's scratch folder.
            if not any(word.endswith("janitor.py") for word in each.cmdline()):
                each.kill()
    process.wait()
    return now


def checked_rows(folder: Path, earlier: set[bytes]) -> tuple[set[bytes], float]:
    """The newest checkpoint's rows, and the run's age when it began."""
    checkpoint = Checkpoints(Storage(folder)).newest()
    rows = [row.tobytes() for part in checkpoint.replay() for row in part.rows] if checkpoint else []
    if len(set(rows)) < len(rows) or not earlier <= set(rows):
        sys.exit(f"Replay has {len(rows) - len(set(rows))} rows twice, and lost {len(earlier - set(rows))}.")
    return set(rows), checkpoint.manifest.progress.counts.seconds if checkpoint else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--interval", type=float, default=1.0, help="seconds between checkpoints")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, interval = random.Random(arguments.seed), arguments.interval
    rows: set[bytes] = set()
    losses, start_up_seconds = [], 0.0
    print("kill  during    workers  shards  rows kept  seconds lost")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        for number in range(1, arguments.kills + 1):
            workers, shards, early = chance.randint(1, 2), chance.randint(1, 3), number % 5 == 0
            version, began = last_status(folder)["weights_version"], time.monotonic()
            process = start(folder, interval, f"--workers={workers}", f"--shards={shards}")
            try:
                if early:
                    time.sleep(chance.uniform(0, start_up_seconds * 0.7))
                else:
                    wait_for_training(process, folder, version)
                    start_up_seconds = time.monotonic() - began
                    time.sleep(chance.uniform(0, 2 * interval))
            finally:
                killed_at = kill(process)
            rows, saved_seconds = checked_rows(folder, rows)
            status, lost = last_status(folder), 0.0
            if status["weights_version"] > version and status["seconds"]:
                lost = (
                    status["seconds"] + killed_at - (folder / "status.json").stat().st_mtime - saved_seconds
                )
            losses.append(lost)
            during = "start-up" if early else "training"
            print(f"{number:4}  {during}  {workers:7}  {shards:6}  {len(rows):9,}  {lost:12.2f}", flush=True)
        limit = load_run(folder).episodes.num_rows + 100
        if start(folder, interval, f"--max-episodes={limit}").wait():
            sys.exit("The last resume failed.")
        checked_rows(folder, rows)
        if load_run(folder).episodes["episode"].to_pylist() != list(range(1, limit + 1)):
            sys.exit("The history has a gap, or an episode twice.")
        writes = re.findall(r"Saved \S+ in (\S+) s", (folder / "logs" / "volley.log").read_text())
    print(f"Replay and all {limit:,} episodes are intact. The most lost is {max(losses):.2f} s.")
    print(f"The interval is {interval:g} s, and the longest write took {max(map(float, writes)):.2f} s.")


if __name__ == "__main__":
    main()
