import math
from dataclasses import replace
from unittest.mock import Mock

import pytest

from actors.evaluator import EvaluationResult
from tests.policies import constant_policy
from tests.volley.coordinator.samples import Clock, config, played
from volley.coordinator.evaluation.schedule import RETRY_SECONDS, EvaluationSchedule
from volley.coordinator.evaluation_recorder import EvaluationRecorder
from volley.store.records import Counts
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import EnvError
from volley_core.policy import policy_format


def published(version, updates):
    policy = replace(constant_policy(0.5), version=version, updates=updates)
    return PublishedPolicy(version, policy_format.encode(policy))


FIRST, SECOND = published(1, updates=64), published(2, updates=128)
COLLECTING = Counts(transitions=1)


class ScriptedEvaluator:
    """Answers each poll with the next of its results, and takes `poll_seconds` to do so."""

    def __init__(self):
        self.clock, self.asked, self.results, self.poll_seconds = Clock(), [], [], 0
        self.starting_seconds = 0

    def evaluate(self, policy, episodes, compare, spare_seconds):
        self.asked.append(policy)
        self.compares, self.spare_seconds = compare, spare_seconds

    def poll(self, awaited):
        self.clock.now += self.poll_seconds
        if isinstance(answer := self.results.pop(0) if self.results else None, Exception):
            raise answer
        return answer


@pytest.fixture
def evaluator():
    return ScriptedEvaluator()


def evaluations_for(evaluator, init=None, target=None, cpus=math.inf, **settings):
    settings = {"interval_seconds": 15} | settings
    settings = config(evaluation=settings, run={"init": init}, reduction="max", target_evaluation=target)
    evaluations = EvaluationSchedule(settings, evaluator, evaluator.clock, cpus)
    evaluations.poll(None, Counts())
    return evaluations


def result(policy):
    return EvaluationResult(policy.version, (played(0.0, 1.0), played(3.0, -9.0)))


def scored(policy, *scores, cpu_seconds=0.0):
    return EvaluationResult(policy.version, tuple(map(played, scores)), cpu_seconds)


def dear(policy, *scores):
    """Episodes that cost too much to play more of them than were asked for."""
    return scored(policy, *scores, cpu_seconds=1.0)


def final(evaluations, policy, counts, give_up=lambda: False, republish=None):
    return evaluations.final(policy, counts, give_up, republish)


@pytest.mark.parametrize(("age_seconds", "spare_seconds"), [(100, 3), (10_000, 10)])
def test_only_the_last_comparison_gets_spare_time(evaluator, age_seconds, spare_seconds):
    evaluations, counts = evaluations_for(evaluator), Counts(transitions=1, seconds=age_seconds)
    evaluator.clock.now += 15
    evaluations.poll(FIRST, counts)
    assert evaluator.spare_seconds == 0
    evaluator.results.append(result(SECOND))
    final(evaluations, SECOND, counts)
    assert evaluator.spare_seconds == pytest.approx(spare_seconds)


def test_one_runs_at_a_time_with_a_pause_after_it(evaluator):
    evaluations = evaluations_for(evaluator)

    def after(seconds, policy, episodes=0):
        evaluator.clock.now += seconds
        return evaluations.poll(policy, Counts(episodes, transitions=1))

    after(14, FIRST)
    after(1, None)
    assert evaluator.asked == []
    after(0, FIRST, episodes=7)
    evaluator.results = [result(FIRST)]
    done = after(100, SECOND, episodes=50)
    assert (done.policy, done.record.episodes, done.record.scores) == (FIRST, 7, (1, 3))
    assert (done.record.mean_score, done.record.std_score) == (2, 1)
    after(14, SECOND)
    assert evaluator.asked == [FIRST.data]
    after(1, SECOND)
    assert evaluator.asked == [FIRST.data, SECOND.data]


@pytest.mark.parametrize(
    ("settings", "asked"), [({}, [FIRST.data]), ({"interval_seconds": None}, []), ({"episodes": 0}, [])]
)
def test_an_initial_policy_is_measured_at_once_unless_periodic_evaluation_is_off(evaluator, settings, asked):
    evaluations = evaluations_for(evaluator, init="policy", **settings)
    evaluations.poll(FIRST, Counts())
    assert evaluator.asked == [], "no worker has its environment yet"
    evaluations.poll(FIRST, COLLECTING)
    assert evaluator.asked == asked


def test_the_last_evaluation_ignores_the_result_of_the_one_that_it_replaced(evaluator):
    evaluations = evaluations_for(evaluator, init="policy")
    evaluations.poll(FIRST, COLLECTING)
    evaluator.results = [result(FIRST), result(SECOND)]
    [done] = final(evaluations, SECOND, Counts())
    assert (done.policy, done.record.policy_version) == (SECOND, 2)


def test_the_last_evaluation_gives_way_to_its_timeout_and_to_a_signal(evaluator, caplog):
    timed, signalled = evaluations_for(evaluator, final_timeout_seconds=60), evaluations_for(evaluator)
    evaluator.poll_seconds, evaluator.results = 25, [None, None, None, result(FIRST)]
    assert final(timed, FIRST, Counts()) == []
    assert "was left out" in caplog.text
    assert final(signalled, FIRST, Counts(), lambda: True) == []
    assert evaluator.results == [result(FIRST)]


def test_a_timeout_of_zero_leaves_the_last_evaluation_out(evaluator):
    evaluator.poll_seconds = 1
    final(evaluations_for(evaluator, final_timeout_seconds=0), FIRST, Counts())
    assert evaluator.asked == []


def test_a_failing_evaluator_gives_one_warning_and_is_tried_again_only_after_a_long_pause(evaluator, caplog):
    evaluations = evaluations_for(evaluator)
    for pause, tries in ((15, 1), (RETRY_SECONDS - 1, 1), (1, 2)):
        evaluator.clock.now += pause
        evaluator.results = [EnvError("in use")] * (tries - len(evaluator.asked))
        assert evaluations.poll(FIRST, COLLECTING) is None
        assert len(evaluator.asked) == tries
    assert final(evaluations, SECOND, COLLECTING, lambda: pytest.fail("the end waited")) == []
    [warning] = caplog.messages
    assert "in use" in warning

    evaluator.clock.now += RETRY_SECONDS
    evaluator.results = [result(FIRST), result(SECOND)]
    assert evaluations.poll(FIRST, COLLECTING).policy == FIRST
    assert final(evaluations, SECOND, COLLECTING)[0].policy == SECOND


def test_the_end_does_not_wait_for_an_evaluator_that_has_long_been_stuck_in_its_start(evaluator):
    evaluations = evaluations_for(evaluator, final_timeout_seconds=60)
    evaluator.starting_seconds, evaluator.results = 100, [None, result(FIRST)]
    assert final(evaluations, FIRST, COLLECTING) == []


def test_the_policy_that_reaches_the_target_confirms_it_although_the_learner_moves_on(evaluator):
    evaluations = evaluations_for(evaluator, init="policy", target=10, confirmation_episodes=4)
    evaluator.results = [scored(FIRST, 10, 10), dear(FIRST, 20, 21), dear(FIRST, 22, 23)]
    reached = evaluations.poll(FIRST, Counts(7, transitions=1))
    assert (reached.scores, reached.confirmed) == ((10, 10), False)
    assert evaluations.poll(SECOND, Counts(8, transitions=1)) is None
    done = evaluations.poll(SECOND, Counts(9, transitions=1))
    assert (done.confirmed, done.policy, done.counts.episodes) == (True, FIRST, 7)
    assert done.scores == (20, 21, 22, 23), "the episodes that drew attention to it do not count"
    assert evaluator.asked == [FIRST.data] * 3


def test_an_overrated_episode_confirms_nothing(evaluator):
    evaluations = evaluations_for(evaluator, init="policy", target=10, confirmation_episodes=2)
    overrated = EvaluationResult(FIRST.version, (played(20), replace(played(20), overrated=True)), 1.0)
    evaluator.results = [scored(FIRST, 20, 20), overrated]
    evaluations.poll(FIRST, COLLECTING)
    assert not evaluations.poll(FIRST, COLLECTING).confirmed


def test_a_lucky_policy_is_given_up_early_and_the_newest_is_tried_next(evaluator):
    evaluations = evaluations_for(evaluator, init="policy", target=10)
    evaluator.results = [scored(FIRST, 30, 30), scored(FIRST, 1, 2), scored(SECOND, 9, 10)]
    evaluations.poll(FIRST, COLLECTING)
    failed = evaluations.poll(SECOND, COLLECTING)
    assert (failed.scores, failed.confirmed) == ((1, 2), False)
    evaluator.clock.now += 1
    assert evaluations.poll(SECOND, COLLECTING).policy == SECOND
    assert evaluator.asked == [FIRST.data, FIRST.data, SECOND.data]


def test_the_last_evaluation_is_confirmed_too(evaluator):
    evaluations = evaluations_for(evaluator, target=10, confirmation_episodes=2)
    evaluator.results = [dear(FIRST, 11, 11)] * 2
    assert [each.confirmed for each in final(evaluations, FIRST, COLLECTING)] == [False, True]


@pytest.mark.parametrize(
    ("target", "run_seconds", "cpu_seconds", "cpus", "pause_seconds"),
    [
        (None, 1, 1, 2, 15),
        (None, 1, 3, 2, 27),
        (None, 1, 3, 16, 15),
        (10, 1, 0, 2, 0.5),
        (10, 100, 0, 2, 5),
        (10, 1000, 0, 2, 15),
        (10, 1, 3, 2, 7),
    ],
)
def test_a_target_shortens_the_pause_and_a_small_machine_lengthens_it(
    evaluator, target, run_seconds, cpu_seconds, cpus, pause_seconds
):
    evaluations = evaluations_for(evaluator, init="policy", target=target, cpus=cpus)
    evaluator.results = [scored(FIRST, 0, cpu_seconds=cpu_seconds)]
    evaluations.poll(FIRST, Counts(transitions=1, seconds=run_seconds))
    for seconds, asked in ((pause_seconds - 0.01, 1), (0.02, 2)):
        evaluator.clock.now += seconds
        evaluations.poll(SECOND, COLLECTING)
        assert len(evaluator.asked) == asked


def test_a_failed_confirmation_counts_towards_the_pause(evaluator):
    evaluations = evaluations_for(evaluator, init="policy", target=10, cpus=2, confirmation_episodes=2)
    evaluator.results = [scored(FIRST, 10, 10, cpu_seconds=3), scored(FIRST, 0, 0, cpu_seconds=3)]
    for _ in range(2):
        evaluations.poll(FIRST, COLLECTING)
    for seconds, asked in ((13.99, 2), (0.02, 3)):
        evaluator.clock.now += seconds
        evaluations.poll(SECOND, COLLECTING)
        assert len(evaluator.asked) == asked


def test_a_limit_does_not_drop_the_confirmation_of_the_last_policy(evaluator):
    evaluations = evaluations_for(evaluator, init="policy", target=10, confirmation_episodes=2)
    roles, stats = (
        Mock(policy=FIRST, version=FIRST.version, lessons={}),
        Mock(solved_at=None, rules=config().stop),
    )
    stats.counts.return_value = counts = Counts(transitions=1, updates=64)
    recorder = EvaluationRecorder(evaluations, roles, stats, Mock())
    evaluator.results = [dear(FIRST, 20, 20)] * 3
    recorder.poll()
    recorder.evaluate_last_policy(lambda: False, may_solve=True)
    stats.solve_by_evaluation.assert_called_once_with(counts, 20)


def test_a_last_policy_that_should_sample_is_published_again_and_scored_so(evaluator):
    evaluations, republish = evaluations_for(evaluator), Mock(return_value=SECOND)
    evaluator.results = [EvaluationResult(FIRST.version, (), should_sample=True), scored(SECOND, 5)]
    [done] = final(evaluations, FIRST, COLLECTING, republish=republish)
    republish.assert_called_once_with(FIRST, True)
    assert (done.policy, done.scores, evaluator.compares) == (SECOND, (5,), False)


def test_a_policy_is_confirmed_only_once_its_own_way_of_choosing_has_been_compared(evaluator):
    """It was an earlier policy that did better by sampling. This one may have outgrown that."""
    evaluations = evaluations_for(evaluator, init="policy", target=10)
    evaluator.results = [EvaluationResult(FIRST.version, (), should_sample=True), scored(SECOND, 20, 20)]
    assert evaluations.poll(FIRST, COLLECTING) is None
    evaluator.clock.now += 1
    assert evaluations.poll(SECOND, COLLECTING).scores == (20, 20)
    assert (evaluator.asked[-1], evaluator.compares, evaluations.is_confirming) == (SECOND.data, True, False)

    evaluator.results = [scored(SECOND, 20, 20)]
    evaluations.poll(SECOND, COLLECTING)
    assert (evaluator.compares, evaluations.is_confirming) == (False, True)


def test_a_last_policy_that_was_published_again_goes_straight_to_its_confirmation(evaluator):
    evaluations = evaluations_for(evaluator, target=10, confirmation_episodes=2)
    evaluator.results = [EvaluationResult(FIRST.version, (), should_sample=True), *[dear(SECOND, 20, 20)] * 2]
    done = final(evaluations, FIRST, COLLECTING, republish=Mock(return_value=SECOND))
    assert [each.confirmed for each in done] == [False, True]


@pytest.mark.parametrize("reported", [0, 256])
def test_an_evaluation_has_its_policys_updates_whatever_the_learner_last_reported(evaluator, reported):
    evaluations, policy = evaluations_for(evaluator, init="policy"), SECOND
    evaluator.results, counts = [result(policy)] * 2, Counts(transitions=1, updates=reported)
    done = [evaluations.poll(policy, counts), *final(evaluations, policy, counts)]
    assert [each.record.updates for each in done] == [128, 128]


def test_a_glitch_is_not_worth_confirming(evaluator):
    evaluations = evaluations_for(evaluator, init="policy", target=10)
    evaluator.results = [scored(FIRST, 1, 2, 1e9)]
    assert evaluations.poll(FIRST, COLLECTING).has_glitch
    assert not evaluations.is_confirming
