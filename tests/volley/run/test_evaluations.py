import pytest

from actors.ray_actors import EvaluationResult
from tests.volley.run.samples import Clock, config, played
from volley.run.evaluations import Evaluations
from volley.store.records import Counts
from volley.weights.ray_actor import PublishedPolicy

FIRST, SECOND = PublishedPolicy(1, b"first"), PublishedPolicy(2, b"second")


class ScriptedEvaluator:
    """Answers each poll with the next of its results, and takes `poll_seconds` to do so."""

    def __init__(self):
        self.clock, self.asked, self.results, self.poll_seconds = Clock(), [], [], 0

    def evaluate(self, policy):
        self.asked.append(policy)

    def poll(self, awaited):
        self.clock.now += self.poll_seconds
        return self.results.pop(0) if self.results else None


@pytest.fixture
def evaluator():
    return ScriptedEvaluator()


def evaluations_for(evaluator, init=None, **settings):
    settings = config(evaluation={"interval_seconds": 15} | settings, run={"init": init}, reduction="max")
    return Evaluations(settings, evaluator, evaluator.clock)


def result(policy):
    return EvaluationResult(policy.version, (played(0.0, 1.0), played(3.0, -9.0)))


def test_one_runs_at_a_time_with_a_pause_after_it(evaluator):
    evaluations = evaluations_for(evaluator)

    def after(seconds, policy, episodes=0):
        evaluator.clock.now += seconds
        return evaluations.poll(policy, Counts(episodes))

    after(14, FIRST)
    after(1, None)
    assert evaluator.asked == []
    after(0, FIRST, episodes=7)
    evaluator.results = [result(FIRST)]
    done = after(100, SECOND, episodes=50)
    assert (done.policy, done.record.episodes, done.record.scores) == (FIRST, 7, (1, 3))
    assert (done.record.mean_score, done.record.std_score) == (2, 1)
    after(14, SECOND)
    assert evaluator.asked == [b"first"]
    after(1, SECOND)
    assert evaluator.asked == [b"first", b"second"]


@pytest.mark.parametrize(
    ("settings", "asked"), [({}, [b"first"]), ({"interval_seconds": None}, []), ({"episodes": 0}, [])]
)
def test_an_initial_policy_is_measured_at_once_unless_periodic_evaluation_is_off(evaluator, settings, asked):
    evaluations_for(evaluator, init="policy", **settings).poll(FIRST, Counts())
    assert evaluator.asked == asked


def test_the_last_evaluation_ignores_the_result_of_the_one_that_it_replaced(evaluator):
    evaluations = evaluations_for(evaluator, init="policy")
    evaluations.poll(FIRST, Counts())
    evaluator.results = [result(FIRST), result(SECOND)]
    done = evaluations.final(SECOND, Counts(), lambda: False)
    assert (done.policy, done.record.policy_version) == (SECOND, 2)


def test_the_last_evaluation_gives_way_to_its_timeout_and_to_a_signal(evaluator, caplog):
    evaluator.poll_seconds, evaluator.results = 25, [None, None, None, result(FIRST)]
    assert evaluations_for(evaluator, final_timeout_seconds=60).final(FIRST, Counts(), lambda: False) is None
    assert "was left out" in caplog.text
    assert evaluations_for(evaluator).final(FIRST, Counts(), lambda: True) is None
    assert evaluator.results == [result(FIRST)]


def test_a_timeout_of_zero_leaves_the_last_evaluation_out(evaluator):
    evaluator.poll_seconds = 1
    evaluations_for(evaluator, final_timeout_seconds=0).final(FIRST, Counts(), lambda: False)
    assert evaluator.asked == []
