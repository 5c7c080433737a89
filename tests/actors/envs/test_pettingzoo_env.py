from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo import ParallelEnv

from actors.envs.interface import End, Launch
from actors.envs.pettingzoo_env import PettingZooEnv, is_parallel_env
from actors.envs.settings import EnvSettings
from volley_core.errors import EnvError, InputError


class Relay(ParallelEnv):
    """Each agent is there from one step to another, and observes the step count."""

    metadata: ClassVar = {"name": "relay"}

    def __init__(self, stays, tell=True):
        self.stays, self.tell, self.possible_agents = stays, tell, list(stays)

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 2, (1,))

    def reset(self, seed=None, options=None):
        self.count = 0
        self.agents = [agent for agent, stay in self.stays.items() if 0 in stay]
        return dict.fromkeys(self.agents, (0,)), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.count += 1
        self.agents = [agent for agent, stay in self.stays.items() if self.count in stay]
        told = {*self.agents, *(actions if self.tell else ())}
        rewards = {agent: actions[agent][0] if agent in actions else 5.0 for agent in told}
        return dict.fromkeys(told, (self.count,)), rewards, {a: a not in self.agents for a in told}, {}, {}


def play(stays, steps, tell=True, **settings):
    env = PettingZooEnv(lambda: Relay(stays, tell), EnvSettings(**settings), Launch(0))
    history = [env.reset()]
    for _ in range(steps):
        history.append(env.step(np.zeros((len(history[-1].agents), 1), np.float32)))
    return env.spec, history[1:]


def ends(step):
    return list(zip(step.ends.agents, step.ends.observations[:, 0], step.ends.kinds, strict=True))


def test_an_agent_that_finishes_waits_for_its_scene():
    spec, (first, second) = play({"a": range(1), "b": range(2)}, steps=2, scenes=2)
    assert (spec.scene_size, spec.out_of_step, spec.actions.high) == (2, None, ((2,),))
    assert first.agents.tolist() == [1, 3]
    assert first.ends is None
    assert ends(second) == [(agent, 1 + agent % 2, End.TERMINATED) for agent in range(4)]
    assert second.ends.rewards.tolist() == [1] * 4
    assert second.agents.tolist() == [0, 1, 2, 3]
    assert not second.observations.any() and not second.rewards.any()


def test_ending_together_truncates_the_others():
    _, (step,) = play({"a": range(1), "b": range(9)}, steps=1, end_together=True)
    assert ends(step) == [(0, 1, End.TERMINATED), (1, 1, End.TRUNCATED)]
    assert step.observations.tolist() == [[0], [0]]


def test_the_cap_truncates_every_episode():
    _, steps = play({"a": range(9)}, steps=4, max_episode_steps=2)
    assert [step.ends and ends(step) for step in steps] == [None, [(0, 2, End.TRUNCATED)]] * 2


def test_an_agent_that_vanishes_is_cut_at_its_last_observation():
    _, (*_, step) = play({"a": range(2), "b": range(3)}, steps=3, tell=False)
    assert ends(step) == [(0, 1, End.CUT), (1, 2, End.CUT)]


def test_a_latecomer_is_out_of_step_and_its_first_transition_has_what_it_came_with():
    spec, (step, after) = play({"a": range(1, 9), "b": range(9)}, steps=2)
    assert "only 1 of the 2" in spec.out_of_step
    assert (step.agents.tolist(), step.rewards.tolist()) == ([0, 1], [0, 1])
    assert after.rewards.tolist() == [6, 1]


def test_agents_of_different_sizes_are_padded():
    def make():
        return simple_speaker_listener_v4.parallel_env(continuous_actions=True, render_mode="rgb_array")

    with PettingZooEnv(make, EnvSettings(scenes=2, split_agents=False), Launch(0)) as env:
        assert env.spec.actions.high == ((1, 1, 1, 0, 0), (1, 1, 1, 1, 1))
        env.reset()
        steps = [env.step(np.ones((4, 5), np.float32)) for _ in range(25)]
        assert env.render().shape[2] == 3
    observations = steps[0].observations
    assert observations.shape == (4, 11)
    assert not observations[::2, 3:].any()
    assert (observations[1] != observations[3]).any()
    assert steps[-1].ends.kinds.tolist() == [End.TRUNCATED] * 4


def test_discrete_agents_that_are_alike_keep_their_spaces():
    with PettingZooEnv(simple_spread_v4.parallel_env, EnvSettings(), Launch(0)) as env:
        assert (env.spec.actions.branches, env.spec.actions.agent_branches) == ((5,), ())
        assert (env.spec.observation_space.shape, env.spec.action_space.kind) == ((18,), "discrete")
        env.reset()
        step = env.step(np.float32([[1], [2], [4]]))
    left, right, up = step.observations[:, :2]
    assert (left[0] < -0.3, right[0] > 0.3, up[1] > 0.3, step.masks) == (True, True, True, None)


def test_the_speakers_spare_choices_are_forbidden():
    settings = EnvSettings(scenes=2, split_agents=False)
    with PettingZooEnv(simple_speaker_listener_v4.parallel_env, settings, Launch(0)) as env:
        assert (env.spec.actions.branches, env.spec.actions.agent_branches) == ((5,), ((3,), (5,)))
        assert (env.spec.observation_space, env.spec.action_space) == (None, None)
        steps = [env.reset()] + [env.step(np.float32([[2], [4], [0], [4]])) for _ in range(25)]
    assert steps[1].observations[1::2, -3:].tolist() == [[0, 0, 1], [1, 0, 0]]
    for rows in steps[0], steps[1], steps[-1].ends:
        assert rows.masks.tolist() == [[1, 1, 1, 0, 0], [1] * 5] * 2


class Table(ParallelEnv):
    """Each agent has its own spaces, and always gets the same observation and info."""

    metadata: ClassVar = {"name": "table"}

    def __init__(self, **seats):
        self.seats, self.possible_agents, self.agents = seats, list(seats), list(seats)

    def observation_space(self, agent):
        return self.seats[agent][0]

    def action_space(self, agent):
        return self.seats[agent][1]

    def reset(self, seed=None, options=None):
        return tuple({agent: seat[i] for agent, seat in self.seats.items()} for i in (2, 3))

    def step(self, actions):
        self.actions = actions
        observations, infos = self.reset()
        return observations, {}, {}, {}, infos


def adapt(table, **settings):
    return PettingZooEnv(lambda: table, EnvSettings(split_agents=False, **settings), Launch(0))


def test_each_agent_has_its_own_mask_from_its_observation_or_its_info():
    state, three = spaces.Box(0, 9), spaces.Discrete(3)
    masked = spaces.Dict(observation=state, action_mask=spaces.Box(0, 1, (3,), np.int8))
    table = Table(
        a=(masked, three, {"observation": [1], "action_mask": [0, 1, 0]}, {}),
        b=(state, three, [2], {"action_mask": np.int8([1, 1, 0])}),
        c=(state, three, [3], {}),
    )
    step = adapt(table).reset()
    assert step.observations.tolist() == [[1], [2], [3]]
    assert step.masks.tolist() == [[0, 1, 0], [1, 1, 0], [1, 1, 1]]


def test_continuous_discrete_and_hybrid_agents_share_a_scene():
    state, push = spaces.Discrete(1), spaces.Box(0, 10)
    table = Table(
        a=(state, spaces.Box(0, 2, (2,)), 0, {}),
        b=(state, spaces.MultiDiscrete([2, 3]), 0, {"action_mask": ([0, 1], [1, 0, 1])}),
        c=(state, spaces.Tuple([spaces.Discrete(4, start=1), push]), 0, {"action_mask": [0, 0, 1, 1]}),
    )
    env = adapt(table)
    assert env.spec.actions.high == ((2, 2), (0, 0), (10, 0))
    assert (env.spec.actions.branches, env.spec.actions.agent_branches) == ((4, 3), ((1, 1), (2, 3), (4, 1)))
    env.reset()
    step = env.step(np.float32([[-1, 1, 0, 0], [0.5, 0.5, 1, 2], [0.5, -1, 3, 0]]))
    np.testing.assert_equal(table.actions, {"a": [0, 2], "b": [1, 2], "c": (4, [7.5])})
    assert step.masks.tolist() == [[1, 0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0, 1], [0, 0, 1, 1, 1, 0, 0]]


def sighted(vector, side=20):
    space = spaces.Dict(
        board=spaces.Box(0, 9, (1, 1, 2), np.int8),
        eye=spaces.Box(0, 255, (side, side), np.uint8),
        state=spaces.Box(0, 9, (len(vector),)),
    )
    seen = {"board": [[[8, 9]]], "eye": np.full((side, side), vector[0], np.uint8), "state": vector}
    return space, spaces.Discrete(2), seen, {}


def test_padding_leaves_grids_and_images_in_their_places():
    env = adapt(Table(a=sighted([1]), b=sighted([2, 3])), max_episode_steps=1)
    assert env.spec.shapes == ((2,), (1, 1, 2), (20, 20))
    env.reset()
    step = env.step(np.zeros((2, 1), np.float32))
    for rows in step, step.ends:
        assert rows.observations.tolist() == [[1, 0, 8, 9], [2, 3, 8, 9]]
        assert (rows.frames.dtype, rows.frames.tolist()) == (np.uint8, [[1] * 400, [2] * 400])


def test_a_malformed_mask_names_its_agent():
    env = adapt(Table(a=(spaces.Discrete(1), spaces.Discrete(3), 0, {"action_mask": [1]})))
    with pytest.raises(EnvError, match=r"Agent a: .* 3 choices"):
        env.reset()


def test_agents_whose_images_differ_cannot_be_padded():
    with pytest.raises(InputError, match=r"a has .*\[20, 20\].* b has .*\[30, 30\]"):
        adapt(Table(a=sighted([1]), b=sighted([1], 30)))


def test_the_two_apis_are_told_apart():
    candidates = simple_spread_v4.parallel_env(), simple_spread_v4.env(), object()
    assert [is_parallel_env(each) for each in candidates] == [True, False, False]
