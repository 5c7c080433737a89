"""Discrete choices and cameras in a rollout."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.cameras import STILL_STEPS, CameraCheck
from actors.controller import Controller
from actors.envs.interface import Environment, Step
from actors.exploration import RANDOM_CHOICE_SHARE, Explorer
from actors.settings import ExplorationSettings
from tests.rollouts import random_rollout
from tests.support import unit_bounds
from volley_core.choices import branch_slices, choose
from volley_core.policy.mlp_network import Layer, MlpNetwork
from volley_core.policy.policy import Policy
from volley_core.spec import ActionSpec, EnvSpec, Sensor, vector_sensors

AGENTS = np.arange(2000)


class Masked(Environment):
    def __init__(self, mask, actions):
        self.spec = EnvSpec("Masked", "test", vector_sensors([(1,)]), actions)
        zeros = np.zeros(len(AGENTS), np.float32)
        self._step = Step(AGENTS, zeros[:, None], zeros, masks=np.tile(np.bool_(mask), (len(AGENTS), 1)))

    def reset(self):
        return self._step

    def step(self, actions):
        return self._step

    def close(self):
        pass


def random_play(mask, actions):
    rollout = random_rollout(Masked(mask, actions))
    rollout.advance(rollout.choose())
    return rollout.choose()["Masked"]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.data())
def test_a_choice_is_the_best_allowed_one_whatever_the_scores(branches, data):
    size, branches = sum(branches), tuple(branches)
    scores = np.float32(data.draw(st.lists(st.floats(width=32), min_size=size, max_size=size)))
    mask = np.bool_(data.draw(st.lists(st.booleans(), min_size=size, max_size=size)))
    for at, choice in zip(branch_slices(branches), choose(scores, branches, mask).astype(int), strict=True):
        assert mask[at][choice] or not mask[at].any()
        assert not (mask[at] & (scores[at] > scores[at][choice]) & (scores[at] > -3e38)).any()


def test_warm_up_is_uniform_over_the_allowed_choices():
    actions = random_play([1, 0, 1, 0, 1], ActionSpec.unit(1, (3, 2)))
    assert np.bincount(actions[:, 1].astype(int)) / len(AGENTS) == pytest.approx([0.5, 0, 0.5], abs=0.03)
    assert set(actions[:, 2]) == {1}


def test_a_branch_with_no_choice_left_is_named_once_and_each_agent_keeps_to_its_own(caplog):
    spec = replace(ActionSpec.unit(1, (2, 3)), agent_branches=((2, 3), (2, 2)))
    actions = random_play([0, 1, 0, 0, 0], spec)
    assert [set(actions[:, 1]), set(actions[::2, 2]), set(actions[1::2, 2])] == [{1}, {0, 1, 2}, {0, 1}]
    assert caplog.text.count("A mask of Masked forbids every choice of branch 1") == 1


def test_exploration_samples_the_softmax_and_now_and_then_anything():
    explorer, agents = Explorer(ExplorationSettings(), 0, 0, choices=3), np.arange(100_000)
    explorer.begin(agents)
    choices = choose(np.float32([0, np.log(3), -50]) + explorer.choice_noise(agents), (3,))
    expected = (1 - RANDOM_CHOICE_SHARE) * np.array([0.25, 0.75, 0]) + RANDOM_CHOICE_SHARE / 3
    assert np.bincount(choices[:, 0].astype(int)) / len(agents) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("turns", "shares"), [(2, [0] * 4), (4, [2 / 3, 1 / 3, 0, 0]), (9, [0.75, 0.5, 0.25, 0])]
)
def test_a_random_opening_leaves_two_of_the_last_games_turns_to_the_policy(turns, shares):
    explorer, agents = Explorer(ExplorationSettings(random_opening=3), 0, 0, choices=2), np.arange(20_000)
    for length in (turns, 4):
        explorer.begin(agents)
        blunders = [choose(np.float32([50, 0]) + explorer.choice_noise(agents), (2,)) for _ in range(length)]
    assert 2 * np.mean(blunders, (1, 2)) == pytest.approx(shares, abs=RANDOM_CHOICE_SHARE + 0.02)


def test_only_an_unlikely_choice_counts_as_exploring():
    env = Masked([1] * 5, ActionSpec.unit(0, (2, 3)))
    logits = Layer(np.zeros((5, 1), np.float32), np.log(np.float32([8, 1, 1, 12, 6])), "linear")
    network = MlpNetwork((logits,), np.zeros(1, np.float32), np.ones(1, np.float32))
    controller = Controller.of(
        env.spec, Policy((network,), ((1,),), *unit_bounds(0), branches=(2, 3)), ExplorationSettings()
    )
    controller.begin(AGENTS)
    choices = controller.choose(env.reset())
    assert len(np.unique(choices, axis=0)) == 6
    assert controller.explored.tolist() == (choices[:, 1] == 0).tolist()


def test_only_a_camera_that_never_changes_is_reported(caplog):
    names = (("blank", "image"), ("moves", "image"), ("board", "grid"))
    sensors = tuple(Sensor(name, (1, 2, 2), "uint8", kind) for name, kind in names)
    check = CameraCheck(EnvSpec("Game", "Unity 1.x", sensors, ActionSpec.unit(1), is_unity=True))
    for step in range(2 * STILL_STEPS):
        frames = np.full((2, 12), 205, np.uint8)
        frames[1, 5] = 205 + (step == 150)
        check.see(frames)
    [message] = caplog.messages
    assert "camera blank of Game" in message
    assert "xvfb-run" in message


@pytest.mark.parametrize(("continuous", "held"), [(0, False), (1, True)])
def test_choices_are_held_only_beside_continuous_actions(continuous, held):
    explorer = Explorer(ExplorationSettings(longest_hold=16), continuous, 0, choices=3)
    explorer.begin(AGENTS)
    assert (explorer.choice_noise(AGENTS) == explorer.choice_noise(AGENTS)).any() == held
