"""Keeps the score of one behaviour's episodes."""

import time
from dataclasses import dataclass, field

import numpy as np

from actors.controller import Controller
from actors.envs.curricula import Lessons
from actors.envs.interface import End, Ends, Step
from protos.arrays import Floats, Ints


@dataclass(frozen=True, slots=True)
class Episode:
    """One scene's finished episode."""

    returns: tuple[float, ...]
    """Of the agents that took part."""
    length: int
    duration_seconds: float
    finished_at: float
    """By `time.monotonic`, in the process that played it."""
    noise_scale: float
    policy_version: int
    scene: int
    order: int
    """How many episodes of its behaviour began before it."""
    lessons: Lessons = field(default_factory=dict)
    """Those that it began in."""
    behaviour: str = ""
    result: int = 0
    """As a game: 1 if it terminated with a positive reward, -1 with a negative one, and otherwise 0."""
    pairing: int | None = None
    """In self-play, the number of the pairing that it was played in."""


class EpisodeScorer:
    """Adds up rewards, and tells the controller's explorer when an agent begins an episode."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._size = controller, controller.spec.scene_size
        self._returns = np.zeros(0)
        self._lengths = np.zeros(0, np.int64)
        self._playing = np.zeros(0, bool)
        self._starts: dict[int, tuple[int, float]] = {}
        self._lessons: dict[int, Lessons] = {}
        """Those of each scene's episode. It begins as the one before ends, which may be before it acts."""
        self._begun = 0

    def see(self, step: Step, lessons: Lessons) -> list[Episode]:
        """Returns the episodes that the step ended. `lessons` are those that new episodes begin in."""
        finished = [] if step.ends is None else self._finish(step.ends, lessons)
        if len(step.agents):
            self._count(step, lessons)
        return finished

    def _count(self, step: Step, lessons: Lessons) -> None:
        agents = step.agents
        if agents[-1] >= len(self._playing):
            missing = (0, (agents[-1] // self._size + 1) * self._size - len(self._playing))
            self._returns, self._lengths = np.pad(self._returns, missing), np.pad(self._lengths, missing)
            self._playing = np.pad(self._playing, missing)
        self._returns[agents] += _finite(step.rewards)
        self._lengths[agents] += 1
        playing = self._playing[agents]
        if not playing.all():
            self._begin(agents[~playing], lessons)

    def _begin(self, agents: Ints, lessons: Lessons) -> None:
        self._playing[agents] = True
        self._controller.explorer.begin(agents)
        for scene in (agents // self._size).tolist():
            if scene not in self._starts:
                self._starts[scene] = (self._begun, time.monotonic())
                self._lessons.setdefault(scene, lessons)
                self._begun += 1

    def _finish(self, ends: Ends, lessons: Lessons) -> list[Episode]:
        last_rewards = _finite(ends.rewards)
        self._returns[ends.agents] += last_rewards
        for row, later in enumerate(ends.later_rewards):
            if later:
                rewards = _finite(np.array(later))
                self._returns[ends.agents[row]] += rewards.sum()
                last_rewards[row] = rewards[-1]
        self._playing[ends.agents] = False
        now, finished, controller = time.monotonic(), [], self._controller
        last_rows = {scene: row for row, scene in enumerate((ends.agents // self._size).tolist())}
        for scene, row in last_rows.items():
            agents = slice(scene * self._size, (scene + 1) * self._size)
            if scene not in self._starts or self._playing[agents].any():
                continue
            (order, began), lengths = self._starts.pop(scene), self._lengths[agents]
            finished.append(
                Episode(
                    returns=tuple(self._returns[agents][lengths > 0].tolist()),
                    length=int(lengths.max()),
                    duration_seconds=now - began,
                    finished_at=now,
                    noise_scale=controller.noise_scale(agents),
                    policy_version=controller.version,
                    scene=scene,
                    order=order,
                    lessons=self._lessons[scene],
                    behaviour=controller.spec.name,
                    result=int(np.sign(last_rewards[row])) if ends.kinds[row] == End.TERMINATED else 0,
                    pairing=ends.pairings[row] if ends.pairings else None,
                )
            )
            self._lessons[scene] = lessons
            self._returns[agents] = self._lengths[agents] = 0
        return finished


def _finite(rewards: Floats) -> Floats:
    return np.where(np.isfinite(rewards), rewards, np.float32(0))
