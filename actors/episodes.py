"""Keeps the score of one behaviour's episodes."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from actors.controller import Controller
from actors.envs.curricula import Lessons
from actors.envs.interface import Ends, GameResult, Step
from volley_core.arrays import Floats, Ints
from volley_core.statistics import means_of, values_of, without_rounding_error

LONG_EPISODE_STEPS = 2500
LONG_EPISODE_FACTOR = 10
"""An episode seems endless after so many steps, if that is also this many times the longest that ended."""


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
    game: GameResult | None = None
    """How it ended, if it was played against opponents."""
    agents: tuple[int, ...] = ()
    """The place in the scene of each agent that has a return."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The numbers that the environment gave about it, each as a mean over the agents that had one."""
    agent_metrics: tuple[Mapping[str, float], ...] = ()
    """Each agent's own, where several had any."""
    overrated: bool = False
    """A reward that is not finite counts as 0. Here one was minus infinity, or most of an agent's were."""
    own_returns: tuple[float, ...] = ()
    """The returns without group rewards, where the environment tells those apart."""
    ended_in: Lessons = field(default_factory=dict)
    """The lessons at its end."""


class EpisodeScorer:
    """Adds up rewards, and tells the controller when an agent begins an episode."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._size = controller, controller.spec.scene_size
        self._returns = np.zeros(0)
        self._sizes = np.zeros(0)
        """The sum of the sizes of each agent's rewards."""
        self._lengths = np.zeros(0, np.int64)
        self._playing = np.zeros(0, bool)
        self._lost_rewards: dict[int, float] = defaultdict(float)
        """How many of each agent's were not finite."""
        self._metrics: dict[int, list[Mapping[str, float]]] = defaultdict(list)
        """Those of each scene's agents that have finished."""
        self._own_returns: dict[int, list[float]] = defaultdict(list)
        """Likewise."""
        self._starts: dict[int, tuple[int, float]] = {}
        self._lessons: dict[int, Lessons] = {}
        """Those of each scene's episode. It begins as the one before ends, which may be before it acts."""
        self._begun = self._longest_ended = 0

    @property
    def seems_endless(self) -> bool:
        longest = self._lengths.max(initial=0)
        return bool(longest >= max(LONG_EPISODE_STEPS, LONG_EPISODE_FACTOR * self._longest_ended))

    @property
    def return_so_far(self) -> float:
        """Of the agent that has played for longest."""
        return float(self._returns[self._lengths.argmax()])

    def see(self, step: Step, lessons: Lessons) -> list[Episode]:
        """Returns the episodes that the step ended. `lessons` are those that new episodes begin in."""
        finished = [] if step.ends is None else self._finish(step.ends, lessons)
        if len(step.agents):
            self._count(step.agents, step.rewards, lessons)
        return finished

    def _count(self, agents: Ints, rewards: Floats, lessons: Lessons) -> None:
        if agents[-1] >= len(self._playing):
            missing = (0, (agents[-1] // self._size + 1) * self._size - len(self._playing))
            self._returns, self._lengths = np.pad(self._returns, missing), np.pad(self._lengths, missing)
            self._playing, self._sizes = np.pad(self._playing, missing), np.pad(self._sizes, missing)
        self._earn(agents, self._finite(rewards, agents))
        self._lengths[agents] += 1
        playing = self._playing[agents]
        if not playing.all():
            self._begin(agents[~playing], lessons)

    def _earn(self, agents: Ints, rewards: Floats) -> None:
        self._returns[agents] += rewards
        self._sizes[agents] += np.abs(rewards)

    def _begin(self, agents: Ints, lessons: Lessons) -> None:
        self._playing[agents] = True
        self._controller.begin(agents)
        for scene in (agents // self._size).tolist():
            if scene not in self._starts:
                self._starts[scene] = (self._begun, time.monotonic())
                self._lessons.setdefault(scene, lessons)
                self._begun += 1

    def _finish(self, ends: Ends, lessons: Lessons) -> list[Episode]:
        if ends.idle:
            self._count(np.array(ends.idle), np.zeros(len(ends.idle), np.float32), lessons)
        self._earn(ends.agents, self._finite(ends.rewards, ends.agents))
        for row, later in enumerate(ends.later_rewards):
            if later:
                rewards = self._finite(np.array(later), ends.agents[row].repeat(len(later)))
                self._returns[ends.agents[row]] += rewards.sum()
                self._sizes[ends.agents[row]] += np.abs(rewards).sum()
        for agent, metrics in zip(ends.agents.tolist(), ends.metrics, strict=False):
            if metrics:
                self._metrics[agent // self._size].append(metrics)
        for agent, own_return in zip(ends.agents.tolist(), ends.own_returns, strict=False):
            self._own_returns[agent // self._size].append(own_return)
        self._playing[ends.agents] = False
        now, finished, controller = time.monotonic(), [], self._controller
        last_rows = {scene: row for row, scene in enumerate((ends.agents // self._size).tolist())}
        for scene, row in last_rows.items():
            agents = slice(scene * self._size, (scene + 1) * self._size)
            if scene not in self._starts or self._playing[agents].any():
                continue
            (order, began), lengths = self._starts.pop(scene), self._lengths[agents]
            (places,), own_metrics = lengths.nonzero(), self._metrics.pop(scene, [{}])
            returns, sizes = self._returns[agents][places].tolist(), self._sizes[agents][places].tolist()
            finished.append(
                Episode(
                    returns=tuple(map(without_rounding_error, returns, sizes)),
                    length=int(lengths.max()),
                    duration_seconds=now - began,
                    finished_at=now,
                    noise_scale=controller.noise_scale(agents),
                    policy_version=controller.version,
                    scene=scene,
                    order=order,
                    lessons=self._lessons[scene],
                    behaviour=controller.spec.name,
                    game=ends.games[row] if ends.games else None,
                    agents=tuple(places.tolist()),
                    metrics=values_of(means_of(own_metrics)) if len(own_metrics) > 1 else own_metrics[0],
                    agent_metrics=tuple(own_metrics) if len(own_metrics) > 1 else (),
                    overrated=self._is_overrated(agents) if self._lost_rewards else False,
                    own_returns=tuple(self._own_returns.pop(scene, ())),
                    ended_in=lessons,
                )
            )
            self._longest_ended = max(self._longest_ended, finished[-1].length)
            self._lessons[scene] = lessons
            self._returns[agents] = self._sizes[agents] = self._lengths[agents] = 0
        return finished

    def _finite(self, rewards: Floats, agents: Ints) -> Floats:
        """The rewards, with 0 for any that is not finite."""
        finite = np.isfinite(rewards)
        if np.count_nonzero(finite) == len(rewards):
            return rewards
        for agent, reward in zip(agents[~finite].tolist(), rewards[~finite].tolist(), strict=True):
            self._lost_rewards[agent] += np.inf if reward == -np.inf else 1
        return np.where(finite, rewards, np.float32(0))

    def _is_overrated(self, agents: slice) -> bool:
        """Judges a scene's finished episode, and forgets its lost rewards."""
        lost = [self._lost_rewards.pop(agent, 0) for agent in range(agents.start, agents.stop)]
        return bool((2 * np.array(lost) > self._lengths[agents]).any())
