"""Plays a set number of episodes, for evaluation."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from actors.envs.interface import Environment
from actors.episodes import Episode
from actors.rollout import Rollout
from volley_core.errors import InputError
from volley_core.statistics import Statistic, means_of

if TYPE_CHECKING:
    from actors.recordings.recorder import Recorder

Camera = Callable[[NDArray[np.uint8]], None]
Result = TypeVar("Result")


def finish(steps: Generator[None, None, Result]) -> Result:
    """Takes all steps at once, and gives what the generator returns."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result


def frame_of(env: Environment) -> NDArray[np.uint8]:
    frame = env.render()
    if frame is None:
        raise InputError(
            f"{env.spec.name} ({env.spec.kind}) draws no frames, so it cannot be recorded. A Unity player "
            "can be watched instead. A function of your own must take a `render_mode` and pass it on."
        )
    return frame


def metrics_of(episodes: Iterable[Episode], env: Environment) -> dict[str, Statistic]:
    """Those of the episodes, and the statistics that the environment has reported since they were taken."""
    return means_of(episode.metrics for episode in episodes) | env.take_statistics()


def play(
    rollout: Rollout,
    behaviour: str,
    episodes: int,
    camera: Camera | None = None,
    recorder: "Recorder | None" = None,
) -> Iterator[list[Episode]]:
    """Yields, after each step, the behaviour's episodes that it ended and that count.

    The first to begin count, not the first to end, which would favour short ones. The camera films the first.
    """
    remaining = episodes
    while remaining:
        if camera is not None:
            camera(frame_of(rollout.env))
        before, actions = rollout.steps, rollout.choose()
        ended = [each for each in rollout.advance(actions) if each.behaviour == behaviour]
        finished = [each for each in ended if each.order < episodes]
        if recorder is not None and behaviour in actions:
            recorder.see_actions(before[behaviour], actions[behaviour])
            recorder.see_ends(rollout.steps[behaviour].ends, ended, finished)
        if camera is not None and any(episode.order == 0 for episode in finished):
            if (frame := rollout.env.last_frame()) is not None:
                camera(frame)
            camera = None
        remaining -= len(finished)
        yield finished
