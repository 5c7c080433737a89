"""Small games of turns in PettingZoo's AEC API, given to Volley as `turn_games.py:NAME`."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class TurnGame(AECEnv):
    """Keeps PettingZoo's books. A game has `deal`, and `move`, which returns the rewards."""

    possible_agents = ("player_0", "player_1")

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}
        self.deal()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover] = 0
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        paid = self.move(mover, action)
        self.rewards = dict.fromkeys(self.agents, 0) | paid
        self._accumulate_rewards()

    def finish(self, winner, prize=1):
        """Each of the others pays the prize."""
        self.terminations = dict.fromkeys(self.agents, True)
        self.infos = {agent: {"won": agent == winner} for agent in self.agents}
        return dict.fromkeys(self.agents, -prize) | {winner: prize * (len(self.agents) - 1)}


class Nim(TurnGame):
    """Each takes one to three sticks, and the last stick wins. The way to win is to leave fours."""

    metadata: ClassVar = {"name": "nim", "render_fps": 2}

    def __init__(self, sticks=10, players=2, render_mode=None):
        self.most, self.render_mode = sticks, render_mode
        self.possible_agents = [f"player_{index}" for index in range(players)]

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(self.most + 1), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def deal(self):
        self.sticks = self.most

    def observe(self, agent):
        allowed = (np.arange(3) < self.sticks) & (agent == self.agent_selection)
        return {"observation": self.sticks, "action_mask": allowed.astype(np.int8)}

    def move(self, mover, action):
        assert 1 <= action <= self.sticks, "a forbidden choice"
        self.sticks -= action
        return {} if self.sticks else self.finish(mover)

    def render(self):
        return np.full((16, 16, 3), 20 * self.sticks, np.uint8)


class Poker(TurnGame):
    """Kuhn's poker: each stakes 1, sees one of three cards, and may bet 1 more. The higher card wins.

    A player may fold at any time, so the second may win without a turn. The mask is in `infos`.
    """

    metadata: ClassVar = {"name": "poker"}
    FOLD, CALL, BET = range(3)
    HISTORIES = ((), (CALL,), (BET,), (CALL, BET))
    """The moves after which someone has a turn."""

    def observation_space(self, agent):
        return spaces.MultiDiscrete([3, len(self.HISTORIES)])

    def action_space(self, agent):
        return spaces.Discrete(3)

    def deal(self):
        self.cards, self.history = dict(zip(self.agents, self.random.permutation(3), strict=False)), ()

    def observe(self, agent):
        return np.array([self.cards[agent], self.HISTORIES.index(self.history)])

    def move(self, mover, action):
        other, faces_bet = self.agent_selection, self.BET in self.history
        assert not (faces_bet and action == self.BET), "a forbidden choice"
        if action == self.FOLD:
            return self.finish(other)
        if action == self.CALL and self.history:
            return self.finish(max(self.agents, key=self.cards.get), prize=1 + faces_bet)
        self.history += (action,)
        self.infos[other] = {"action_mask": np.int8([1, 1, action != self.BET])}
        return {}
