"""What players and Volley send each other, in a form that is the same for every protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from actors.envs.interface import Affiliations
from actors.envs.unity.protocol.errors import ProtocolError
from protos.arrays import Floats
from protos.spec import Sensor, vector_sensors


@dataclass(frozen=True)
class Camera:
    """The size and colour of the images that a camera or grid sensor sends."""

    height: int
    width: int
    grey: bool = False


@dataclass(frozen=True)
class Behaviour:
    """The sensors and actions of one kind of agent. Older versions of ML-Agents call it a brain."""

    name: str
    sensors: tuple[Sensor, ...]
    """The sensors that send floats, in the order that they are sent. Encoded images are in `cameras`."""
    continuous_actions: int
    discrete_branches: tuple[int, ...] = ()
    """The number of choices in each discrete action."""
    cameras: tuple[Camera, ...] = ()
    stacks: int = 1
    """How many consecutive observations are stacked into one, if the player reports that."""
    discrete_states: int = 0
    """If this is not 0, an observation is the index of one of this many states."""
    external: bool = True
    """Whether its actions come from Python."""
    action_descriptions: tuple[str, ...] = ()

    @property
    def observation_size(self) -> int:
        return sum(sensor.size for sensor in self.sensors)

    @property
    def action_size(self) -> int:
        """The width of a row of actions: the continuous values, then a choice for each branch."""
        return self.continuous_actions + len(self.discrete_branches)


@dataclass(frozen=True)
class AgentDetails:
    """The data of agents that only `volley.unityagents` uses. Each field is empty or has one item per row."""

    images: Sequence[Sequence[bytes]] = ()
    """Each row's encoded images, one per camera."""
    texts: Sequence[str] = ()
    memories: Sequence[Sequence[float]] = ()
    previous_actions: Sequence[Sequence[float]] = ()
    previous_texts: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class AgentRows:
    """The agents of one behaviour in one message, with one row for each, in the order that they were sent."""

    ids: list[int]
    observations: Floats
    """[rows, obs]"""
    rewards: list[float]
    done: list[bool]
    timed_out: list[bool]
    details: Callable[[], AgentDetails] = AgentDetails
    """Decodes the remaining fields. It is a function so that training does not pay for them."""
    affiliations: Affiliations | None = None
    """None if every row has team 0 and no group, as is always the case before protocol 1.x."""

    @classmethod
    def empty(cls, observation_size: int) -> Self:
        return cls([], np.empty((0, observation_size), np.float32), [], [], [])

    def without_stale_results(self) -> Self:
        """Clears the rewards and flags, which an API-2 or API-4 player may keep from before a reset."""
        count = len(self.ids)
        return replace(self, rewards=[0.0] * count, done=[False] * count, timed_out=[False] * count)


@dataclass(frozen=True, slots=True)
class PlayerState:
    """What the player sends after a reset or a step."""

    rows: dict[str, AgentRows]
    """The rows by behaviour name. A behaviour with no agents in this message may be missing."""
    global_done: bool = False
    """Whether the whole Unity scene has reached its time limit and must be reset."""


@dataclass(frozen=True, slots=True)
class Actions:
    """The actions for one behaviour's rows. A 1.x player takes neither memories nor texts."""

    values: Floats
    """[rows that take an action, action_size]"""
    memories: Floats | None = None
    texts: Sequence[str] = ()


def single_vector_sensor(size: int) -> tuple[Sensor, ...]:
    """The sensors of a behaviour that observes one unnamed vector, or none if the size is 0."""
    return vector_sensors([(size,)] if size else [])


def unpack_observations(packed: Sequence[bytes], behaviour: Behaviour) -> Floats:
    """Joins each row's little-endian float32 values into an array of shape [rows, obs]."""
    size = behaviour.observation_size
    for row in packed:
        if len(row) != 4 * size:
            raise ProtocolError(
                f"sent {len(row) / 4:g} observations for an agent of {behaviour.name}, which has {size}. "
                "Make the agent collect as many as its behaviour declares"
            )
    return np.frombuffer(bytearray().join(packed), "<f4").reshape(len(packed), size)


def pack_rows(values: Floats) -> list[bytes]:
    """Encodes each row as little-endian float32 values."""
    packed, width = values.astype("<f4", copy=False).tobytes(), 4 * values.shape[1]
    return [packed[row * width : (row + 1) * width] for row in range(len(values))]
