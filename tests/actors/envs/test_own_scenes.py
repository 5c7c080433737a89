"""The ways in which people write an environment of several agents, and the scores that they must get."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from actors.envs.interface import End, Launch
from tests.actors.envs.test_own_environments import play, source_of
from tests.environments import Pays
from volley_core.errors import EnvError

SEEN, PUSH = spaces.Box(0, 9, (1,)), spaces.Box(-1, 1, (1,))


class Shifts(ParallelEnv):
    """Each agent works for a range of steps, each of which costs 1. `change` edits a step's results."""

    metadata = {"name": "shifts"}  # noqa: RUF012
    possible_agents = ("ann", "bob", "cy")

    def __init__(self, change=lambda *results: results, tidy=True, **shifts):
        self.change, self.tidy = change, tidy
        self.shifts = shifts or {"ann": range(1), "bob": range(2), "cy": range(4)}

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return PUSH

    def working(self):
        return [name for name, shift in self.shifts.items() if self.time in shift]

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.working() if self.tidy else list(self.possible_agents)
        return {name: [0] for name in self.working()}, {}

    def step(self, actions):
        assert list(actions) == self.working()
        self.time += 1
        if self.tidy:
            self.agents = self.working()
        seen = {name: [self.time] for name in (*actions, *self.working())}
        over = {name: name not in self.working() for name in seen}
        infos = {name: {"hours": self.time} for name in seen}
        return self.change(seen, dict.fromkeys(actions, -1.0), over, {}, infos)


def returns(make, steps=8):
    return [episode.returns for episode in play(make, steps)]


@pytest.mark.parametrize("tidy", [True, False])
def test_an_agent_that_never_appears_is_in_no_score(tidy):
    episodes = play(lambda: Shifts(tidy=tidy, bob=range(2), cy=range(4)), steps=8)
    assert [(each.agents, each.returns) for each in episodes] == [((1, 2), (-2, -4))] * 2


def test_an_episode_goes_on_when_one_agent_takes_over_from_the_last():
    assert returns(lambda: Shifts(ann=range(1), bob=range(1, 4))) == [(-1, -3)] * 2


def test_finished_agents_may_stay_listed():
    assert returns(lambda: Shifts(tidy=False)) == [(-1, -2, -4)] * 2


@pytest.mark.parametrize(
    "rewards",
    [
        lambda given: {name: np.full(1, -1.0) if name == "bob" else -1 for name in given},
        lambda given: {name: [-1] if name == "cy" else np.float32(-1) for name in given},
        lambda given: -1.0,
        lambda given: {"__all__": -1},
    ],
)
def test_rewards_may_have_any_form_of_one_number(rewards):
    def change(seen, given, *rest):
        return seen, rewards(given), *rest

    assert returns(lambda: Shifts(change)) == [(-1, -2, -4)] * 2


@pytest.mark.parametrize("flag", [lambda over: {"__all__": over}, lambda over: over])
@pytest.mark.parametrize(("truncated", "kind"), [(False, End.TERMINATED), (True, End.TRUNCATED)])
def test_one_flag_may_end_every_agent(flag, truncated, kind):
    def change(seen, rewards, *_):
        flags = flag(seen["ann"] == [3]), flag(False)
        return seen, rewards, *(flags[::-1] if truncated else flags), {}

    def make():
        return Shifts(change, ann=range(9), bob=range(9))

    assert [each.returns for each in play(make, steps=6)] == [(-3, -3)] * 2
    with source_of(make).open(Launch(0)) as env:
        env.reset()
        *_, last = (env.step(np.zeros((2, 1), np.float32)) for _ in range(3))
    assert last.ends.kinds.tolist() == [kind] * 2


class AlsoGymnasium(Shifts, gymnasium.Env):
    pass


class MultiAgentEnv(gymnasium.Env):
    """As RLlib's, whose spaces are attributes."""

    possible_agents = ()
    working, reset, step = Shifts.working, Shifts.reset, Shifts.step

    def __init__(self, **attributes):
        Shifts.__init__(self)
        self.agents = list(self.shifts)
        vars(self).update(attributes)


def for_each(space):
    return dict.fromkeys(Shifts.possible_agents, space)


@pytest.mark.parametrize(
    "make",
    [
        AlsoGymnasium,
        lambda: MultiAgentEnv(observation_space=SEEN, action_space=PUSH),
        lambda: MultiAgentEnv(observation_spaces=for_each(SEEN), action_spaces=for_each(PUSH)),
        lambda: MultiAgentEnv(
            observation_space=spaces.Dict(for_each(SEEN)), action_space=spaces.Dict(for_each(PUSH))
        ),
    ],
)
def test_an_environment_for_rllib_has_several_agents(make):
    assert returns(make) == [(-1, -2, -4)] * 2


def test_a_gymnasium_environment_that_only_lists_agents_has_one():
    class Central(Pays):
        possible_agents = ("ann", "bob")

    assert returns(Central) == [(5,)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda seen, _, *rest: (seen, {0: -1, 1: -1}, *rest), "rewards are {0.*keys are those"),
        (lambda seen, _, *rest: (seen, [-1, -1, -1], *rest), r"rewards are \[-1.*Return a dict"),
        (lambda _, *rest: ({"cy": [0]}, *rest), "no observation for the agent bob"),
    ],
)
def test_results_that_match_no_agent_are_not_scored_as_zero(change, message):
    with pytest.raises(EnvError, match=message):
        play(lambda: Shifts(change))


def test_an_agent_that_is_not_a_possible_one_gets_a_warning(caplog):
    env = Shifts(ann=range(9), dee=range(1, 9))
    play(lambda: env, steps=1)
    assert caplog.text.count("not in `possible_agents`") == 1


def test_metrics_are_means_over_the_agents_at_their_own_ends():
    def change(*results):
        *rest, infos = results
        return *rest, infos | {"late": infos["cy"]["hours"] > 1, "__common__": {"rain": 2}}

    for wanted, expected in (None, {"hours": 7 / 3, "late": 2 / 3, "rain": 2}), (["rain"], {"rain": 2}):
        (episode,) = play(lambda: Shifts(change), steps=4, metrics=wanted)
        assert episode.metrics == pytest.approx(expected)
