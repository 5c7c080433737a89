"""Whole runs through the command, on embedded Ray."""

import json
import signal

import numpy as np
import pytest
import torch

import volley as api
from tests.live import ENVIRONMENTS, SMALL, Live, pids
from tests.players import real_player, stand_in
from tests.support import alive, volley


@pytest.fixture(scope="module")
def reacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "reacher"
    limits = ("--max-transitions", "2e7", "--set", "run.snapshot_episodes=50")
    done = volley("train", "reacher", "--run-dir", folder, "--seed", 0, *limits, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder, done


def test_reacher_is_solved(reacher):
    folder, done = reacher
    run = api.load_run(folder)
    scores = run.episodes["score"].to_numpy()
    windows = np.convolve(scores, np.full(100, 0.01), "valid")
    assert run.state == "solved"
    assert run.solved_at.episodes == len(scores) == 100 + np.argmax(windows >= 30)
    assert f"Solved after {len(scores)} episodes" in done.stdout
    assert "20 agents, 33 observations, 4 actions; target 30" in done.stderr
    result = json.loads(volley("eval", folder, "reacher", "--json", "--episodes", 5).stdout)
    assert result["mean_score"] > 33
    assert (len(result["scores"]), len(result["agent_scores"])) == (5, 20)


def test_the_run_folder_tells_the_whole_story(reacher):
    folder, _ = reacher
    run = api.load_run(folder)
    assert json.loads((folder / "run.json").read_text())["packages"]["torch"] == torch.__version__
    assert (run.config.run.seed, run.config.env.name) == (0, "reacher")
    assert run.episodes["episode"].to_pylist() == list(range(1, run.summary.episodes + 1))
    assert set(run.episodes["length"].to_pylist()) == {1000}
    assert run.policy().updates == run.summary.updates
    evaluations = run.evaluations.to_pylist()
    assert evaluations[-1]["policy_version"] == run.policy().version
    assert evaluations[-1]["mean_score"] == run.summary.final_evaluation
    assert run.policy("best").version == max(evaluations, key=lambda row: row["mean_score"])["policy_version"]
    versions = [run.policy(number).version for number in run.snapshots]
    assert len(versions) >= 3
    assert versions == sorted(versions)
    floor, ceiling = run.config.replay.min_samples_per_insert, run.config.replay.max_samples_per_insert
    assert 0.9 * floor < run.metrics["samples_per_insert"][-1].as_py() < ceiling
    assert (folder / "progress.png").read_bytes().startswith(b"\x89PNG")
    assert volley("config", "reacher", "--config", folder / "config.yaml").returncode == 0


def test_a_run_exports_its_actor_network_and_critics(reacher, tmp_path):
    done = volley("export", reacher[0], "-o", tmp_path / "out.pth", "--critics", "--snapshot", "best")
    assert done.returncode == 0, done.stderr
    inputs = [torch.load(file)["fc1.weight"].shape[1] for file in tmp_path.glob("*.pth")]
    assert sorted(inputs) == [33, 37]


def test_a_run_is_never_replaced_by_accident(reacher):
    before = (reacher[0] / "policy.safetensors").read_bytes()
    done = volley("train", "tennis", "--run-dir", reacher[0])
    assert (done.returncode, "--overwrite" in done.stderr) == (2, True)
    done = volley("train", "tennis", "--run-dir", reacher[0], "--resume-if-exists")
    assert (done.returncode, "trains in reacher" in done.stderr) == (2, True)
    assert (reacher[0] / "policy.safetensors").read_bytes() == before


def test_the_real_player_learns_in_two_workers(tmp_path):
    folder = tmp_path / "run"
    limits = ("--target", 15, "--max-transitions", "2e6", "--set", "evaluation.episodes=0")
    limits += ("--set", "report.picture=false")
    with Live(folder, "train", real_player(), "--workers", 2, "--run-dir", folder, *limits) as live:
        players = pids(live.until(lambda status: len(pids(status, "player")) == 2), "player")
        assert live.end(seconds=600) == 0
    assert live.summary()["state"] == "solved"
    assert set(api.load_run(folder).episodes["worker"].to_pylist()) == {0, 1}
    assert not any(map(alive, players))


@pytest.mark.long
def test_tennis_through_a_current_player_takes_its_preset_and_maddpg(tmp_path):
    build, folder = stand_in(tmp_path, "1.x", "tennis"), tmp_path / "run"
    done = volley("train", build, "--agents", "maddpg", "--run-dir", folder, "--max-episodes", 150, *SMALL)
    assert done.returncode == 0, done.stderr
    run = api.load_run(folder)
    assert (run.state, run.summary.episodes, run.summary.target) == ("finished", 150, 0.5)
    assert all(row["score"] == max(row["returns"]) for row in run.episodes.to_pylist())
    assert run.policy().act(np.zeros((2, 24))).shape == (2, 2)
    assert run.summary.updates > 0

    limits = ("--target-evaluation", -1, "--set", "report.picture=false")
    done = volley("train", "tennis", "--init", folder, "--run-dir", tmp_path / "on", *limits)
    assert (done.returncode, "do not fit" in done.stderr) == (0, False), done.stderr
    on = api.load_run(tmp_path / "on")
    assert (on.config.learner.agents, on.state, on.summary.target) == ("maddpg", "solved", None)
    reached, confirmation = on.evaluations.to_pylist()
    assert on.summary.final_evaluation == on.summary.solved_evaluation == confirmation["mean_score"]
    [newest] = map(api.load_policy, on.path.glob("policy-version-*"))
    assert reached["policy_version"] <= newest.version < on.policy().version == confirmation["policy_version"]
    # The first evaluation's policy is kept as the best, unless its confirmation scored as much.
    assert on.policy().updates == on.policy("best").updates == on.policy(1).updates == reached["updates"]
    assert "has already ended" in volley("resume", on.path).stderr


@pytest.mark.long
def test_weights_are_pulled_during_a_run_and_ctrl_c_saves_it(tmp_path):
    (tmp_path / "learner.py").write_text("raise SystemExit('the wrong learner')")
    (tmp_path / "protos").mkdir()
    (tmp_path / "protos" / "__init__.py").write_text("raise SystemExit('the wrong protos')")
    folder = tmp_path / "run"
    with Live(
        folder, "train", "Pendulum-v1", "--run-dir", folder, "--set", "score.window=10", cwd=tmp_path
    ) as live:
        versions = []
        for learnt in (lambda status: status["updates"], lambda status: status["mean_score"] > -300):
            endpoint = live.until(learnt)["endpoint"]
            assert volley("pull", endpoint, "-o", tmp_path / "pulled").returncode == 0
            policy = api.load_policy(tmp_path / "pulled")
            versions.append(policy.version)
            live.until(lambda status: status["weights_version"] > versions[-1])
        assert live.end(signal.SIGINT) == 130
    assert versions[0] < versions[1] < api.load_policy(folder).version
    assert (live.summary()["state"], live.summary()["reason"]) == ("stopped", "Ctrl-C")
    assert "Traceback" not in live.output
    assert api.evaluate(policy, "Pendulum-v1").mean_score > -600


@pytest.mark.long
def test_a_run_learns_with_the_compiled_update(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX")
    folder, flags = tmp_path / "run", ("--max-transitions", 20_000, "--set", "learner.compile=on")
    # Echo observes a number that each copy draws, so its policy need not work in the copy that scores it.
    done = volley("train", f"{ENVIRONMENTS}:PlainEcho", "--run-dir", folder, *SMALL, *flags, timeout=900)
    assert "The learner is using a compiled update" in done.stderr, done.stderr
    assert api.evaluate(folder, episodes=20).mean_score > -1
