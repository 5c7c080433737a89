"""Plays a set number of episodes, for evaluation."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from actors.envs.interface import Environment
from actors.rollout import Episode, Rollout
from protos.errors import InputError

Camera = Callable[[NDArray[np.uint8]], None]


def frame_of(env: Environment) -> NDArray[np.uint8]:
    frame = env.render()
    if frame is None:
        raise InputError(
            f"{env.spec.name} ({env.spec.kind}) draws no frames, so it cannot be recorded. A Unity player "
            "can be watched instead. A function of your own must take a `render_mode` and pass it on."
        )
    return frame


def play(rollout: Rollout, episodes: int, camera: Camera | None = None) -> Iterator[list[Episode]]:
    """Yields, after each step, the episodes that it ended and that count. The camera films scene 0's first.

    The first episodes to begin count, not the first to end, which would favour short ones.
    """
    remaining = episodes
    while remaining:
        if camera is not None:
            camera(frame_of(rollout.env))
        finished = [episode for episode in rollout.advance(rollout.choose()) if episode.order < episodes]
        if any(episode.scene == 0 for episode in finished):
            camera = None
        remaining -= len(finished)
        yield finished
