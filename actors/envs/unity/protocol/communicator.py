"""What the protocols have in common: behaviours, frames of agents' rows, and two commands."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from protos.arrays import Floats
from protos.errors import EnvError
from protos.spec import Shapes
from protos.statistics import Statistic


class ProtocolError(EnvError):
    """The player broke off or broke its protocol. The message is a clause that follows its name."""


class SilenceError(ProtocolError):
    """The player is there, but missed a deadline."""

    def __init__(self, seconds: float, *, connected: bool = True) -> None:
        super().__init__(
            f"did not answer within {seconds:g} s. If it is only slow, raise unity.step_timeout_seconds"
            if connected
            else f"did not connect within {seconds:g} s. Check that its first scene has ML-Agents in it and "
            "waits for no click; if it is only slow, raise unity.start_timeout_seconds"
        )


class VersionError(ProtocolError):
    def __init__(self, version: object) -> None:
        super().__init__(
            f"speaks protocol version {version!r}, but Volley speaks API-2, API-4 and 1.x. "
            "Rebuild it with ML-Agents Release 1 or newer"
        )


@dataclass(frozen=True)
class Camera:
    height: int
    width: int
    grey: bool = False


@dataclass(frozen=True)
class Behaviour:
    """A kind of agent. Older versions of ML-Agents call it a brain."""

    name: str
    sensors: Shapes
    """The shapes of all observations that are not pictures."""
    continuous_actions: int
    discrete_branches: tuple[int, ...] = ()
    """The number of choices in each discrete action."""
    cameras: tuple[Camera, ...] = ()
    stacks: int = 1
    """How many moments one observation holds, where the player says."""
    discrete_states: int = 0
    """If not 0, an observation is the index of one of this many states."""
    external: bool = True
    """Whether its actions come from Python."""
    action_descriptions: tuple[str, ...] = ()

    @property
    def observation_size(self) -> int:
        return sum(math.prod(shape) for shape in self.sensors)

    @property
    def action_size(self) -> int:
        """The width of a row of actions: the continuous values, then a choice for each branch."""
        return self.continuous_actions + len(self.discrete_branches)


@dataclass(frozen=True)
class Extras:
    """What rows hold beyond the needs of training. Each field is empty or has an item per row."""

    images: Sequence[Sequence[bytes]] = ()
    """Each row's encoded pictures, one per camera."""
    texts: Sequence[str] = ()
    memories: Sequence[Sequence[float]] = ()
    previous_actions: Sequence[Sequence[float]] = ()
    previous_texts: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Rows:
    """One behaviour's agents in one message, in wire order."""

    ids: list[int]
    observations: Floats
    """[rows, obs]"""
    rewards: list[float]
    done: list[bool]
    timed_out: list[bool]
    extras: Callable[[], Extras] = Extras
    """Decodes the rest on demand."""

    @classmethod
    def none(cls, observation_size: int) -> Self:
        return cls([], np.empty((0, observation_size), np.float32), [], [], [])

    def as_first(self) -> Self:
        """Without the reward and flags that an old player leaves over from before a reset."""
        count = len(self.ids)
        return replace(self, rewards=[0.0] * count, done=[False] * count, timed_out=[False] * count)


@dataclass(frozen=True, slots=True)
class Frame:
    """One message from the player."""

    rows: dict[str, Rows]
    """By behaviour. One with nothing to say may be missing."""
    global_done: bool = False
    """The whole scene has run out of time, and must be reset."""


@dataclass(frozen=True, slots=True)
class Actions:
    """The answer to one behaviour's rows. Only old players take memories and texts."""

    values: Floats
    """[rows that take an action, action_size]"""
    memories: Floats | None = None
    texts: Sequence[str] = ()


class Communicator(ABC):
    """A conversation with one player, after the handshake."""

    protocol: str
    academy: str
    behaviours: dict[str, Behaviour]
    """Those seen so far."""
    parameters: dict[str, float] | None = None
    """The reset parameters and their defaults, or None if the player takes any name."""
    sends_final_observations = False
    """If so, a done row holds the episode's last observation and takes no action. Otherwise it holds the
    next episode's first, and takes that episode's first action."""
    flags_time_limits = True
    """Whether `Rows.timed_out` can be relied on."""
    lists_everyone = False
    """Whether the first frame is known to show every behaviour and agent."""

    @abstractmethod
    def reset(self, fast: bool, parameters: Mapping[str, float]) -> Frame:
        """Restarts all agents, at training speed or in real time."""

    @abstractmethod
    def step(self, actions: Mapping[str, Actions]) -> Frame:
        """Answers the last frame. External behaviours that are left out get zeros."""

    @abstractmethod
    def close(self) -> None:
        """Asks the player to quit, and wakes any thread that waits for it."""

    def take_statistics(self) -> dict[str, Statistic]:
        return {}


def vector_shapes(size: int) -> Shapes:
    return ((size,),) if size else ()


def unpack_observations(packed: Sequence[bytes], behaviour: Behaviour) -> Floats:
    """[rows, obs] from each row's little-endian float32 values."""
    size = behaviour.observation_size
    for row in packed:
        if len(row) != 4 * size:
            raise ProtocolError(
                f"sent {len(row) / 4:g} observations for an agent of {behaviour.name}, which has {size}. "
                "Make the agent collect as many as its behaviour declares"
            )
    return np.frombuffer(bytearray().join(packed), "<f4").reshape(len(packed), size)


def pack_rows(values: Floats) -> list[bytes]:
    """Each row as little-endian float32 values."""
    packed, width = values.astype("<f4", copy=False).tobytes(), 4 * values.shape[1]
    return [packed[row * width : (row + 1) * width] for row in range(len(values))]
