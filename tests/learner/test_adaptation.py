"""The default learns a task whatever its units, its freak rewards and the rarity of its prize."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volley
from learner.adaptation import TaskFacts, adjustments, rate_share, typical_size
from learner.settings import LearnerSettings
from learner.state import decode_state
from learner.stored_critics import critics_in
from protos.transitions import TransitionLayout
from tests.in_process import LocalRun
from tests.learner.test_learner import ECHO, SMALL, policy_of
from tests.live import ENVIRONMENTS

POINT, FAR_PRIZE = f"{ENVIRONMENTS}:Point", f"{ENVIRONMENTS}:FarPrize"
NARROW = {"actor_hidden": (64, 64), "critic_hidden": (64, 64), "batch_size": 64, "min_samples_per_insert": 16}


@pytest.mark.parametrize(
    "quirk",
    [
        {"observation_scale": 1e-4, "reward_size": 1e-5},
        {"freak": -1e6, "observation_scale": 1e3},
        {"freak": 1e6},
        {"wall": 1000.0},
    ],
    ids=str,
)
def test_units_freaks_and_walls_do_not_keep_it_from_learning(quirk):
    updates = 2200 if "wall" in quirk else 1500  # A wall is one more thing to learn.
    policy = policy_of(LocalRun(POINT, NARROW | {"env.kwargs": quirk}).train(updates))
    units = {"observation_scale": quirk.get("observation_scale", 1.0)}
    assert volley.evaluate(policy, POINT, episodes=30, seed=0, kwargs=units).mean_score > -7


def test_a_far_prize_is_found_and_learnt():
    policy = policy_of(LocalRun(FAR_PRIZE, NARROW).train(1500))
    assert volley.evaluate(policy, FAR_PRIZE, episodes=1).mean_score > 95


def test_white_noise_does_not_find_that_prize():
    run = LocalRun(FAR_PRIZE, NARROW | {"longest_hold": 1}).train(64)
    assert max(episode.returns[0] for episode in run.episodes) < 0


def test_a_second_critic_joins_once_an_episode_terminates_and_the_learner_says_so():
    run = LocalRun(POINT, NARROW | {"warmup": 200}).train(64)
    assert len(critics_in(run.learner.state())) == 1
    assert "uses one critic and has γ = 0.95." in run.train(64).learner.report().notes[0]

    rows = run.replay.shards[0].slice(0, 100).rows.copy()
    rows["discount"] = 0
    run.replay.insert(rows)
    state = run.train(64).learner.state()
    assert (len(critics_in(state)), decode_state(state).facts.terminates) == (2, True)
    assert "lower of two critics and has γ = 0.995" in run.learner.report().notes[0]
    assert len(critics_in(LocalRun(POINT, NARROW, state=state).train(64).learner.state())) == 2


def test_discrete_actions_keep_one_critic():
    run = LocalRun("CartPole-v1", NARROW | {"warmup": 200}).train(64)
    assert len(critics_in(run.learner.state())) == 1
    assert "can terminate, so the learner uses one critic" in run.learner.report().notes[0]


def test_what_the_user_has_set_is_not_adapted():
    run = LocalRun(ECHO, SMALL | {"twin_critics": False}).train(64)
    assert (len(critics_in(run.learner.state())), run.learner.report().notes) == (1, ())


def test_the_runs_progress_reaches_the_learning_rate():
    run = LocalRun(ECHO, SMALL)
    run.learner.progress = 0.95
    assert float(run.train(32).learner._rule.critic.adam.lr) == pytest.approx(1e-4)


@given(st.integers(0, 2**32 - 1), st.integers(-20, 20), st.sampled_from([-1e12, 1e12]), st.floats(0.05, 1))
def test_the_typical_reward_follows_the_units_and_not_a_freak(seed, exponent, freak, share):
    random = np.random.default_rng(seed)
    rewards = (random.normal(size=4000) * (random.random(4000) < share)).astype(np.float32)
    usual = typical_size(rewards)
    assert typical_size(rewards * np.float32(10.0**exponent)) == pytest.approx(
        usual * 10.0**exponent, rel=1e-4
    )
    rewards[0] = freak
    assert typical_size(rewards) == pytest.approx(usual, rel=0.1)


def test_a_final_prize_has_one_scale_however_often_it_is_won():
    scales = []
    for wins in (1, 20, 100):
        rows = TransitionLayout(1, 1, 1).zeros(2000)
        rows["reward"], rows["discount"] = -0.01, 0.99
        rows["reward"][:wins], rows["discount"][:wins] = 100, 0
        scales.append(adjustments(LearnerSettings(), TaskFacts().after(rows), rows, 0, None).reward_scale)
    assert scales == pytest.approx([0.1] * 3)


def scale_after(*fetches):
    """Each fetch has small costs, and an episode's end for each of the given rewards, in two rows each."""
    facts = TaskFacts()
    for prizes in fetches:
        rows = TransitionLayout(1, 1, 1).zeros(2000)
        rows["reward"], rows["discount"], rows["action"] = -0.01, 0.99, np.arange(2000).reshape(-1, 1, 1)
        ends = rows[: 2 * len(prizes)]
        ends["reward"], ends["discount"] = np.repeat(prizes, 2).reshape(-1, 1, 1), 0
        facts = facts.after(np.concatenate([rows, rows]), n_step=2)
    return adjustments(LearnerSettings(), facts, rows, 0, None).reward_scale


def test_a_freak_that_ends_an_episode_does_not_set_the_scale_for_good():
    assert scale_after(*[[1e6]] * 101, []) == pytest.approx(scale_after(*[[0]] * 101, []))
    assert scale_after([100, 100], [1e6]) == pytest.approx(0.1, rel=0.15)


def test_a_prize_that_is_won_again_sets_the_scale_however_late():
    assert scale_after([100, 100], *[[]] * 101) == pytest.approx(0.1)
    assert scale_after([100], *[[]] * 101, [100, 100]) == pytest.approx(0.1)


def test_a_gain_that_is_often_made_counts_in_full_and_a_penalty_does_not():
    rewards = np.where(np.arange(1000) < 10, 100, -0.01).astype(np.float32)
    assert (typical_size(rewards), typical_size(-rewards)) == pytest.approx((1.01, 0.0103), rel=0.01)


def test_scaled_returns_have_the_same_size_at_every_discount_and_no_reward_is_no_error():
    rows, settings = TransitionLayout(1, 1, 1).zeros(100), LearnerSettings()
    rows["discount"] = 0.99
    assert adjustments(settings, TaskFacts().after(rows), rows, 0, None).reward_scale == 1
    rows["reward"] = 7
    for steps, gamma in ((0, 0.99), (10, 0.95), (200, 0.975), (10**6, 0.99)):
        adjusted = adjustments(settings, TaskFacts().after(rows, steps), rows, 0, None)
        assert 0.99**adjusted.discount_power == pytest.approx(gamma)
        assert 7 * adjusted.reward_scale / (1 - gamma) == pytest.approx(5, rel=1e-3)


def test_the_rate_falls_with_or_without_a_known_end():
    assert [rate_share(updates, None) for updates in (0, 150_000)] == [1, 0.5]
    assert [rate_share(0, progress) for progress in (0, 0.5, 0.75, 1)] == [1, 1, 0.5, 0.03]
