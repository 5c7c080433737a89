"""A world whose only reward is too far away to find by chance, unless a curriculum brings it nearer."""

from dataclasses import replace

import numpy as np

from .worlds import Row, agent_id

FULL_DISTANCE = 12.0


class DockingWorld:
    """Each agent starts at the parameter `distance` from its dock, in any direction of four dimensions.

    It sees its offset from the dock, and moves by up to 1 along each axis. Coming within 1 of the dock earns
    1 and ends the episode, and nothing else earns anything. Going straight always arrives in time.
    """

    brains, observation_size, action_size, stacks = ("Docking",), 4, 4, 1
    AGENTS, EPISODE_STEPS = 8, 24

    def __init__(self, seed, parameters):
        self._random, self._parameters = np.random.default_rng(seed), parameters
        self._offsets = np.zeros((self.AGENTS, self.action_size))
        self._ages = np.zeros(self.AGENTS, int)

    def reset(self):
        for agent in range(self.AGENTS):
            self._begin(agent)
        return [self._row(agent) for agent in range(self.AGENTS)]

    def step(self, actions):
        self._offsets += np.array([actions[agent_id(agent)] for agent in range(self.AGENTS)]).clip(-1, 1)
        self._ages += 1
        docked, ends = np.linalg.norm(self._offsets, axis=1) < 1, []
        for agent in np.flatnonzero(docked | (self._ages == self.EPISODE_STEPS)).tolist():
            won = bool(docked[agent])
            ends.append(replace(self._row(agent), reward=float(won), done=True, timed_out=not won))
            self._begin(agent)
        return ends + [self._row(agent) for agent in range(self.AGENTS)]

    def _begin(self, agent):
        direction = self._random.standard_normal(self.action_size)
        distance = self._parameters.get("distance", FULL_DISTANCE)
        self._offsets[agent], self._ages[agent] = distance * direction / np.linalg.norm(direction), 0

    def _row(self, agent):
        return Row(self.brains[0], 0, agent_id(agent), self._offsets[agent].astype(np.float32))
