"""An environment whose two agents are a behaviour each, given to Volley as `two_behaviours.py:NAME`."""

import time
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class DriverAndPicker(ParallelEnv):
    """The driver should repeat the first number that it sees, and the picker should name the largest."""

    metadata: ClassVar = {"name": "driver_and_picker"}
    possible_agents = ("driver", "picker")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (4,))

    def action_space(self, agent):
        return spaces.Box(-2, 2, (1,)) if agent == "driver" else spaces.Discrete(4, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self._left, self._random = list(self.possible_agents), 10, np.random.default_rng(seed)
        return self._observe(), {}

    def step(self, actions):
        time.sleep(0.001)
        rewards = {
            "driver": -abs(actions["driver"][0] - self._seen[0]),
            "picker": float(actions["picker"] == self._seen.argmax() + 1),
        }
        self._left -= 1
        self.agents = self.agents if self._left else []
        return self._observe(), rewards, dict.fromkeys(rewards, not self._left), {}, {}

    def _observe(self):
        self._seen = self._random.uniform(-1, 1, 4).astype(np.float32)
        return dict.fromkeys(self.possible_agents, self._seen)
