"""A world with only group rewards, in which one agent must leave for its group to win."""

import numpy as np

from .worlds import Row, agent_id


class GateWorld:
    """Each area has a keeper and a runner, who move by up to 1 along their own lines.

    The keeper opens the gate by walking into a lever at 1.5, which ends its episode. Only then can the runner
    pass 0, and its reaching 3 earns the group 1. Otherwise the group earns 0.2 after 24 steps, so a keeper
    that counts only what it lives to see stays away from the lever.
    """

    brains, observation_size, action_size, stacks = ("Gate",), 4, 1, 1
    AREAS, EPISODE_STEPS, LEVER, GOAL, CONSOLATION = 4, 24, 1.5, 3.0, 0.2

    def reset(self):
        self._places, self._ages = np.zeros((self.AREAS, 2)), np.zeros(self.AREAS, int)
        return [row for area in range(self.AREAS) for row in self._rows(area, (0, 1))]

    def step(self, actions):
        rows = [row for area in range(self.AREAS) for row in self._step(area, actions)]
        return sorted(rows, key=lambda row: not row.done)

    def _step(self, area, actions):
        places, was_open = self._places[area], self._is_open(area)
        playing = (1,) if was_open else (0, 1)
        for role in playing:
            places[role] = max(-1, places[role] + actions[agent_id(2 * area + role)][0])
        places[1] = places[1] if was_open else min(places[1], 0)
        self._ages[area] += 1
        if (won := places[1] >= self.GOAL) or self._ages[area] == self.EPISODE_STEPS:
            ends = self._rows(area, playing, reward=1.0 if won else self.CONSOLATION, done=True)
            places[:] = self._ages[area] = 0
            return ends + self._rows(area, (0, 1))
        if self._is_open(area) and not was_open:
            return self._rows(area, (0,), done=True) + self._rows(area, (1,))
        return self._rows(area, playing)

    def _is_open(self, area):
        return self._places[area, 0] >= self.LEVER

    def _rows(self, area, roles, **result):
        shared = (self._is_open(area), self._ages[area] / self.EPISODE_STEPS)
        return [
            Row(
                self.brains[0],
                0,
                agent_id(2 * area + role),
                np.float32([role, self._places[area, role], *shared]),
                group=1 + area,
                **result,
            )
            for role in roles
        ]
