"""Judging by a metric, in the parts that need no Ray."""

import math
from dataclasses import replace

import pytest

import volley
from tests.environments import Pays, curriculum
from tests.two_behaviours import DriverAndPicker
from tests.volley.coordinator.samples import Clock, config, played
from tests.volley.planning.test_plan import KnownPlatform, plan
from tests.volley.planning.test_plan_behaviours import plans
from volley import scoring
from volley.coordinator.behaviour_stats import BehaviourStats
from volley.coordinator.roles.counters import FinishedEpisode
from volley.store.checkpoints import Progress
from volley.store.history import HistoryMark
from volley.store.records import Status

BY_SUCCESS = {"metric": "success", "window": 4}


class Succeeds(Pays):
    """It returns 5, and says so as it succeeds, in the second step of every fourth episode."""

    episodes = 0

    def step(self, action):
        *results, _ = super().step(action)
        self.episodes += self._left == 4
        succeeds = self._left == 3 and self.episodes % 4 == 0
        return *results, {"success": True} if succeeds else {"fuel": 2}


def episodes(*successes, metric="success", **fields):
    """Each returns 100. None stands for one without the metric."""
    each = [{} if success is None else {metric: success} for success in successes]
    return [FinishedEpisode(0, 0.0, replace(played(100.0), metrics=one, **fields)) for one in each]


def stats_for(start=None, **settings):
    return BehaviourStats(config(**{"score": BY_SUCCESS} | settings), start or Progress(), Clock())


def test_the_target_goes_by_the_metric_and_the_return_stays_visible():
    stats = stats_for(target=0.75)
    records = stats.score(episodes(1, None, 0, 1))
    assert [(each.score, each.returns) for each in records] == [(score, (100,)) for score in (1, 0, 0, 1)]
    status = stats.update(Status())
    assert (status.solved_at, status.mean_score) == (None, 0.5)
    assert status.metrics == {"success": 0.5, "return": 100}
    resumed = stats_for(stats.progress(HistoryMark(), 0), target=0.75)
    resumed.score(episodes(1, 1, 1))
    assert resumed.solved_at.episodes == 6


def test_a_lesson_ends_by_the_metric():
    stats = stats_for(kwargs={"pay": curriculum(1, 2, score=0.75)})
    stats.score(episodes(1, 0, 0, 1, 1, lessons={"env.kwargs.pay": 1}))
    assert not stats.lessons.in_last_lessons
    stats.score(episodes(1, lessons={"env.kwargs.pay": 1}))
    assert stats.lessons.in_last_lessons


def test_games_against_snapshots_do_not_count_towards_a_share_of_wins():
    stats = stats_for(score={"metric": "wins"}, self_play={"enabled": True}, opponents="random")
    records = stats.score(episodes(None, 1, None, 0, metric="wins"))
    assert [math.isnan(each.score) for each in records] == [True, False, True, False]
    assert stats.counts().mean_score == 0.5


def test_a_run_warns_once_if_the_metric_stays_away(caplog):
    stats_for().score(episodes(*[1] * 500, metric="is_success"))
    [warning] = caplog.messages
    assert "It gave 'is_success'. Did you mean 'is_success'?" in warning


def test_a_misspelt_metric_is_refused_before_ray_starts():
    with pytest.raises(volley.InputError, match="It gave 'fuel'"):
        plan(Succeeds, platform := KnownPlatform(), score={"metric": "feul"})
    assert platform.settings is None


@pytest.mark.parametrize(("metric", "named"), [("success", None), ("jackpot", ["jackpot"])])
def test_a_rare_metric_is_taken_if_it_shows_or_the_user_vouches_for_it(metric, named):
    assert plan(Succeeds, score={"metric": metric}, metrics=named).source.scored == (metric,)


class CountsLaps(DriverAndPicker):
    def step(self, actions):
        return *super().step(actions)[:4], {"driver": {"laps": 3}}


def test_one_behaviour_may_have_a_metric_of_its_own(monkeypatch):
    monkeypatch.setattr(scoring, "SEARCH_STEPS", 1)
    with pytest.raises(volley.InputError, match=r"picker has not given it.*behaviours\.NAME"):
        plans(CountsLaps, score={"metric": "laps"})
    planned = plans(CountsLaps, behaviours={"driver": {"score": {"metric": "laps"}}})
    assert [each.config.score.metric for each in planned.values()] == ["laps", None]
    assert planned["driver"].source.scored == ("laps",)


def test_an_evaluation_is_scored_by_the_metric():
    found = volley.evaluate("random", Succeeds, episodes=8, score={"metric": "success"})
    assert (found.scores, found.agent_scores, found.score_metric) == ([0, 0, 0, 1] * 2, [5], "success")
    assert found.metrics == {"success": 0.25, "return": 5, "fuel": 2}
    with pytest.raises(volley.InputError, match="Did you mean 'fuel'"):
        volley.evaluate("random", Succeeds, score={"metric": "feul"})
