import pytest

import volley
from actors.envs.unity.episode_statistics import EpisodeStatistics
from tests.players import stand_in
from volley_core.statistics import Statistic


@pytest.mark.parametrize(
    ("reduction", "reports", "shares"),
    [
        ("mean", [1, 0, 1], [1, 0, 1]),
        ("mean", [1], [1, 1, 1]),
        ("sum", [1], [1, 0, 0]),
        ("mean", [1, 2, 3], [2]),
        ("sum", [1, 2, 3], [6]),
        ("latest", [1, 2, 3], [3]),
    ],
)
def test_reports_are_dealt_to_the_next_episodes_that_end(reduction, reports, shares):
    statistics = EpisodeStatistics(["Runner"])
    for value in reports:
        statistics.add("Goal", Statistic(value, 1, reduction))
    assert statistics.share("Runner", len(shares)) == [{"Goal": share} for share in shares]
    assert statistics.share("Runner", 1) == []


def test_a_players_statistic_can_be_the_score(tmp_path):
    """The hallway reports each episode's only reward as a statistic too. Its agents are in one group."""
    player, metric = stand_in(tmp_path, "1.x", "hallway"), "Hallway/Right"
    found = volley.evaluate("random", player, episodes=64, score={"metric": metric})
    assert set(found.scores) == {0, 1}
    assert found.mean_score == found.metrics[metric] == pytest.approx(found.metrics["return"], abs=0.07)
