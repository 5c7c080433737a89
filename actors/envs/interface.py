"""The one interface behind which every environment stands.

A step is a batch of rows keyed by agent, so agents may act at different ticks, and come and go.
Agents are numbered from 0, and agent `a` belongs to scene `a // spec.scene_size`. An adapter reuses the
number of an agent that has left, so numbers stay small. Episodes restart by themselves.

Where an environment has several behaviours, each has its own spec, steps and numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import numpy as np

from actors.envs.curricula import Lessons
from actors.envs.samplers import Parameter
from volley_core.arrays import Bools, Bytes, Floats, Ints
from volley_core.space_tree import Space
from volley_core.spec import EnvSpec
from volley_core.statistics import Statistic


class End(IntEnum):
    """How an episode ended."""

    TERMINATED = 1
    """Nothing follows, so the last state's value is 0."""
    TRUNCATED = 2
    """It was stopped early, and its final observation is known."""
    CUT = 3
    """It was stopped early, and its final observation was never sent."""


@dataclass(frozen=True, slots=True)
class GameResult:
    """How a game against opponents ended for one team."""

    pairing: int
    """The number of the one that it was played in."""
    team: int
    result: int | None
    """1 for a win, 0 for a draw and -1 for a loss. None if it reached a time limit."""


@dataclass(frozen=True, slots=True)
class Ends:
    """The agents whose episodes have just ended, in rising order."""

    agents: Ints
    observations: Floats
    """[rows, obs]. Where the final one is unknown, the agent's last: never one of the next episode."""
    rewards: Floats
    kinds: Ints
    """An `End` for each row."""
    frames: Bytes | None = None
    masks: Bools | None = None
    """Both are as in `Step`."""
    later_rewards: Sequence[Sequence[float]] = ()
    """For each row, what the agent's group earned in each step after the agent had left it. Such an end comes
    only when the group's does. It is empty if no agent has any."""
    own_returns: Sequence[float] = ()
    """For each row, the episode's sum of rewards without its group's. Only Unity's adapter gives these."""
    games: Sequence[GameResult] = ()
    """Against opponents, how each row's game ended."""
    metrics: Sequence[Mapping[str, float]] = ()
    """For each row, the numbers that the environment gave about its episode. It may be empty."""
    idle: Sequence[int] = ()
    """Those of `agents` that took part without ever acting. They have a score, but no transition."""
    teams: Sequence[int] = ()
    """Each row's team, where any agent is `idle`. No step has said whom those play for."""


@dataclass(frozen=True, slots=True)
class Affiliations:
    """Whom each agent of a step plays for. Each array has a value for each row."""

    teams: Ints
    groups: Ints
    """Agents of one group share its rewards. 0 stands for no group."""


@dataclass(frozen=True, slots=True)
class Step:
    """The agents that now want an action, in rising order: maybe none. `ends` comes first in time.

    An agent in both has started a new episode. Callers keep these arrays, so adapters never write to them
    again.
    """

    agents: Ints
    observations: Floats
    """[rows, obs]: the float32 sensors, flattened and joined."""
    rewards: Floats
    """What each agent earned since its previous row: 0 on an episode's first."""
    ends: Ends | None = None
    frames: Bytes | None = None
    """[rows, frame]: the uint8 sensors, flattened and joined, where the spec has any."""
    masks: Bools | None = None
    """[rows, choices of all branches], true where a choice is allowed. None allows every choice."""
    affiliations: Affiliations | None = None
    """None where all agents have team 0 and no group."""


@dataclass(frozen=True, slots=True)
class AgentView:
    """An agent that wants an action, in its environment's own terms. Bots act on these."""

    observation: Any
    actions: Space
    agent: Any
    """Its name in PettingZoo, and elsewhere its number."""
    env: Any = None
    """The user's own object that it plays in."""
    columns: slice | list[int] = field(default_factory=lambda: slice(None))
    """Where its action lies in a row, which may be padded."""


@dataclass(frozen=True)
class Launch:
    """What differs between two copies of one environment."""

    seed: int
    """In [0, 2**31)."""
    watch: bool = False
    """Play at real speed, in the environment's own window."""
    record: bool = False
    """`render` will be called."""
    log_file: Path | None = None
    """Where a player writes its log. Without one it goes to a scratch folder."""
    lessons: Lessons = field(default_factory=dict)
    """The lessons to start in. A curriculum that is not named starts in its last."""
    scored: tuple[str, ...] = ()
    """The metrics that are scores. Episodes have them whatever env.metrics says."""


class Environment(ABC):
    """Opening one raises InputError if it cannot be used; a later breakdown raises EnvError."""

    spec: EnvSpec
    """The first behaviour's, which `reset` and `step` are for."""
    limits_episodes = False
    """Whether a limit of steps is known to end every episode."""
    warning: str | None = None
    """What the user should be told before it is used."""

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        """Each behaviour's, by its name. More may appear as the environment is stepped."""
        return {self.spec.name: self.spec}

    @property
    def lessons(self) -> Lessons:
        """Those that new episodes begin in. It is empty without a curriculum."""
        return {}

    @abstractmethod
    def reset(self) -> Step:
        """Abandons all episodes and starts new ones. The step has no `ends`."""

    @abstractmethod
    def step(self, actions: Floats) -> Step:
        """Takes a row for each agent of the last step, and does not change them.

        A row holds the continuous values in [-1, 1], and then each branch's choice, counted from 0.
        """

    def reset_all(self) -> dict[str, Step]:
        """As `reset`, with a step for each behaviour."""
        return {self.spec.name: self.reset()}

    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]:
        """As `step`, for each behaviour. One of several may be left out, and then gets zero actions."""
        return {self.spec.name: self.step(actions[self.spec.name])}

    @abstractmethod
    def close(self) -> None:
        """Frees everything. Safe to call twice, and from another thread."""

    def begin_lessons(self, lessons: Lessons) -> bool:
        """Moves to other lessons, and returns whether `reset` must come before the next step."""
        return False

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> bool:
        """Replaces a Unity player's parameters, and returns whether it takes them without a reset."""
        return False

    def view(self, behaviour: str, agent: int) -> AgentView | None:
        """Of an agent in the last step. None where the environment gives nothing but the step's arrays."""
        return None

    def render(self) -> Bytes | None:
        """The first scene as [height, width, 3], or None if this environment cannot draw."""
        return None

    def last_frame(self) -> Bytes | None:
        """As `render`, but of how the first scene's latest game of turns ended. It needs `Launch.record`."""
        return None

    def take_statistics(self) -> dict[str, Statistic]:
        """What the environment has reported about itself since the last call."""
        return {}

    def player_pids(self) -> tuple[int, ...]:
        return ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class MultiBehaviourEnvironment(Environment):
    """The base of an adapter that may have several behaviours."""

    @property
    @abstractmethod
    def specs(self) -> Mapping[str, EnvSpec]: ...

    @abstractmethod
    def reset_all(self) -> dict[str, Step]: ...

    @abstractmethod
    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]: ...

    def reset(self) -> Step:
        return self.reset_all()[self.spec.name]

    def step(self, actions: Floats) -> Step:
        return self.step_all({self.spec.name: actions})[self.spec.name]


class EnvironmentWrapper(MultiBehaviourEnvironment):
    """Passes every call on to another environment."""

    def __init__(self, env: Environment) -> None:
        self._env, self.spec = env, env.spec
        self.limits_episodes, self.warning = env.limits_episodes, env.warning

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return self._env.specs

    @property
    def lessons(self) -> Lessons:
        return self._env.lessons

    def reset_all(self) -> dict[str, Step]:
        return self._env.reset_all()

    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]:
        return self._env.step_all(actions)

    def close(self) -> None:
        self._env.close()

    def begin_lessons(self, lessons: Lessons) -> bool:
        return self._env.begin_lessons(lessons)

    def view(self, behaviour: str, agent: int) -> AgentView | None:
        return self._env.view(behaviour, agent)

    def render(self) -> Bytes | None:
        return self._env.render()

    def last_frame(self) -> Bytes | None:
        return self._env.last_frame()

    def take_statistics(self) -> dict[str, Statistic]:
        return self._env.take_statistics()

    def player_pids(self) -> tuple[int, ...]:
        return self._env.player_pids()


def stack_masks(masks: Sequence[Bools | None], choices: int) -> Bools | None:
    """[rows, choices], as a step holds them. A row without a mask allows every choice."""
    if all(mask is None for mask in masks):
        return None
    return np.array([np.ones(choices, np.bool_) if mask is None else mask for mask in masks])
