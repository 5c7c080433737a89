"""Games of turns: each form is taken as it comes, and a transition runs from a turn to the agent's next."""

import itertools
from collections import Counter
from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import conversions, wrappers

from actors.adder import NStepAdder
from actors.envs.interface import End, Launch
from tests.actors.envs.test_own_environments import play, source_of
from tests.plans import make_plan
from tests.rollouts import random_rollout
from tests.turn_games import Nim, Poker, TurnGame
from volley_core.errors import EnvError
from volley_core.transitions import TransitionLayout

GAMMA = 0.5


class Scramble(TurnGame):
    """Anyone may move next, be paid or drop out. Each turn shows a new number, and `books` get every game."""

    metadata: ClassVar = {"name": "scramble"}
    possible_agents = ("ann", "bob", "cy")

    def __init__(self, books, numbers):
        self.books, self.numbers = books, numbers

    def observation_space(self, agent):
        return spaces.Box(-1, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def deal(self):
        self.turns, self.paid, self.truncated = {agent: [] for agent in self.agents}, Counter(), set()
        self.pass_on(self.agents)

    def pass_on(self, playing):
        self.agent_selection, self.number = playing[self.random.integers(len(playing))], next(self.numbers)
        self.infos[self.agent_selection] = {"action_mask": np.arange(4) != self.number % 4}

    def observe(self, agent):
        return [-1 if self.terminations[agent] or self.truncations[agent] else self.number]

    def move(self, mover, action):
        assert action != self.number % 4, "a forbidden choice"
        early = 0 if self.turns[mover] else self.paid[mover]
        self.turns[mover].append({"number": self.number, "action": action, "reward": early})
        paid = {
            agent: int(self.random.integers(-3, 4)) for agent in self.agents if self.random.random() < 0.5
        }
        for agent, reward in paid.items():
            self.paid[agent] += reward
            if self.turns[agent]:
                self.turns[agent][-1]["reward"] += reward
        is_over = self.random.random() < 0.15
        for agent in self.agents:
            if is_over or self.random.random() < 0.1:
                self.terminations[agent] = self.random.random() < 0.7
                self.truncations[agent] = not self.terminations[agent]
                self.truncated |= {agent} if self.truncations[agent] else set()
        if playing := [
            each for each in self.agents if not (self.terminations[each] or self.truncations[each])
        ]:
            self.pass_on(playing)
        else:
            self.books.append((self.turns, self.paid, self.truncated))
        self._deads_step_first()
        return paid


class MultiAgentEnv:
    """An AEC game in RLlib's form. Only the mover and the truncated are observed."""

    def __init__(self, game):
        self.game, self.possible_agents = game, game.possible_agents
        self.observation_space, self.action_space = game.observation_space, game.action_space

    def turn(self):
        return {self.game.agent_selection: self.game.last()[0]} if self.game.agents else {}

    def reset(self, *, seed=None, options=None):
        self.game.reset(seed)
        return self.turn(), self.game.infos

    def step(self, actions):
        game, (action,) = self.game, actions.values()
        game.step(action)
        rewards, terminated, truncated = dict(game.rewards), dict(game.terminations), dict(game.truncations)
        finals = {agent: game.observe(agent) for agent in game.agents if truncated[agent]}
        infos = dict(game.infos)
        while game.agents and any(game.last()[2:4]):
            game.step(None)
        return finals | self.turn(), rewards, terminated | {"__all__": not game.agents}, truncated, infos


def expected_rows(books, n_step):
    for turns, _, truncated in books:
        for agent, own in turns.items():
            for index, turn in enumerate(own):
                spanned, following = own[index : index + n_step], own[index + n_step : index + n_step + 1]
                reward = sum(GAMMA**delay * each["reward"] for delay, each in enumerate(spanned))
                discount = GAMMA ** len(spanned) if following or agent in truncated else 0
                reached = following[0]["number"] if following else -1
                yield turn["number"], (turn["action"], reward, discount, reached if discount else None)


@pytest.mark.parametrize("form", [lambda game: game, wrappers.OrderEnforcingWrapper, MultiAgentEnv])
@pytest.mark.parametrize("seed", range(4))
def test_each_transition_and_score_is_as_in_the_games_own_books(form, seed, caplog):
    books, numbers, episodes, chunks, n_step = [], itertools.count(), [], [], 1 + seed % 3
    with source_of(lambda: form(Scramble(books, numbers)), scenes=3).open(Launch(seed)) as env:
        rollout, name = random_rollout(env), env.spec.name
        adder = NStepAdder(TransitionLayout.of(env.spec, 1), n_step, GAMMA)
        for step in range(120):
            actions = rollout.choose()
            adder.note(rollout.steps[name], actions[name], version=0)
            episodes += rollout.advance(actions)
            if step % 7 == 0:
                chunks.append(adder.assemble())
        adder.note(rollout.steps[name], rollout.choose()[name], version=0)
    rows = np.concatenate([*chunks, adder.assemble()])
    columns = ("observation", "action", "reward", "discount", "next_observation")
    stored = {
        number: (action, reward, discount, reached if discount else None)
        for number, action, reward, discount, reached in zip(*(rows[c].ravel() for c in columns), strict=True)
    }
    expected = dict(expected_rows(books, n_step))
    assert len(stored) == len(rows) and len(expected) > 200
    assert {number: stored.get(number) for number in expected} == expected
    assert [each.returns for each in episodes] == [
        tuple(paid[agent] for agent in Scramble.possible_agents) for _, paid, _ in books
    ]
    assert any(not own for turns, *_ in books for own in turns.values()), "every agent always had a turn"
    assert not caplog.records


class Masked(ParallelEnv):
    """Nim in the parallel API. It takes an action from everyone, and ignores those of the waiting."""

    def __init__(self):
        self.game = game = Nim()
        self.metadata, self.possible_agents = game.metadata, game.possible_agents
        self.observation_space, self.action_space = game.observation_space, game.action_space

    def everyone(self):
        return {agent: self.game.observe(agent) for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.game.reset(seed)
        self.agents = list(self.possible_agents)
        return self.everyone(), {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        self.game.step(actions[self.game.agent_selection])
        return self.everyone(), self.game.rewards, self.game.terminations, {}, self.game.infos


class OnlyTheMover(Masked):
    def everyone(self):
        return {self.game.agent_selection: self.game.last()[0]}

    def step(self, actions):
        return super().step(dict.fromkeys(self.agents, *actions.values()))


class NeverRemoves(Nim):
    def _was_dead_step(self, action):
        pass


@pytest.mark.parametrize(
    "make",
    [
        Nim,
        Nim(),
        NeverRemoves,
        Masked,
        OnlyTheMover,
        lambda: MultiAgentEnv(Nim()),
        lambda: conversions.turn_based_aec_to_parallel(Nim()),
        lambda: wrappers.MultiEpisodeEnv(Nim(), num_episodes=3),
    ],
)
def test_every_form_of_a_game_plays_alike(make, caplog):
    with source_of(make, scenes=2).open(Launch(0)) as env:
        assert env.spec.takes_turns and env.spec.teams == (0, 1)
        steps = [env.reset()] + [env.step(np.float32([[2], [1]])) for _ in range(3)]
        steps.append(env.step(np.float32([[0], [1]])))
    sticks = [[10, 10], [7, 8], [4, 6], [1, 4], [10, 2]]
    assert [step.agents.tolist() for step in steps] == [[0, 2], [1, 3]] * 2 + [[0, 2]]
    assert [step.observations.argmax(1).tolist() for step in steps] == sticks
    ends = steps[-1].ends
    assert (ends.agents.tolist(), ends.rewards.tolist()) == ([0, 1], [-1, 1])
    assert ends.kinds.tolist() == [End.TERMINATED] * 2
    assert list(ends.metrics) == [{"won": 0}, {"won": 1}]
    assert not caplog.records


def test_a_player_may_win_before_its_first_turn():
    with source_of(Poker).open(Launch(0)) as env:
        env.reset()
        ends = env.step(np.float32([[Poker.FOLD]])).ends
    assert (ends.rewards.tolist(), ends.kinds.tolist()) == ([-1, 1], [End.TERMINATED] * 2)
    assert (list(ends.idle), list(ends.teams), ends.metrics[1]) == ([1], [0, 1], {"won": 1})


def test_a_game_may_end_with_the_deal():
    class Natural(Poker):
        def deal(self):
            super().deal()
            self.rewards = self.finish("player_0")

    assert [each.returns for each in play(Natural, steps=2)] == [(1, -1)] * 2


def test_a_cap_on_moves_bootstraps_only_from_the_turn_that_is_due():
    with source_of(Nim, max_episode_steps=2).open(Launch(0)) as env:
        env.reset()
        *_, step = (env.step(np.float32([[0]])) for _ in range(2))
    assert step.ends.kinds.tolist() == [End.TRUNCATED, End.CUT]
    assert step.ends.observations[0].argmax() == 8


@pytest.mark.parametrize(
    ("names", "teams"),
    [(["p_0", "p_1", "p_2"], [0, 1, 2]), (["red_0", "blue_0", "red_1", "blue_1"], [0, 1, 0, 1])],
)
def test_each_player_is_a_team_unless_the_names_say_otherwise(names, teams):
    game = Nim()
    game.possible_agents = names
    with source_of(game).open(Launch(0)) as env:
        steps = [env.reset()] + [env.step(np.float32([[0]])) for _ in names[1:]]
    assert [step.affiliations.teams.item() for step in steps] == teams


def test_players_with_different_spaces_are_behaviours():
    class Handicap(Nim):
        def action_space(self, agent):
            return spaces.Discrete(3 if agent == "player_0" else 1, start=1)

        def observation_space(self, agent):
            return spaces.Discrete(11)

        def observe(self, agent):
            return self.sticks

        def move(self, mover, action):
            return super().move(mover, min(action, self.sticks))

    episodes = play(Handicap, steps=40, split_agents=True)
    assert [each.behaviour for each in episodes[:4]] == ["player_0", "player_1"] * 2
    assert all(a.returns[0] == -b.returns[0] != 0 for a, b in zip(episodes[::2], episodes[1::2], strict=True))


def test_a_game_that_keeps_selecting_a_finished_agent_is_told_so():
    class Stuck(NeverRemoves):
        def move(self, mover, action):
            self.terminations[self.agent_selection] = True
            return {}

    with pytest.raises(EnvError, match=r"selects the agent player_1, which has finished.*_was_dead_step"):
        play(Stuck)


def test_a_reward_that_only_last_reports_is_not_taken_for_zero():
    class Unpaid(Nim):
        def move(self, mover, action):
            self._cumulative_rewards |= super().move(mover, action)
            return {}

    with pytest.raises(EnvError, match="never in `rewards`"):
        play(Unpaid, steps=10)


@pytest.mark.filterwarnings("ignore:The old environment creation API")
@pytest.mark.parametrize(
    "name",
    [
        *("pettingzoo.classic.tictactoe_v3:env", "pettingzoo.classic.tictactoe_v3:raw_env"),
        *("pettingzoo.classic.tictactoe_v3", "pettingzoo.classic:tictactoe_v3"),
        *("classic/tictactoe_v3", "classic/tictactoe-v3", "tictactoe_v3", tictactoe.env()),
    ],
)
def test_pettingzoos_own_games_play_under_any_of_their_names(name, caplog):
    episodes = play(name, steps=30, scenes=2)
    assert len(episodes) >= 6 and {each.returns for each in episodes} <= {(1, -1), (-1, 1), (0, 0)}
    assert not caplog.records


def test_a_function_that_takes_any_keywords_is_asked_to_draw_and_the_last_move_is_seen():
    with source_of(lambda **settings: Nim(sticks=2, **settings)).open(Launch(0, record=True)) as env:
        env.reset()
        env.step(np.float32([[1]]))
        assert (env.last_frame().max(), env.render().max()) == (0, 40)


def test_waiting_players_do_not_lower_the_samples_per_insert():
    floors = [make_plan(game, []).config.replay.min_samples_per_insert for game in (Nim(), Nim(players=5))]
    assert floors == [12, 12]
