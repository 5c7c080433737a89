"""MiniGrid's mazes, as the grid that the agent sees and without the mission's text."""

import gymnasium
from minigrid.wrappers import ImgObsWrapper


def door_key() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


def lava_gap() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-LavaGapS6-v0"))
