"""Plays a set number of episodes, for evaluation."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from actors.rollout import Episode, Rollout
from protos.errors import InputError

Camera = Callable[[NDArray[np.uint8]], None]


def play(rollout: Rollout, episodes: int, camera: Camera | None = None) -> Iterator[list[Episode]]:
    """Yields, after each step, the episodes that it ended and that count. The camera films scene 0's first.

    The first episodes to begin count, not the first to end, which would favour short ones.
    """
    remaining = episodes
    while remaining:
        if camera is not None:
            frame = rollout.env.render()
            if frame is None:
                raise InputError(
                    f"{rollout.env.spec.name} ({rollout.env.spec.kind}) draws no frames, so it cannot be "
                    "recorded. Watch it in its own window instead."
                )
            camera(frame)
        finished = [episode for episode in rollout.advance(rollout.choose()) if episode.order < episodes]
        if any(episode.scene == 0 for episode in finished):
            camera = None
        remaining -= len(finished)
        yield finished
