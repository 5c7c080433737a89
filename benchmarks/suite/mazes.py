"""MiniGrid's mazes, as the grid that the agent sees and without the mission's text, and one with noise."""

from typing import Any

import gymnasium
import numpy as np
from minigrid.wrappers import ImgObsWrapper


def door_key() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


def lava_gap() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-LavaGapS6-v0"))


def large_door_key() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-8x8-v0"))


def six_rooms_in_a_row() -> gymnasium.Env:
    """Despite its name, this first version has six rooms."""
    return ImgObsWrapper(gymnasium.make("MiniGrid-MultiRoom-N4-S5-v0"))


class NoisyMaze(gymnasium.Env):
    """The only reward is 1, at G. Beside the start S is a room of Ts, in which a screen shows noise.

    The agent sees its row, its column and the screen, which is dark from elsewhere.
    """

    PLAN = (
        "#############",
        "#TTT#...#...#",
        "#TTT#.#.#.#.#",
        "#.S...#...#.#",
        "#.#.#######.#",
        "#.#...#.....#",
        "#.###.#.###.#",
        "#...#.#.#G#.#",
        "#####.#.#.###",
        "#.....#.....#",
        "#############",
    )
    MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
    SCREEN_VALUES, STEPS = 16, 100

    observation_space = gymnasium.spaces.Box(0, 1, (len(PLAN) + len(PLAN[0]) + SCREEN_VALUES,))
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row, self._column = divmod("".join(self.PLAN).index("S"), len(self.PLAN[0]))
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        down, right = self.MOVES[action]
        if self.PLAN[self._row + down][self._column + right] != "#":
            self._row, self._column = self._row + down, self._column + right
        self._steps += 1
        won = self.PLAN[self._row][self._column] == "G"
        return self._observe(), float(won), won, self._steps == self.STEPS, {}

    def _observe(self) -> np.ndarray:
        row, column = np.eye(len(self.PLAN))[self._row], np.eye(len(self.PLAN[0]))[self._column]
        screen = self.np_random.random(self.SCREEN_VALUES) * (self.PLAN[self._row][self._column] == "T")
        return np.concatenate([row, column, screen], dtype=np.float32)
