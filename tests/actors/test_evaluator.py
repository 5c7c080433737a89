"""What is scored is what is delivered: a policy takes its choices in one way, wherever it acts."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import volley
from actors.envs.interface import Launch
from actors.evaluator import EvaluationRequest, Evaluator
from actors.scorer import Scorer
from tests.environments import Doors
from tests.in_process import LocalRun
from tests.learner.test_learner import ECHO, SMALL, policy_of
from tests.live import ENVIRONMENTS
from tests.plans import make_plan
from volley.config.overrides import value_overrides
from volley_core.errors import InputError
from volley_core.policy import policy_format

DOORS, LOTTERY = f"{ENVIRONMENTS}:Doors", f"{ENVIRONMENTS}:Lottery"
OBSERVATIONS = np.zeros((400, 1), np.float32)


@pytest.fixture(scope="module")
def undecided():
    """An untrained policy, which gives two choices about the same chance."""
    return policy_of(LocalRun(DOORS, SMALL))


def compared(policy, env, metric=None, spare_seconds=0.0, cpu_seconds=None, **kwargs):
    plan = make_plan(env, [value_overrides({"env.kwargs": kwargs}, "the test")])
    policies = {plan.spec.name: policy_format.encode(policy)}
    request = EvaluationRequest(
        policies, 10, compare=True, scorer=Scorer(metric), spare_seconds=spare_seconds
    )
    with plan.source.open(Launch(0)) as opened:
        *_, result = Evaluator(plan.spec.name, cpu_seconds=cpu_seconds).steps(opened, request)
    return result


@pytest.mark.parametrize("limit", [12, None], ids=["with a time limit", "stuck for ever"])
def test_sampling_is_chosen_where_the_best_choices_get_stuck(undecided, limit):
    assert compared(undecided, DOORS, limit=limit).should_sample is True
    scored = compared(undecided.sampling(True), DOORS, limit=limit)
    assert (scored.should_sample, [each.returns for each in scored.episodes]) == (None, [(1,)] * 10)


class SeldomShut(Doors):
    """Both doors open, except in 6 late episodes of every 40. Each step takes a notional second."""

    episodes = seconds = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def step(self, action):
        SeldomShut.seconds += 1
        if self.episodes % 40 not in (25, 28, 31, 34, 37, 39):
            self._open = action
        return super().step(action)


@pytest.mark.parametrize(("samples", "verdict"), [(False, True), (True, None)])
def test_spare_time_finds_best_choices_that_seldom_get_stuck(undecided, samples, verdict):
    policy, clock = undecided.sampling(samples), lambda: SeldomShut.seconds
    assert compared(policy, SeldomShut, None, 10_000, clock).should_sample is verdict


def test_a_comparison_keeps_to_about_its_spare_time(undecided):
    before = SeldomShut.seconds
    compared(undecided, SeldomShut, None, 100, lambda: SeldomShut.seconds)
    assert 100 < SeldomShut.seconds - before < 400


class UnpaidDoors(Doors):
    def step(self, action):
        seen, _, out, truncated, _ = super().step(action)
        return seen, 0.0, out, truncated, {"out": out}


def test_the_two_ways_are_compared_by_the_metric(undecided):
    assert compared(undecided, UnpaidDoors, "out").should_sample is True


def test_sampling_is_dropped_where_it_gains_nothing(undecided):
    level = {"wage": 1, "prize": 1, "chance": 1}
    assert compared(undecided.sampling(True), LOTTERY, **level).should_sample is False
    assert len(compared(undecided, LOTTERY, **level).episodes) == 10


@pytest.mark.parametrize(("recorded", "asked"), [(False, None), (True, None), (False, True), (True, False)])
def test_act_eval_and_the_export_take_their_choices_alike(undecided, recorded, asked, tmp_path):
    undecided.sampling(recorded).save(file := tmp_path / "policy.safetensors")
    samples = recorded if asked is None else asked
    [model] = volley.export(file, tmp_path / "model.onnx", sample=asked)
    inputs = {"obs_0": OBSERVATIONS, "action_masks": np.ones((400, 2), np.float32)}
    names = ["discrete_actions", "deterministic_discrete_actions"]
    in_unity, best = onnxruntime.InferenceSession(model).run(names, inputs)
    acted = volley.load_policy(file).act(OBSERVATIONS, sample=asked)
    imported = volley.load_policy(model).act(OBSERVATIONS)
    assert [len(np.unique(each)) for each in (acted, in_unity, imported, best)] == [1 + samples] * 3 + [1]
    assert (volley.evaluate(file, DOORS, episodes=60, sample=asked).mean_score > 0.9) == samples


def test_samples_keep_to_the_mask(undecided):
    assert undecided.act(OBSERVATIONS, [False, True], sample=True).all()


def test_continuous_actions_cannot_be_sampled():
    with pytest.raises(InputError, match="Only discrete choices"):
        volley.evaluate(policy_of(LocalRun(ECHO, SMALL)), ECHO, sample=True)


def test_sampling_that_only_leads_until_a_rare_disaster_is_not_chosen(undecided):
    ticket = {"wage": -1, "prize": -1000, "chance": 0.01}
    [network] = undecided.graph_networks
    last_bias = max(name for name in network.weights if name.endswith("bias"))
    for_wage = replace(network, weights={**network.weights, last_bias: np.float32([0.2, 0])})
    assert compared(replace(undecided, networks=(for_wage,)), LOTTERY, **ticket).should_sample is None
