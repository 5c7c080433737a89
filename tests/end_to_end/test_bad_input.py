import re

import pytest

from tests.players import real_player, stand_in
from tests.support import volley

OWN_FILE = """
import gymnasium
def make():
    env = gymnasium.make("Pendulum-v1").unwrapped
    env.action_space = gymnasium.spaces.Box(float("-inf"), float("inf"), (1,))
    return env
def blind():
    return gymnasium.make("Pendulum-v1")
"""


def refused(folder, *arguments):
    """The message of a `volley train` that exits with 2 and changes nothing in the folder."""
    before = sorted(folder.rglob("*"))
    done = volley("train", *arguments, cwd=folder)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(path for path in folder.rglob("*") if "__pycache__" not in path.parts) == before
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reachr", "Did you mean 'reacher'"),
        ("Pendulm-v1", "Pendulum-v1"),
        ("reacher --set learner.gama=0.9", "learner.gamma"),
        ("reacher --workers 0", "--workers"),
        ("reacher --target-evaluation 1 --set evaluation.episodes=0", "needs evaluations.*episodes is 0"),
        ("editor --target-evaluation 1", "needs evaluations.*editor"),
        ("reacher --serve nonsense", "--serve"),
        ("reacher --config ~nobody-here/x", "nobody-here"),
        (f"reacher --run-dir {'x' * 300}", "too long"),
        ("reacher --run-dir theirs --resume-if-exists", "holds no run"),
        ("reacher --run-dir theirs --overwrite", "holds no run"),
        ("reacher --set checkpoint.storage=theirs --overwrite", "holds no run"),
        ("tennis --set evaluation.watch=true", "window"),
        ("own:blind --set evaluation.video=gif", "render_mode"),
        ("own:blind --set evaluation.watch=true", "render_mode"),
        ("./Missing.x86_64", "no Unity build"),
        ("CartPole-v1 --set exploration.scale=0.1", "exploration.scale is for continuous actions"),
        ("own.py:make", "unbounded"),
        ("own:mak", "Did you mean 'make'"),
        ("reacher --set replay.capacity=1e12", r"needs [\d,.]+ GiB.*replay.capacity"),
        ("reacher --set min_samples_per_insert=1000", "wait for each other"),
        ("reacher --run-dir .", "would replace config.yaml"),
        ("reacher --run-dir . --overwrite", "would replace config.yaml"),
        ("reacher --init own.py", "not a Volley policy"),
        ("reacher --serve 0.0.0.0:50051", "--insecure"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, message):
    (tmp_path / "own.py").write_text(OWN_FILE)
    (tmp_path / "config.yaml").write_text("mine")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "run.json").write_text('{"experiment": 1}')
    assert re.search(message, refused(tmp_path, *arguments.split()))


def test_real_players_that_cannot_be_trained_as_asked(tmp_path):
    assert "exploration.noise" in refused(tmp_path, real_player(continuous=False), "--set", "noise=ou")
    assert "end_together" in refused(tmp_path, real_player(), "--agents", "maddpg")


def test_builds_that_do_not_start(tmp_path):
    build = stand_in(tmp_path, "API-2", "clock", never_connects=True)
    assert "did not connect" in refused(tmp_path, build, "--set", "unity.start_timeout_seconds=1")
    build.write_text("#!/bin/sh\nexit 3\n")
    assert "exited with status 3" in refused(tmp_path, build)
    build.chmod(0o644)
    assert "chmod +x" in refused(tmp_path, build)
