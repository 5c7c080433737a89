"""A run that is slow, paused and without an evaluator is still a healthy run."""

import os
import time
from pathlib import Path

import pytest

import volley as api
from tests.faults.evidence import UNHURRIED, committed, newest_checkpoint
from tests.live import Live
from tests.support import ROOT, volley

pytestmark = pytest.mark.long

AWKWARD = Path(__file__).with_name("awkward.py")
HANG_SECONDS = 6


def test_nothing_is_replaced_for_being_slow_or_paused_and_no_evaluator_is_needed(tmp_path):
    folder = tmp_path / "run"
    settings = {
        "cluster.hang_seconds": HANG_SECONDS,
        "env.kwargs.lock": tmp_path / "lock",
        "env.kwargs.first_reset_seconds": HANG_SECONDS + 2,
        "learner.encoder": f"{AWKWARD}:slow_encoder",
        "checkpoint.interval_seconds": 1,
        "evaluation.episodes": 1,
        "evaluation.interval_seconds": 1,
    }
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    train = ("train", f"{AWKWARD}:SlowAndSingle", "--run-dir", folder, "--workers", 1, *UNHURRIED, *flags)
    with Live(folder, *train, env=os.environ | {"PYTHONPATH": str(ROOT)}) as run:
        before = run.until(lambda status: status["updates"] and "The evaluator failed" in run.output)
        assert committed(folder)
        with run.paused():
            time.sleep(HANG_SECONDS + 2)
        woken = run.status()
        run.until(lambda status: status["updates"] > woken["updates"] + 500)
        assert volley("stop", folder).returncode == 0
        assert run.end() == 0
        assert run.status()["restarts"] == 0
        assert run.output.count("The evaluator failed") == 1
        assert "evaluation was left out" not in run.output
        assert "could not be saved" not in run.output
    assert newest_checkpoint(folder).manifest.progress.counts.updates > before["updates"]
    assert api.load_policy(folder).updates > before["updates"]
