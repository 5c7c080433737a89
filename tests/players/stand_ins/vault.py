"""A world whose only reward takes two steps that chance seldom joins: find the key, and then the door."""

from dataclasses import replace

import numpy as np

from .worlds import Row, agent_id


class VaultWorld:
    """An agent, a key and a door lie at random in a square from -1 to 1, at least `APART` from each other.

    The agent sees its offsets from both and whether it has the key, and moves by up to `SPEED` along each
    axis. Reaching the door with the key earns 1 and ends the episode, and nothing else earns anything.
    """

    brains, observation_size, action_size, stacks = ("Vault",), 5, 2, 1
    AGENTS, EPISODE_STEPS = 8, 40
    SPEED, REACH, APART = 0.15, 0.2, 0.7

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self._offsets = np.zeros((self.AGENTS, 2, 2))
        """[agents, key and door, axes]"""
        self._has_key, self._ages = np.zeros(self.AGENTS, bool), np.zeros(self.AGENTS, int)

    def reset(self):
        for agent in range(self.AGENTS):
            self._begin(agent)
        return [self._row(agent) for agent in range(self.AGENTS)]

    def step(self, actions):
        moves = np.array([actions[agent_id(agent)] for agent in range(self.AGENTS)]).clip(-1, 1)
        self._offsets -= self.SPEED * moves[:, None]
        self._ages += 1
        at_key, at_door = (np.linalg.norm(self._offsets, axis=2) < self.REACH).T
        self._has_key |= at_key
        opened, ends = self._has_key & at_door, []
        for agent in np.flatnonzero(opened | (self._ages == self.EPISODE_STEPS)).tolist():
            won = bool(opened[agent])
            ends.append(replace(self._row(agent), reward=float(won), done=True, timed_out=not won))
            self._begin(agent)
        return ends + [self._row(agent) for agent in range(self.AGENTS)]

    def _begin(self, agent):
        places = np.zeros((3, 2))
        while np.linalg.norm(places - np.roll(places, 1, axis=0), axis=1).min() < self.APART:
            places = self._random.uniform(-1, 1, (3, 2))
        self._offsets[agent], self._has_key[agent], self._ages[agent] = places[1:] - places[0], False, 0

    def _row(self, agent):
        observation = np.append(self._offsets[agent], self._has_key[agent]).astype(np.float32)
        return Row(self.brains[0], 0, agent_id(agent), observation)


def demonstrator(seed, mistakes=0.0):
    """Goes straight to the key and then to the door, but takes that share of its steps at random."""
    random = np.random.default_rng(seed)

    def act(observation):
        if random.random() < mistakes:
            return random.uniform(-1, 1, 2)
        offset = observation[2:4] if observation[4] else observation[:2]
        return offset / max(np.abs(offset).max(), VaultWorld.SPEED)

    return act
