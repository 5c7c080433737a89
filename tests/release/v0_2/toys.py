"""The environments of the stored runs beside this file. Never change what they observe or pay."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Beam(gymnasium.Env):
    """Earns 1 for each step on a beam, in a wind, and terminates on falling off."""

    observation_space = spaces.Box(-2, 2, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._seen, self._left = self.np_random.uniform(-0.2, 0.2, 2).astype(np.float32), 20
        return self._seen.copy(), {}

    def step(self, action):
        self._seen[0] += self._seen[1] + 0.4 * action[0]
        self._left -= 1
        return self._seen.copy(), 1.0, bool(abs(self._seen[0]) > 1), not self._left, {}


class Shop(gymnasium.Env):
    """Earns the price of the good that it takes. Two of the four are out of stock."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 10
        return self._restock()

    def step(self, action):
        reward, self._left = float(self._prices[action]), self._left - 1
        observation, info = self._restock()
        return observation, reward, not self._left, False, info

    def _restock(self):
        self._prices = self.np_random.random(4, np.float32)
        return self._prices, {"action_mask": (self.np_random.permutation(4) < 2).astype(np.int8)}


class Stripe(gymnasium.Env):
    """A camera sees a stripe, and the action should say where."""

    observation_space = spaces.Box(0, 255, (20, 20, 1), np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 10
        return self._look(), {}

    def step(self, action):
        reward, self._left = -abs(float(action[0]) - (self._column / 10 - 1)), self._left - 1
        return self._look(), reward, False, not self._left, {}

    def _look(self):
        image, self._column = np.zeros((20, 20, 1), np.uint8), self.np_random.integers(20)
        image[:, self._column] = 255
        return image


class Penalty(ParallelEnv):
    """A striker aims twice, and wins if the goalie's second dive is further than `reach` from the ball."""

    metadata: ClassVar = {"name": "penalty"}
    possible_agents = ("striker", "goalie")

    def __init__(self, reach):
        self._reach = reach

    def observation_space(self, agent):
        return spaces.Box(-2, 2, (2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "striker" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self._ball, self._left = list(self.possible_agents), 0.0, 2
        return self._observe(), {}

    def step(self, actions):
        self._ball, self._left = self._ball + 0.5 * float(actions["striker"][0]), self._left - 1
        won = abs(self._ball - (actions["goalie"] - 1) / 2) > self._reach
        reward = 0.0 if self._left else 2.0 * won - 1
        rewards = {"striker": reward, "goalie": -reward}
        self.agents = self.agents if self._left else []
        return self._observe(), rewards, dict.fromkeys(rewards, not self._left), {}, {}

    def _observe(self):
        return dict.fromkeys(self.possible_agents, np.float32([self._ball, self._left]))
