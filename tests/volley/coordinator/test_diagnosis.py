"""What a run says about whether it is learning, and how long it has left."""

from dataclasses import replace

import numpy as np
import pytest

from tests.in_process import LocalRun
from tests.live import ENVIRONMENTS
from tests.volley.coordinator.samples import config, played, worker_report
from volley.config.schema import StopSettings
from volley.coordinator.behaviour_stats import BehaviourStats
from volley.coordinator.time_left import TimeLeft
from volley.store.checkpoints import Progress
from volley.store.history import HistoryMark
from volley.store.records import Status
from volley_core.policy import policy_format
from volley_core.policy.policy import Policy
from volley_core.statistics import MOST_STATISTICS, Statistic


def stats_for(start=None, **settings):
    return BehaviourStats(config(**settings), start or Progress(), name="Maze")


def report(stats, *episodes, worker=0, **values):
    report = worker_report(episodes=episodes, **values)
    return stats.score(stats.counters.add_worker_report(worker, report, 0))


def at_random(score, order):
    return replace(played(score), policy_version=0, order=order)


def test_random_play_counts_the_first_episodes_to_begin_and_survives_a_resume():
    stats = stats_for()
    assert stats.update(Status()).random_score is None
    report(stats, at_random(4, 1), at_random(2, 0), at_random(-50, 3), replace(played(99), order=2))
    report(stats, at_random(9, 0), worker=1)
    assert stats.update(Status()).random_score == 5
    resumed = stats_for(stats.progress(HistoryMark(), 0))
    report(resumed, played(70))
    assert resumed.update(Status()).random_score == 5


def test_no_claim_is_made_without_random_play_or_against_changing_opponents():
    stats, in_self_play = stats_for(), stats_for(**{"self_play.enabled": True})
    report(stats, played(1))
    report(in_self_play, at_random(1, 0))
    assert [each.update(Status()).random_score for each in (stats, in_self_play)] == [None, None]


def test_a_new_lesson_has_no_score_of_random_play():
    lessons = {"curriculum": [{"value": 1, "until": {"score": 0}}, {"value": 2}]}
    stats = stats_for(**{"env.kwargs": {"pay": lessons}})
    report(stats, replace(at_random(-1, 0), lessons=stats.lessons.current))
    assert stats.update(Status()).random_score == -1
    stats.follow_lessons({"env.kwargs.pay": 2})
    assert stats.update(Status()).random_score is None


def test_an_overrated_episode_keeps_its_window_from_solving_the_run(caplog):
    stats = stats_for(target=-1, window=3)
    report(stats, played(0), replace(played(0), overrated=True), played(0), played(0))
    assert stats.solved_at is None
    assert "Give finite rewards" in caplog.text
    report(stats, played(0))
    assert stats.solved_at.episodes == 5


@pytest.mark.parametrize(
    ("transitions", "rewarded", "start", "warnings"),
    [(6000, False, None, 1), (900, False, None, 0), (6000, True, None, 0), (6000, False, ((1.0,),), 0)],
)
def test_rewards_that_are_all_zero_get_one_warning(caplog, transitions, rewarded, start, warnings):
    stats = stats_for(Progress(window=start or ()))
    report(stats, *[played(0)] * 9, transitions=transitions, rewarded=rewarded)
    assert caplog.text.count("Every reward of Maze has been zero") == warnings


@pytest.mark.parametrize(
    ("feature", "advice"), [(None, "add --curiosity"), ("curiosity", "goes on looking"), ("imitation", None)]
)
def test_that_warning_names_curiosity_and_spares_a_run_that_imitates(caplog, feature, advice):
    settings = config()
    if feature:
        enabled = getattr(settings, feature).model_copy(update={"enabled": True})
        settings = settings.model_copy(update={feature: enabled})
    report(BehaviourStats(settings, Progress()), *[played(0)] * 9, transitions=6000)
    assert advice in caplog.text if advice else not caplog.text


@pytest.mark.parametrize(
    ("share", "scores", "warnings"),
    [
        (0.95, [-60] * 6, 1),
        (0.95, [-50] * 6, 1),
        (0.95, [-5] * 6, 0),
        (0.95, [-90, -80, -70, -60, -50, -40], 0),
        (0.95, [-60, -5] * 3, 0),
        (0.5, [-60] * 6, 0),
    ],
)
def test_actions_at_their_bounds_get_a_warning_only_if_nothing_is_learnt(caplog, share, scores, warnings):
    stats = stats_for(Progress(random_score=-50))
    for span, score in enumerate(scores, 1):
        stats.counters.updates += 2000
        counts = {"sampled_actions": 100 * span, "actions_at_bounds": int(100 * share) * span}
        report(stats, played(score - 1), played(score), played(score + 1), **counts)
    assert caplog.text.count("stuck at their bounds") == warnings


@pytest.mark.parametrize(("bias", "share"), [(0, 0), (-9, 1)])
def test_a_worker_tells_where_the_policys_actions_lie_without_its_noise(bias, share):
    settings = {"algo": "ddpg", "scale": 5, "actor_hidden": 8, "critic_hidden": 8, "env.kwargs.pay": 0}
    with LocalRun(f"{ENVIRONMENTS}:Pays", settings) as run:
        policy = Policy.decode(run.hub.policy)
        (network,) = policy.networks
        last = replace(network.layers[-1], bias=np.full(1, bias, np.float32))
        policy = replace(policy, updates=1, networks=(replace(network, layers=(*network.layers[:-1], last)),))
        run.hub.publish(2, policy_format.encode(policy))
        while run.collector.transitions < 300:
            run.worker.step()
        found = run.report()
    assert (found.actions_at_bounds / found.sampled_actions, found.rewarded) == (share, False)


def test_metrics_reach_the_episodes_the_samples_and_the_status():
    stats = stats_for(window=2)
    records = report(stats, *(replace(played(0), metrics={"won": won}) for won in (0, 0, 0, 1)))
    status = stats.update(Status())
    assert [record.metrics["won"] for record in records] == [0, 0, 0, 1]
    assert (status.metrics, stats.take_metrics(status).statistics) == ({"won": 0.5}, {"won": 0.25})


def test_a_run_records_a_bounded_number_of_names():
    stats, names = stats_for(), set()
    for batch in range(3):
        report(stats, statistics={f"{batch} {n}": Statistic(1) for n in range(MOST_STATISTICS // 2)})
        names |= stats.take_metrics(Status()).statistics.keys()
    assert len(names) == len(stats.update(Status()).metrics) == MOST_STATISTICS


@pytest.mark.parametrize(
    ("limits", "early", "late"),
    [
        ({"max_seconds": 100}, (99, False), (90, False)),
        ({"max_transitions": 9000}, (None, False), (30, False)),
        ({"max_transitions": 9000, "max_seconds": 100}, (99, True), (30, False)),
        ({"max_episodes": 50}, (None, False), (None, False)),
    ],
)
def test_the_time_left_is_given_only_where_it_can_be_told(limits, early, late):
    time_left = TimeLeft(StopSettings(**limits))
    statuses = [Status()]
    statuses += [Status(seconds=s, transitions=5000 + 100 * s, updates_per_second=9) for s in range(1, 11)]
    found = [time_left.add_to(status, has_other_rule=False) for status in statuses]
    assert [(each.seconds_left, each.may_end_sooner) for each in (found[1], found[-1])] == [early, late]


@pytest.mark.parametrize(("last", "notes"), [((-1, 1), 1), ((1, 0), 0)])
def test_a_zero_sum_game_is_pointed_to_self_play(last, notes, caplog):
    games = [replace(played(0), returns=returns) for returns in [(1, -1), (0, 0)] * 99 + [last] * 9]
    with caplog.at_level("INFO"):
        report(stats_for(), *games)
    assert caplog.text.count("Add --self-play") == notes
