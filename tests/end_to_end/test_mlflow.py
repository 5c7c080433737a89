"""A run that is judged by a metric, through the example that logs it to MLflow."""

import json
import os
import subprocess
import sys

import pytest

import volley
from tests.support import ROOT

pytestmark = pytest.mark.long

GAME = """
import gymnasium, numpy as np

class Lever(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), 50 + 20 * int(action), True, False, {"success": True} if action else {}
"""
SETTINGS = {
    "run": {"dir": "run"},
    "score": {"metric": "success"},
    "stop": {"target_evaluation": 0.95},
    "worker": {"workers": 1},
    "learner": {"actor_hidden": [16], "critic_hidden": [16]},
    "replay": {"warmup": 300},
    "report": {"picture": False},
}


def logged(store, kind, name):
    """The lines of a file in MLflow's local store."""
    [file] = store.glob(f"*/*/{kind}/{name}")
    return file.read_text().splitlines()


def test_a_run_is_solved_by_its_metric_and_mlflow_hears_how_it_ended(tmp_path):
    (tmp_path / "game.py").write_text(GAME)
    (tmp_path / "settings.yaml").write_text(json.dumps(SETTINGS))
    store = tmp_path / "mlruns"
    local = {"MLFLOW_TRACKING_URI": store.as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    example = (ROOT / "examples" / "log_to_mlflow.py", "game.py:Lever", "--config", "settings.yaml")
    done = subprocess.run(
        [sys.executable, *example, "--transitions", "1000000"],
        cwd=tmp_path,
        env=os.environ | local | {"MLFLOW_DISABLE_TELEMETRY": "true"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr

    run = volley.load_run(tmp_path / "run")
    summary, confirmation = run.summary, run.evaluations.to_pylist()[-1]
    assert (summary.score_metric, summary.solved_evaluation, summary.best_evaluation) == ("success", 1, 1)
    assert len(confirmation["scores"]) > 100 and dict(confirmation["metrics"])["return"] == 70
    assert set(run.episodes["score"].to_pylist()) == {0, 1}

    assert logged(store, "tags", "state") == ["solved"]
    assert logged(store, "tags", "checksum") == [run.provenance.checksum]
    assert logged(store, "params", "score.metric") == ["success"]
    [final] = logged(store, "metrics", "final_evaluation")
    assert final.split()[1:] == ["1.0", str(summary.transitions)]
    assert 50 <= float(logged(store, "metrics", "metrics/return")[-1].split()[1]) <= 70
    [policy] = store.glob("*/*/artifacts/policy.safetensors")
    assert volley.load_policy(policy).act([0]) == 1
