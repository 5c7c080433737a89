"""A world with two behaviours that have nothing in common."""

import numpy as np

from .worlds import Row, agent_id


class WorkshopWorld:
    """Three pointers and two sorters, in episodes of 10 steps. The best score of each is 10.

    A pointer sees two values among its 4, and earns 1 less the mean distance of its two actions from them.
    A sorter sees which of 5 kinds a part is, and earns 1 for choosing that bin. Zero actions score about 6
    and 2.
    """

    brains, actions = ("Pointer", "Sorter"), {"Pointer": (2, []), "Sorter": (0, [5])}
    CAST, EPISODE_STEPS = ("Pointer",) * 3 + ("Sorter",) * 2, 10

    def __init__(self, seed, second_enters):
        self._random, self._enters = np.random.default_rng(seed), {"Pointer": 0, "Sorter": second_enters}

    def reset(self):
        self._tick, self._seen = 0, {}
        return self.step({})

    def step(self, actions):
        ends, rows = [], []
        for index, brain in enumerate(self.CAST):
            if (age := self._tick - self._enters[brain]) < 0:
                continue
            id_, reward = agent_id(index), 0.0
            if age:
                seen, action = self._seen[id_], np.array(actions[id_])
                reward = float(
                    1 - abs(action - seen[:2]).mean() if brain == "Pointer" else seen[int(action[0])]
                )
            self._seen[id_] = seen = self._draw(brain)
            if age and age % self.EPISODE_STEPS == 0:
                ends.append(Row(brain, 0, id_, seen, reward, done=True, timed_out=True))
                reward = 0.0
            rows.append(Row(brain, 0, id_, seen, reward))
        self._tick += 1
        return ends + rows

    def _draw(self, brain):
        if brain == "Pointer":
            return self._random.uniform(-0.8, 0.8, 4).astype(np.float32)
        return np.eye(5, dtype=np.float32)[self._random.integers(5)]
