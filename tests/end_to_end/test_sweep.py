"""Sweeps on real Ray, whose processes are really killed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

import volley as api
from tests.faults.evidence import assert_whole_history, committed
from tests.live import ENVIRONMENTS, SMALL, Live, pids
from tests.support import ROOT, alive, volley, wait_for
from tests.volley.store.sample_runs import files
from volley.cluster.embedded import ray_environment
from volley.store.layout import RunFolder
from volley.store.metadata import read_metadata

HELD = """
import contextlib, os, pathlib, time
from tests.environments import Echo

class Held(Echo):
    '''If a folder exists at its 700th step, it leaves its pid there, and crawls until that is removed.'''

    def __init__(self, hold, note):
        super().__init__()
        self._mark = pathlib.Path(hold, str(os.getpid()))
        print("the note is", note, flush=True)

    def step(self, action):
        if self._steps == 700:
            with contextlib.suppress(FileNotFoundError):
                self._mark.touch()
        if self._mark.exists():
            time.sleep(0.5)
        return super().step(action)
"""

SCRIPT = """
import gymnasium, volley
from tests.environments import Echo

gymnasium.register("Mine-v0", Echo)

def make(crash_at):
    return gymnasium.make("Mine-v0", crash_at=crash_at)

small = dict(actor_hidden=[16], critic_hidden=[16], warmup=300, picture=False, max_restarts=0, cpus=2)
try:
    volley.sweep(make, {"kwargs.crash_at": [5, 0, -1]}, seeds=1, run_dir="sweep", max_seconds=600, **small)
except KeyboardInterrupt:
    print("interrupted")
"""


def statuses(sweep):
    return {file.parent: json.loads(file.read_text()) for file in sweep.glob("*/status.json")}


def finished(sweep):
    return [folder for folder, status in statuses(sweep).items() if status["state"] == "finished"]


def coordinator_of(folder, command):
    """The process that holds the trial's lock."""
    for process in psutil.Process(command.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if any(file.path == str(folder / ".lock") for file in process.open_files()):
                return process
    raise AssertionError(command.output)


def held_trial(sweep, hold, command):
    """A trial that has a checkpoint, and a live worker that is crawling."""
    assert command.process.poll() is None, command.output
    with suppress(FileNotFoundError):
        for folder, status in statuses(sweep).items():
            if committed(folder) and any(
                alive(pid) and (hold / str(pid)).exists() for pid in pids(status, "worker")
            ):
                return folder
    return None


@pytest.mark.long
def test_a_sweep_survives_being_killed_and_a_killed_trial(tmp_path):
    sweep, hold = tmp_path / "my [sweep]", tmp_path / "hold"
    (tmp_path / "held.py").write_text(HELD)
    flags = ("--vary", "actor_hidden=[8,8],[16]", "--vary", "env.kwargs.note=../a/b,'[b]$x^$[/b]'")
    flags += ("--seeds", 1, "--cpus", 4, "--max-transitions", 3000, *SMALL)
    flags += ("--set", f"env.kwargs.hold={hold}")
    flags += ("--set", "replay.min_samples_per_insert=2", "--set", "learner.batches_per_fetch=2")
    flags += ("--set", "evaluation.episodes=2", "--set", "evaluation.interval_seconds=null")
    flags += ("--set", "checkpoint.interval_seconds=1", "--set", "report.tensorboard=false")
    command = ("sweep", f"{tmp_path}/held.py:Held", *flags, "--run-dir", sweep)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}

    with Live(sweep, *command, **options) as first:
        wait_for(lambda: first.process.poll() is not None or list(sweep.glob("*/summary.json")), 180)
        hold.mkdir()
        interrupted = wait_for(lambda: held_trial(sweep, hold, first), 180)
        assert "Another process is running" in volley(*command, **options).stderr
        assert first.end(signal.SIGKILL) == -signal.SIGKILL
    done = {folder: files(folder) for folder in finished(sweep)}
    assert 0 < len(done) < 4

    with Live(sweep, *command, **options) as second:
        killed = wait_for(lambda: held_trial(sweep, hold, second), 180)
        coordinator_of(killed, second).kill()
        hold.rename(tmp_path / "_released")
        assert second.end() == 0
    assert f"{killed.name}: its process was lost" in second.output
    assert {folder: files(folder) for folder in done} == done
    for folder in (interrupted, killed):
        assert read_metadata(RunFolder(folder)).attempts[-1].resumed_from > 0
        assert_whole_history(folder)

    rows = pq.read_table(sweep / "results.parquet").to_pylist()
    notes = ("../a/b", "[b]$x^$[/b]")
    assert sorted((row["learner.actor_hidden"], row["env.kwargs.note"]) for row in rows) == [
        (sizes, note) for sizes in ([8, 8], [16]) for note in notes
    ]
    for row in rows:
        run = api.load_run(sweep / row["trial"])
        assert (run.state, run.config.run.seed) == ("finished", row["seed"])
        assert list(run.config.learner.actor_hidden) == row["learner.actor_hidden"]
        assert run.summary.final_evaluation == row["final_evaluation"] < 0
        printed = {file.read_text().splitlines()[-1] for file in run.path.glob("logs/ray-*.out")}
        assert printed == {f"the note is {row['env.kwargs.note']}"}
    scores = [row["final_evaluation"] for row in rows]
    # Each note may be another task, so each has a ranking of its own.
    assert [row["env.kwargs.note"] for row in rows[::2]] == list(notes)
    assert scores[0] >= scores[1] and scores[2] >= scores[3]
    said = [
        line
        for line in second.output.splitlines()
        if not line.startswith(("The ", "Each ", "Scores may", "the note", "20"))
    ]
    assert [line.split()[0] for line in said if line] == ["rank", "1", "2", "1", "2", "Results:"]
    assert sum(notes[1] in line for line in said) == 2
    assert (sweep / "results.png").read_bytes().startswith(b"\x89PNG")
    assert len(api.load_run(killed).replay().head(5)) == 5
    assert sorted(path.name for path in tmp_path.glob("[!_]*")) == [
        "held.py",
        sweep.name,
        f"{sweep.name}.output",
    ]


def test_a_failed_trial_does_not_end_the_sweep_and_ctrl_c_saves_the_running_one(tmp_path):
    sweep = tmp_path / "sweep"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with Live(sweep, before=f"exec({SCRIPT!r}, {{'__name__': '__main__'}}); sys.exit()", **options) as live:
        live.folder = sweep / "kwargs.crash_at=0-seed0"
        live.until(lambda status: status["updates"])
        # A terminal sends it to Ray's processes too.
        os.killpg(live.process.pid, signal.SIGINT)
        assert live.end() == 0
    assert live.output.endswith("interrupted\n")
    assert (live.summary()["state"], live.summary()["reason"]) == ("stopped", "Ctrl-C")
    assert api.load_run(live.folder).replay().count_rows() >= 300
    rows = {row["env.kwargs.crash_at"]: row for row in pq.read_table(sweep / "results.parquet").to_pylist()}
    assert {value: row["state"] for value, row in rows.items()} == {5: "failed", 0: "stopped", -1: "waiting"}
    assert "the simulator broke" in rows[5]["reason"]


@pytest.mark.long
def test_sigterm_to_every_process_saves_the_running_trial_and_the_results(tmp_path):
    sweep = tmp_path / "sweep"
    flags = ("--seeds", 2, "--cpus", 2, "--max-seconds", 600, *SMALL)
    with Live(sweep, "sweep", f"{ENVIRONMENTS}:Echo", *flags, "--run-dir", sweep) as live:
        live.folder = sweep / "trial-seed0"
        live.until(lambda status: status["updates"])
        live.signal_every_process(signal.SIGTERM)
        assert live.end() == 143
    assert (live.summary()["state"], live.summary()["reason"]) == ("stopped", "SIGTERM")
    assert api.load_run(live.folder).replay().count_rows() >= 500
    assert pq.read_table(sweep / "results.parquet")["state"].to_pylist() == ["stopped", "waiting"]


def test_a_later_combination_that_cannot_run_is_found_before_any_trial(tmp_path):
    flags = ("--vary", "algo=sac,td3", "--vary", "replay.capacity=5000,1e13", "--max-seconds", 1)
    done = volley("sweep", f"{ENVIRONMENTS}:Echo", *flags, "--run-dir", tmp_path / "sweep")
    assert done.returncode == 2
    assert "algo=sac, replay.capacity=10000000000000: Replay needs" in done.stderr
    assert not list(tmp_path.iterdir())


WITHOUT_AGENTS = """
import runpy, sys
from volley.cluster import ray_compat
with ray_compat.minimal_local_instance(), ray_compat.plain_trials():
    runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
"""Runs a script. A raylet dies if Ray's real agents take 15 s to load, as they can on a busy machine."""


@pytest.mark.long
def test_the_example_trains_within_a_users_own_tune_search(tmp_path):
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        variables = ray_environment(Path(scratch)) | {"RAY_ADDRESS": "local", "RAY_TMPDIR": scratch}
        example = (ROOT / "examples" / "search_with_tune.py", "--trials", "2", "--transitions", "1200")
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_AGENTS, *example],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    runs = [api.load_run(folder) for folder in (tmp_path / "runs" / "search" / "runs").iterdir()]
    assert [(run.state, run.config.worker.workers) for run in runs] == [("finished", 1)] * 2
    best = max(runs, key=lambda run: run.summary.final_evaluation)
    assert f"rate is {best.config.learner.actor_lr:.2g}. Its run is {best.path}" in done.stdout
