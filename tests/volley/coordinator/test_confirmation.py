import numpy as np
import pytest

from volley.coordinator.evaluation.confirmation import Confirmation

DEAR = 1.0
"""Seconds for each episode."""


def play(confirmation, draw, episode_seconds=DEAR):
    """The verdict, and the number of episodes that it took."""
    scores, verdict = [], "undecided"
    while verdict == "undecided":
        scores += draw(max(10, len(scores) // 2)).tolist()
        verdict = confirmation.judge(scores, episode_seconds * len(scores))
    return verdict, len(scores)


@pytest.mark.parametrize(("true_mean", "least", "most"), [(-0.2, 0, 0.005), (0, 0, 0.01), (1, 0.98, 1)])
def test_a_policy_that_is_only_level_with_the_target_seldom_passes(true_mean, least, most):
    random = np.random.default_rng(0)
    verdicts = [play(Confirmation(0, 30, 1), lambda n: random.normal(true_mean, 1, n))[0] for _ in range(400)]
    assert least <= verdicts.count("passed") / len(verdicts) <= most


def test_many_attempts_do_not_let_such_a_policy_through():
    random = np.random.default_rng(0)
    attempts = [Confirmation(0, 30, attempt) for attempt in range(1, 201)]
    assert {play(each, lambda n: random.normal(0, 1, n))[0] for each in attempts} == {"failed"}


@pytest.mark.parametrize("way", ["episodes are cheap", "training has seen it"])
def test_a_rare_disaster_is_not_missed(way):
    random = np.random.default_rng(0)
    seconds, recent = (1e-4, ()) if way == "episodes are cheap" else (DEAR, (0,) * 95 + (-100,) * 5)
    for _ in range(100):
        confirmation = Confirmation(-0.5, 30, 1, recent)
        assert play(confirmation, lambda n: -100.0 * (random.random(n) < 0.05), seconds)[0] == "failed"


def test_a_steady_policy_passes_sooner_where_training_has_had_no_disasters():
    steady = [
        play(Confirmation(95, 30, 1, recent), lambda n: np.full(n, 100.0)) for recent in ((), (20,) * 9)
    ]
    assert steady == [("passed", 30), ("passed", 100)]


def test_a_perfect_score_can_meet_a_target_that_is_just_as_high():
    assert play(Confirmation(1, 30, 1, (0, 1)), np.ones, 1e-3)[0] == "passed"


def successes(chance, failure=0.0, success=1.0):
    random = np.random.default_rng(0)
    return lambda n: np.where(random.random(n) < chance, success, failure)


@pytest.mark.parametrize(("chance", "least", "most"), [(0.93, 0, 0), (0.95, 0, 0.01), (0.995, 0.9, 1)])
def test_a_share_of_successes_is_confirmed_only_if_it_is_above_the_target(chance, least, most):
    draw, confirmation = successes(chance), Confirmation(0.95, 30, 1, (1,) * 100, by_metric=True)
    verdicts = [play(confirmation, draw)[0] for _ in range(200)]
    assert least <= verdicts.count("passed") / len(verdicts) <= most


@pytest.mark.parametrize(("failure", "success", "target"), [(0, 1, 0.95), (0, 100, 95), (-1, 1, 0.9)])
def test_thirty_successes_in_a_row_do_not_show_95_percent_in_any_units(failure, success, target):
    confirmation = Confirmation(target, 30, 1, (failure, success), by_metric=True)
    assert play(confirmation, successes(1, failure, success)) == ("passed", 150)


def test_a_target_of_always_succeeding_takes_hundreds_of_episodes_without_a_failure():
    confirmation = Confirmation(1, 30, 1, by_metric=True)
    assert play(confirmation, successes(1)) == ("passed", 757)
    assert play(confirmation, successes(0.98))[0] == "failed"
