"""What an environment tells the rest of the system about itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from volley_core.space_tree import Space

Shapes = tuple[tuple[int, ...], ...]
"""Each sensor's shape, in the environment's order."""

Bounds = tuple[tuple[float, ...], ...]
"""[1, act] where all agents have the same bounds, otherwise [scene_size, act]."""

SensorDtype = Literal["float32", "uint8"]
SensorKind = Literal["vector", "image", "grid", "entities"]
"""An image comes from a camera, and means the same when it is shifted a little. A grid's cells do not."""

SMALLEST_CAMERA_SIDE = 20
"""A picture with a shorter side is taken for a grid."""


@dataclass(frozen=True)
class Sensor:
    """One part of what an agent observes.

    The dtype decides how it travels: float32 sensors are flattened and joined into an *observation*, and
    uint8 sensors into a *frame*. The kind decides how a network reads it.
    """

    name: str
    shape: tuple[int, ...]
    dtype: SensorDtype = "float32"
    kind: SensorKind = "vector"
    channels_last: bool = False
    """An image or a grid is [..., height, width], or with this [..., height, width, channels]."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_spatial(self) -> bool:
        return self.kind in ("image", "grid")

    @property
    def planes(self) -> tuple[int, int, int]:
        """An image's or a grid's channels, height and width. Stacked pictures count as further channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return self.size // (height * width), height, width

    @property
    def is_plain(self) -> bool:
        """Whether a network reads its values as they are, with no encoder."""
        return self.dtype == "float32" and self.kind == "vector"


@dataclass(frozen=True)
class ActionSpec:
    """An agent's action is a row of its continuous values, followed by its choice in each branch, from 0."""

    low: Bounds
    high: Bounds
    branches: tuple[int, ...] = ()
    """The number of choices in each discrete branch."""
    agent_branches: tuple[tuple[int, ...], ...] = ()
    """Each agent's own numbers, where those of a scene differ. Masks forbid an agent's spare choices."""

    @classmethod
    def unit(cls, size: int, branches: tuple[int, ...] = ()) -> Self:
        """Continuous actions in [-1, 1]."""
        return cls(((-1.0,) * size,), ((1.0,) * size,), branches)

    @property
    def continuous_size(self) -> int:
        return len(self.low[0])

    @property
    def mask_size(self) -> int:
        return sum(self.branches)


@dataclass(frozen=True)
class EnvSpec:
    """The agents, sensors and actions of one worker's environment.

    Where agents' sizes differ, observations are padded with zeros and actions with bounds of (0, 0).
    """

    name: str
    """The task, the Gymnasium id, or the Unity behaviour without its team. Presets go by it."""
    kind: str
    """For people: "built-in task", "Unity API-4", "Gymnasium" and so on."""
    sensors: tuple[Sensor, ...]
    actions: ActionSpec
    scenes: int = 1
    """Scenes at the start. Where agents come and go, more may appear."""
    scene_size: int = 1
    """Agents that share an episode: 1 where they finish on their own."""
    out_of_step: str | None = None
    """Why a scene's agents cannot be taken as fixed and acting together, if that is so, with the remedy."""
    takes_turns: bool = False
    """A scene's agents move one at a time, and only the one whose turn it is has a row."""
    behaviours: tuple[str, ...] = ()
    """Every behaviour that a Unity player has shown."""
    teams: tuple[int, ...] = (0,)
    """Those that its agents play for at the start."""
    step_seconds: float | None = None
    """Simulated time per step, where known. It sets the speed of videos."""
    observation_space: "Space | None" = None
    action_space: "Space | None" = None
    """How Gymnasium or PettingZoo nests the values, if all agents are alike. Policies keep these."""
    is_unity: bool = False
    """It is a Unity player's, or that of an object in the style of `unityagents`."""
    sends_channels_first: bool = False
    """Its Unity package writes a picture's floats channel by channel, and so do its recordings."""
    once_misread: tuple[str, ...] = ()
    """The names of the sensors that Volley misread up to 0.2.0."""

    @property
    def shapes(self) -> Shapes:
        return tuple(sensor.shape for sensor in self.sensors)

    @property
    def observation_size(self) -> int:
        return sum(sensor.size for sensor in self.sensors if sensor.dtype == "float32")

    @property
    def frame_size(self) -> int:
        return sum(sensor.size for sensor in self.sensors if sensor.dtype == "uint8")

    @property
    def has_cameras(self) -> bool:
        return any(sensor.kind == "image" for sensor in self.sensors)

    @property
    def action_size(self) -> int:
        return self.actions.continuous_size + len(self.actions.branches)

    @property
    def agents(self) -> int:
        return self.scenes * self.scene_size


def vector_sensors(shapes: Iterable[tuple[int, ...]]) -> tuple[Sensor, ...]:
    """Shapes that have no names of their own get those of Unity's model inputs."""
    return tuple(Sensor(f"obs_{index}", shape) for index, shape in enumerate(shapes))


def describe_sensors(sensors: Iterable[Sensor]) -> str:
    return ", ".join(f"{sensor.kind} {list(sensor.shape)}" for sensor in sensors)


def describe_actions(actions: ActionSpec) -> str:
    size, branches = actions.continuous_size, actions.branches
    continuous = f"{size} {'continuous ' * bool(branches)}action{'s' * (size != 1)}"
    if not branches:
        return continuous
    discrete = f"{branches[0]} choices" if len(branches) == 1 else f"branches of {list(branches)} choices"
    return f"{continuous} and {discrete}" if size else discrete


def sensor_slices(sensors: Iterable[Sensor]) -> tuple[slice, ...]:
    """Where each sensor lies in the observation or in the frame, whichever holds its dtype."""
    ends = {"float32": 0, "uint8": 0}
    slices = []
    for sensor in sensors:
        start = ends[sensor.dtype]
        ends[sensor.dtype] += sensor.size
        slices.append(slice(start, ends[sensor.dtype]))
    return tuple(slices)


def without_team(behaviour: str) -> str:
    """Unity names a behaviour in one team `Name?team=N`. This gives `Name`."""
    return behaviour.partition("?team=")[0]
