"""What an environment tells the rest of the system about itself."""

import math
from dataclasses import dataclass

Sensors = tuple[tuple[int, ...], ...]
"""Each sensor's shape, in wire order. An observation is their values, flattened and joined."""

Bounds = tuple[tuple[float, ...], ...]
"""[1, act] where all agents have the same bounds, otherwise [scene_size, act]."""


@dataclass(frozen=True)
class EnvSpec:
    """The agents and sizes of one worker's environment.

    Where agents' sizes differ, observations are padded with zeros and actions with bounds of (0, 0).
    """

    name: str
    """The task, the Gymnasium id, or the Unity behaviour without its team. Presets go by it."""
    kind: str
    """For people: "built-in task", "Unity API-4", "Gymnasium" and so on."""
    sensors: Sensors
    action_low: Bounds
    action_high: Bounds
    scenes: int = 1
    """Scenes at the start. Where agents come and go, more may appear."""
    scene_size: int = 1
    """Agents that share an episode: 1 where they finish on their own."""
    out_of_step: str | None = None
    """Why a scene's agents cannot be taken as fixed and acting together, if that is so, with the remedy."""
    behaviours: tuple[str, ...] = ()
    """Every behaviour that a Unity player has shown."""
    step_seconds: float | None = None
    """Simulated time per step, where known. It sets the speed of videos."""

    @property
    def observation_size(self) -> int:
        return sum(math.prod(shape) for shape in self.sensors)

    @property
    def action_size(self) -> int:
        return len(self.action_low[0])

    @property
    def agents(self) -> int:
        return self.scenes * self.scene_size


def unit_bounds(action_size: int) -> tuple[Bounds, Bounds]:
    """The low and high bounds of actions in [-1, 1]."""
    return ((-1.0,) * action_size,), ((1.0,) * action_size,)
