import pytest

from actors.ray_actors import EvaluationResult
from protos.errors import EnvError
from tests.volley.run.samples import Clock, config, played
from volley.run.evaluations import RETRY_SECONDS, Evaluations
from volley.store.records import Counts
from volley.weights.ray_actor import PublishedPolicy

FIRST, SECOND = PublishedPolicy(1, b"first"), PublishedPolicy(2, b"second")
COLLECTING = Counts(transitions=1)


class ScriptedEvaluator:
    """Answers each poll with the next of its results, and takes `poll_seconds` to do so."""

    def __init__(self):
        self.clock, self.asked, self.results, self.poll_seconds = Clock(), [], [], 0
        self.starting_seconds = 0

    def evaluate(self, policy):
        self.asked.append(policy)

    def poll(self, awaited):
        self.clock.now += self.poll_seconds
        if isinstance(answer := self.results.pop(0) if self.results else None, Exception):
            raise answer
        return answer


@pytest.fixture
def evaluator():
    return ScriptedEvaluator()


def evaluations_for(evaluator, init=None, **settings):
    settings = config(evaluation={"interval_seconds": 15} | settings, run={"init": init}, reduction="max")
    evaluations = Evaluations(settings, evaluator, evaluator.clock)
    evaluations.poll(None, Counts())
    return evaluations


def result(policy):
    return EvaluationResult(policy.version, (played(0.0, 1.0), played(3.0, -9.0)))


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
    assert evaluator.asked == [b"first"]
    after(1, SECOND)
    assert evaluator.asked == [b"first", b"second"]


@pytest.mark.parametrize(
    ("settings", "asked"), [({}, [b"first"]), ({"interval_seconds": None}, []), ({"episodes": 0}, [])]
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
    done = evaluations.final(SECOND, Counts(), lambda: False)
    assert (done.policy, done.record.policy_version) == (SECOND, 2)


def test_the_last_evaluation_gives_way_to_its_timeout_and_to_a_signal(evaluator, caplog):
    timed, signalled = evaluations_for(evaluator, final_timeout_seconds=60), evaluations_for(evaluator)
    evaluator.poll_seconds, evaluator.results = 25, [None, None, None, result(FIRST)]
    assert timed.final(FIRST, Counts(), lambda: False) is None
    assert "was left out" in caplog.text
    assert signalled.final(FIRST, Counts(), lambda: True) is None
    assert evaluator.results == [result(FIRST)]


def test_a_timeout_of_zero_leaves_the_last_evaluation_out(evaluator):
    evaluator.poll_seconds = 1
    evaluations_for(evaluator, final_timeout_seconds=0).final(FIRST, Counts(), lambda: False)
    assert evaluator.asked == []


def test_a_failing_evaluator_gives_one_warning_and_is_tried_again_only_after_a_long_pause(evaluator, caplog):
    evaluations = evaluations_for(evaluator)
    for pause, tries in ((15, 1), (RETRY_SECONDS - 1, 1), (1, 2)):
        evaluator.clock.now += pause
        evaluator.results = [EnvError("in use")] * (tries - len(evaluator.asked))
        assert evaluations.poll(FIRST, COLLECTING) is None
        assert len(evaluator.asked) == tries
    assert evaluations.final(SECOND, COLLECTING, lambda: pytest.fail("the end waited")) is None
    [warning] = caplog.messages
    assert "in use" in warning

    evaluator.clock.now += RETRY_SECONDS
    evaluator.results = [result(FIRST), result(SECOND)]
    assert evaluations.poll(FIRST, COLLECTING).policy == FIRST
    assert evaluations.final(SECOND, COLLECTING, lambda: False).policy == SECOND


def test_the_end_does_not_wait_for_an_evaluator_that_has_long_been_stuck_in_its_start(evaluator):
    evaluations = evaluations_for(evaluator, final_timeout_seconds=60)
    evaluator.starting_seconds, evaluator.results = 100, [None, result(FIRST)]
    assert evaluations.final(FIRST, COLLECTING, lambda: False) is None
