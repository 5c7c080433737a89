"""Self-play and fixed opponents through Ray."""

import json
import signal

import pytest

import volley
from tests.live import Live
from tests.players import stand_in
from tests.turn_games import Nim
from volley.store.run_store import RunStore

pytestmark = pytest.mark.long


def pool_of(folder):
    with RunStore.reopen(str(folder), None, []) as run:
        return run.store.start.self_play


def test_a_policy_passes_its_early_snapshot_and_a_resume_keeps_the_pool(tmp_path):
    player, folder = stand_in(tmp_path, "1.x", "noughts", grouped=False), tmp_path / "run"
    flags = ("--self-play", "--workers", 1, "--set", "evaluation.interval_seconds=3")
    flags += ("--set", "evaluation.final_timeout_seconds=300")
    with Live(folder, "train", player, "--run-dir", folder, *flags) as live:
        live.until(lambda status: status.get("best_elo"))
        live.end(signal.SIGTERM)
        first = live.summary()
    before = pool_of(folder)
    assert before.snapshots and before.elo == first["elo"]
    # As after a crash between saving a best policy and recording it.
    recorded = folder / "run.json"
    recorded.write_text(json.dumps(json.loads(recorded.read_text()) | {"best_version": 0}))

    with Live(folder, "resume", folder, "--max-transitions", first["transitions"] + 30_000) as live:
        assert live.end(seconds=600) == 0
    after, run = pool_of(folder), volley.load_run(folder)
    assert after.snapshots[: len(before.snapshots)] == before.snapshots
    assert len(after.snapshots) > len(before.snapshots) and after.rated_games > before.rated_games
    assert min(run.summary.best_elo, run.summary.elo) > 1200
    assert "games, the best policy is" in live.output and not len(run.evaluations)

    games = volley.evaluate(folder, snapshot="best", opponent=1, episodes=400)
    assert games.wins + games.draws + games.losses == 400
    assert games.wins > 2 * games.losses, (games.wins, games.losses)


def test_a_function_is_trained_against_until_a_share_of_wins_is_confirmed(tmp_path):
    """Of three sticks the first player takes all, and the second takes those that the bot leaves."""

    def takes_one(observation):
        return 1

    settings = {"kwargs": {"sticks": 3}, "score": {"metric": "wins"}, "workers": 1, "quiet": True}
    settings |= {"target_evaluation": 0.9, "max_transitions": 20_000, "warmup": 200, "compile": "off"}
    summary = volley.train(Nim, opponent=takes_one, run_dir=tmp_path / "run", **settings).summary
    assert summary.state == "solved" and list(summary.wins.values()) == [1]
    with pytest.raises(volley.InputError, match="give it again"):
        volley.evaluate(tmp_path / "run")
    assert volley.evaluate(tmp_path / "run", opponent=takes_one).wins == 10
