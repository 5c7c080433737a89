"""The runs that release 0.2.0 saved open, act as they did, and resume with all that they held."""

import shutil
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

import volley
from learner.state import decode_state
from tests import support
from tests.in_process import LocalRun
from tests.release import probes
from tests.release.checks import assert_close, assert_holds
from tests.release.test_resumed_runs import newest_checkpoint, replay
from tests.release.v0_2.make_fixtures import COMMANDS, SMALL

HERE = probes.HERE / "v0_2"
FIXTURES = HERE / "fixtures"
EXPECTED = probes.read_json(FIXTURES / "expected.json")
TOYS = HERE / "toys.py"
ENVIRONMENTS = {
    "terminating": f"{TOYS}:Beam",
    "endless": "Pendulum-v1",
    "masked": f"{TOYS}:Shop",
    "camera": f"{TOYS}:Stripe",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_they_open_and_act_the_same(name):
    run, expected = volley.load_run(FIXTURES / name), EXPECTED[name]
    observations = np.array(expected["observations"], np.uint8 if name == "camera" else float)
    for snapshot, actions in expected["actions"].items():
        policy = run.policy(None if snapshot == "None" else snapshot)
        assert_close(policy.act(observations, expected["masks"]), actions)
    for table, rows in expected["history"].items():
        assert_holds(probes.rows(getattr(run, table))[-3:], rows)
    assert (run.summary.updates, run.config.learner.gamma) == tuple(
        map(expected["summary"].get, ("updates", "gamma"))
    )


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_learner_takes_every_tensor_and_goes_on_with_todays_objective(name):
    file = newest_checkpoint(FIXTURES / name) / "learner.safetensors"
    settings = volley.load_run(FIXTURES / name).config.model_dump(include={"learner", "replay"})
    run = LocalRun(ENVIRONMENTS[name], settings, state=file.read_bytes(), updates=1)
    taken = decode_state(run.learner.state()).tensors
    for key, tensor in load_file(file).items():
        np.testing.assert_array_equal(taken[key], tensor, key)
    trained = decode_state(run.train(16).learner.state()).tensors
    assert trained["value_head.prior"].min() < 0
    assert trained["actor.adam.steps"] > taken["actor.adam.steps"]


@pytest.mark.parametrize(("run", "limit"), [("duel", 1400), ("camera", 400)])
def test_they_resume_with_their_replay_and_history(run, limit, tmp_path):
    shutil.copytree(FIXTURES / run, tmp_path / run)
    shutil.copy(TOYS, tmp_path)
    limits = ("--max-transitions", limit, "--set", "evaluation.final_timeout_seconds=10")
    done = support.volley("resume", run, *limits, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for name in (name for name in EXPECTED if name.startswith(run)):
        before, after = (volley.load_run(root / name) for root in (FIXTURES, tmp_path))
        assert after.summary.updates > before.summary.updates
        assert after.summary.run_id == before.summary.run_id
        assert probes.rows(after.episodes)[: len(before.episodes)] == probes.rows(before.episodes)
        assert after.summary.curricula.keys() == before.summary.curricula.keys()
        assert set(after.snapshots) >= set(before.snapshots)
        tables = [replay(each.path) for each in (before, after)]
        stored, now = (
            Counter(map(repr, table.select(tables[0].column_names).to_pylist())) for table in tables
        )
        assert (stored - now).total() == 0 < (now - stored).total()


def test_the_sweeps_own_command_finds_it_finished(tmp_path):
    folder = shutil.copytree(FIXTURES / "sweep", tmp_path / "sweep")
    shutil.copy(TOYS, tmp_path)
    flags = [f"--set={key}={value}" for key, value in SMALL.items()]
    done = support.volley(*COMMANDS["sweep"], "--run-dir", "sweep", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for name in ("tau=0.05-seed7", "tau=0.2-seed7"):
        assert volley.load_run(folder / name).summary == volley.load_run(FIXTURES / "sweep" / name).summary
