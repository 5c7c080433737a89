import numpy as np
import pytest

from actors.exploration import Explorer
from actors.settings import ExplorationSettings

AGENTS = np.arange(2000)


def explorer(**settings):
    made = Explorer(ExplorationSettings(**settings), action_size=2, seed=0)
    made.begin(AGENTS)
    return made


def noise(explorer):
    return explorer.perturb(AGENTS, np.zeros((len(AGENTS), 2), np.float32))


def test_gaussian_noise_has_its_scale_and_no_memory():
    source = explorer(scale=0.1, lowest_scale=None, longest_hold=1)
    first, second = noise(source), noise(source)
    assert first.std() == pytest.approx(0.1, rel=0.05)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.1


def test_held_noise_lasts_on_every_time_scale_up_to_its_limit_and_not_past_an_episode():
    source = explorer(longest_hold=8)
    draws = np.stack([source.draw(AGENTS)[:, 0] for _ in range(9)])
    lengths = (draws == draws[0]).sum(0)
    weights = 1 / np.arange(1, 9) ** 2
    np.testing.assert_allclose(np.bincount(lengths)[1:] / len(AGENTS), weights / weights.sum(), atol=0.025)
    assert draws[-1].std() == pytest.approx(1, rel=0.05)
    source.begin(AGENTS[:1000])
    same = source.draw(AGENTS)[:, 0] == draws[-1]
    assert (same[:1000].sum(), same[1000:].mean() > 0.3) == (0, True)


REWARDS = {
    "a distance": (lambda walk, cost: -np.abs(walk), False),
    "a distance in small units, with freaks": (
        lambda walk, cost: np.where(cost > 6, 1e9, -1e-6 * walk),
        False,
    ),
    "nothing": (lambda walk, cost: 0 * cost, True),
    "a cost of acting": (lambda walk, cost: 1 - cost, True),
    "a coin": (lambda walk, cost: 1.0 * (cost > 0.4), True),
}


@pytest.mark.parametrize("agents", [1, 20])
@pytest.mark.parametrize(("reward", "held"), REWARDS.values(), ids=REWARDS)
def test_noise_is_held_only_if_the_rewards_do_not_show_the_way_and_nothing_was_given(reward, held, agents):
    steps = np.random.default_rng(0).standard_normal((700, agents))
    for settings, expected in (({}, held), ({"longest_hold": 1}, False)):
        source = explorer(**settings)
        for rewards in reward(steps.cumsum(0), steps**2):
            source.see_rewards(AGENTS[:agents], rewards)
        for draw in (source.draw, source.random_actions):
            assert ((draw(AGENTS) == draw(AGENTS)).mean() > 0.1) == expected
        assert source.chosen_hold == (None if settings else 16 if held else 1)


def test_ou_noise_wanders_around_its_mean_and_restarts_only_with_its_own_agent():
    source = explorer(noise="ou", scale=0.05, lowest_scale=None, ou_theta=0.1, ou_mean=0.2)
    *_, before, last = (noise(source) for _ in range(100))
    assert (last.mean(), last.std()) == pytest.approx((0.2, 0.05 / np.sqrt(1 - 0.9**2)), rel=0.05)
    assert np.corrcoef(before[:, 0], last[:, 0])[0, 1] == pytest.approx(0.9, abs=0.03)
    source.begin(AGENTS[:1000])
    after = noise(source)
    assert (after[:1000].std(), after[1000:].std()) == pytest.approx((0.05, last.std()), rel=0.08)


def test_scales_differ_by_agent_and_decay_to_the_floor():
    source = explorer(
        scale=0.4, lowest_scale=0.1, half_life_transitions=100, half_life_episodes=10, floor=0.02
    )

    def scales():
        return np.array([source.scale_of(slice(agent, agent + 1)) for agent in AGENTS])

    start = scales()
    assert np.percentile(start, [0, 50, 100]) == pytest.approx([0.1, 0.2, 0.4], rel=0.05)
    source.set_progress(transitions=100, episodes=10)
    np.testing.assert_allclose(scales(), start / 4)
    source.set_progress(transitions=10**9, episodes=0)
    np.testing.assert_allclose(scales(), 0.02)


def test_noise_can_be_off_and_never_leaves_the_bounds():
    assert not noise(explorer(noise="off")).any()
    assert np.abs(noise(explorer(scale=5))).max() == 1
