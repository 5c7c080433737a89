"""Worlds in which two teams play each other. The winner's last reward is 1, and the loser's -1."""

import numpy as np

from .worlds import Row, agent_id

LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])
SAFE_REPLIES = [[4], [0, 2, 4, 7], [4], [0, 4, 5, 6], [0, 2, 6, 8], [2, 3, 4, 8], [4], [1, 4, 6, 8], [4]]
"""To each first mark. After any other, even perfect play loses."""
OPENINGS = [(first, second) for first in range(9) for second in range(9) if first != second]
FAIR_OPENINGS = [(first, second) for first, second in OPENINGS if second in SAFE_REPLIES[first]]


class NoughtsWorld:
    """Noughts and crosses, in turns. Each side's first mark is placed at random, and either may begin.

    An agent sees its own marks and the other's, and taken squares are masked. With `scripted`, team 1 is no
    agent but a script, which wins if it can, else blocks if it must, and else plays at random. Those games
    have only fair openings.
    """

    brains, actions, AREAS = ("Noughts",), {"Noughts": (0, [9])}, 8

    def __init__(self, seed, scripted):
        self._random, self._teams = np.random.default_rng(seed), (0,) if scripted else (0, 1)
        self._openings = FAIR_OPENINGS if scripted else OPENINGS

    def reset(self):
        self._marks, self._turn = np.zeros((self.AREAS, 2, 9), bool), np.zeros(self.AREAS, int)
        return [self._begin(area) for area in range(self.AREAS)]

    def step(self, actions):
        rows = [row for area in range(self.AREAS) for row in self._step(area, actions)]
        return sorted(rows, key=lambda row: not row.done)

    def _step(self, area, actions):
        rewards = self._mark(area, int(actions[agent_id(2 * area + self._turn[area])][0]))
        if rewards is None and self._turn[area] not in self._teams:
            rewards = self._mark(area, self._script(area))
        if rewards is None:
            return [self._row(area, self._turn[area])]
        return [
            *(self._row(area, team, reward=rewards[team], done=True) for team in self._teams),
            self._begin(area),
        ]

    def _begin(self, area):
        self._marks[area], self._turn[area] = False, self._random.integers(2)
        for square in self._random.choice(self._openings):
            self._mark(area, square)
        if self._turn[area] not in self._teams:
            self._mark(area, self._script(area))
        return self._row(area, self._turn[area])

    def _mark(self, area, square):
        """Returns each team's reward, if that ends the game."""
        marks, team = self._marks[area], self._turn[area]
        assert not marks[:, square].any(), "the square is taken"
        marks[team, square], self._turn[area] = True, 1 - team
        if marks[team][LINES].all(axis=1).any():
            return (1.0, -1.0) if team == 0 else (-1.0, 1.0)
        return (0.0, 0.0) if marks.sum() == 9 else None

    def _script(self, area):
        marks, team = self._marks[area], self._turn[area]
        free = ~marks.any(axis=0)
        for side in (team, 1 - team):
            for line in LINES[(marks[side][LINES].sum(axis=1) == 2) & free[LINES].any(axis=1)]:
                return line[free[line]][0]
        return self._random.choice(np.flatnonzero(free))

    def _row(self, area, team, **result):
        marks = self._marks[area]
        seen = marks[[team, 1 - team]].ravel().astype(np.float32)
        allowed = None if result else ~marks.any(axis=0)
        return Row(self.brains[0], int(team), agent_id(2 * area + team), seen, allowed=allowed, **result)


class ShootoutWorld:
    """A striker steers the ball sideways for 6 steps, and a slower goalie steps left or right, or stands.

    The striker wins if the ball ends within 1 of the middle, and more than 0.3 from the goalie.
    """

    brains, actions = ("Goalie", "Striker"), {"Goalie": (0, [3]), "Striker": (1, [])}
    AREAS, STEPS, BALL_SPEED, GOALIE_SPEED, REACH = 8, 6, 0.3, 0.2, 0.3

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def reset(self):
        self._ball, self._goalie = self._random.uniform(-0.6, 0.6, (2, self.AREAS))
        self._age = 0
        return self._rows(np.zeros(self.AREAS))

    def step(self, actions):
        chosen = np.array([actions[agent_id(index)][0] for index in range(2 * self.AREAS)])
        self._ball += self.BALL_SPEED * chosen[::2].clip(-1, 1)
        self._goalie += self.GOALIE_SPEED * (chosen[1::2] - 1)
        self._age += 1
        if self._age < self.STEPS:
            return self._rows(np.zeros(self.AREAS))
        scored = (abs(self._ball) < 1) & (abs(self._ball - self._goalie) > self.REACH)
        return self._rows(np.where(scored, 1.0, -1.0), done=True) + self.reset()

    def _rows(self, rewards, done=False):
        rows = []
        for area, (ball, goalie, reward) in enumerate(zip(self._ball, self._goalie, rewards, strict=True)):
            seen = np.float32([ball, goalie, ball - goalie, self._age / self.STEPS, abs(ball)])
            rows.append(Row("Striker", 0, agent_id(2 * area), seen, reward, done))
            rows.append(Row("Goalie", 1, agent_id(2 * area + 1), seen[:4], -reward, done))
        return rows
