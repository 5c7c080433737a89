from dataclasses import replace

import pytest

from actors.scorer import Scorer
from tests.volley.coordinator.samples import played
from volley_core.statistics import values_of


def episode(total, **metrics):
    return replace(played(total), metrics=metrics)


def test_without_a_metric_the_score_is_the_return():
    scorer, episodes = Scorer(reduction="max"), [replace(played(1.0, 3.0), metrics={"success": 1.0})]
    assert (scorer.scores(episodes), scorer.statistics(episodes)) == ([3.0], {})


def test_a_metric_that_is_given_only_on_success_is_a_share_of_all_episodes():
    scorer, episodes = Scorer("success"), [episode(8.0, success=1.0), *[episode(-4.0, fuel=2.0)] * 3]
    assert scorer.scores(episodes) == [1, 0, 0, 0]
    assert values_of(scorer.statistics(episodes)) == {"return": -1, "success": 0.25}


def test_an_episode_that_lacks_a_negative_metric_is_not_the_best():
    episodes = [episode(0.0), episode(0.0, gap=-2.0), episode(0.0, gap=-5.0)]
    assert Scorer("gap").scores(episodes) == [-5, -2, -5]


@pytest.mark.parametrize(("reduction", "score"), [("mean", 2), ("min", 1), ("max", 3), ("sum", 4)])
def test_several_agents_values_are_reduced_as_their_returns_are(reduction, score):
    each = ({"coins": 1.0}, {"fuel": 7.0}, {"coins": 3.0})
    scene = replace(played(0.0, 0.0, 0.0), metrics={"coins": 2.0, "fuel": 7.0}, agent_metrics=each)
    assert Scorer("coins", reduction).score(scene) == score
