"""Weights from a live run, for a client that has only gRPC and onnxruntime."""

import os
import signal
import subprocess

import numpy as np
import pytest

import volley
from tests.live import SMALL, Live, pids
from tests.support import ROOT, VOLLEY, wait_for
from tests.volley.weights.serving import onnx_example, served, without_volley

pytestmark = pytest.mark.long

ENV = f"{ROOT}/tests/two_behaviours.py:DriverAndPicker"
FLAGS = (*SMALL, "--workers", 1, "--set", "evaluation.interval_seconds=0.5", "--set", "evaluation.episodes=2")
# Two learners at full speed would hold up every process that the test starts.
FLAGS += ("--set", "replay.max_samples_per_insert=16")


def check_the_example_follows(environment, endpoint, behaviour):
    """Compares the two clients' actions, for three versions."""
    random, compared = np.random.default_rng(0), set()
    with (
        volley.WeightsClient(endpoint) as client,
        onnx_example(environment, endpoint, "--behaviour", behaviour) as ask,
    ):

        def compare():
            weights = client.get(behaviour=behaviour)
            policy, inputs, masks = weights.policy, {}, None
            x = random.uniform(-1, 1, policy.observation_size).astype(np.float32)
            if policy.branches:
                masks = random.permutation(sum(policy.branches)) < 2
                inputs["action_masks"] = masks.astype(int).tolist()
            answer = ask(obs_0=x.tolist(), **inputs)
            if answer["version"] == weights.version:
                actions = answer["discrete" if policy.branches else "continuous"]
                np.testing.assert_allclose(actions, np.ravel(weights.act(x, masks)), atol=1e-4)
                compared.add(weights.version)
            return len(compared) >= 3

        wait_for(compare)


def test_both_behaviours_of_a_live_run_are_delivered_through_a_lost_hub_and_a_resume(tmp_path):
    folder, environment = tmp_path / "run", without_volley(tmp_path)
    flags = (*FLAGS, "--set", "run.snapshot_seconds=1")
    with Live(folder, "train", ENV, "--run-dir", folder, *flags) as live:
        status = live.until(lambda status: status["updates"] and status["endpoint"])
        names, endpoint, early = list(status["behaviours"]), status["endpoint"], {}
        with volley.WeightsClient(endpoint, connect_seconds=60) as client:
            for name in names:
                check_the_example_follows(environment, endpoint, name)
                assert next(client.watch(behaviour=name, min_score=-1e9)).score is not None
                [snapshot] = wait_for(
                    lambda n=name: [v for v in client.versions(behaviour=n) if v.snapshot == 1]
                )
                early[name] = client.get(behaviour=name, version=snapshot.version)
                stored = volley.load_policy(folder, 1, behaviour=name)
                assert (early[name].policy.environment, early[name].version) == (name, stored.version)
            assert sorted(bool(each.policy.branches) for each in early.values()) == [False, True]
            with pytest.raises(volley.InputError, match="several behaviours"):
                client.get()

            os.kill(pids(status, "hub")[0], signal.SIGKILL)
            live.until(lambda status: status["restarts"])
            assert {name: client.get(behaviour=name, version=early[name].version) for name in names} == early
        live.end(signal.SIGTERM)

    with served(folder) as client:
        before = {name: client.get(behaviour=name, min_score=-1e9) for name in names}
    # This time the only evaluation is the last, which must reach a watcher before the hub stops.
    with Live(folder, "resume", folder, "--set", "evaluation.interval_seconds=none") as live:
        with volley.WeightsClient(live.until(lambda status: status["endpoint"])["endpoint"]) as client:
            for name in names:
                assert client.get(behaviour=name, version=early[name].version) == early[name]
                passed = client.get(behaviour=name, min_score=-1e9)
                assert (passed, passed.score) == (before[name], before[name].score)
                assert passed.evaluation.scale.task == before[name].evaluation.scale.task != ""
            stream = client.watch(behaviour=names[0], min_score=-1e9, reconnect=False, onnx=True)
            assert next(stream).version == before[names[0]].version
            subprocess.run([VOLLEY, "stop", folder], check=True)
            [last] = stream
        assert live.end() == 0
    ended = volley.load_run(folder).behaviours[names[0]]
    assert (last.version, last.score) == (ended.policy().version, ended.summary.final_evaluation)
