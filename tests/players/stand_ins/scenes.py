"""The sensors and actions of Unity's example scenes."""

from typing import NamedTuple


class SceneSensor(NamedTuple):
    """A sensor as a Unity scene has it."""

    name: str
    shape: tuple[int, ...]
    """A picture is [channels, height, width], with its stacks counted among the channels."""
    kind: str = "vector"
    """The kind that Volley should find: "vector", "image", "grid" or "entities"."""
    stacks: int = 1
    """How many pictures are stacked."""


class Scene(NamedTuple):
    """The sensors and actions of one behaviour."""

    sensors: tuple[SceneSensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()
    masked: bool = False

    @classmethod
    def from_json(cls, fields):
        sensors, continuous, branches, masked = fields
        sensors = tuple(SceneSensor(name, tuple(shape), *rest) for name, shape, *rest in sensors)
        return cls(sensors, continuous, tuple(branches), masked)


def vectors(*sizes):
    return tuple(SceneSensor(f"VectorSensor{index}_size{size}", (size,)) for index, size in enumerate(sizes))


def grid(*shape, name="GridSensor-OneHot"):
    return SceneSensor(name, shape, "grid")


CAMERA = SceneSensor("CameraSensor", (3, 84, 84), "image")
_RENDER_TEXTURE = SceneSensor("RenderTextureSensor", (3, 64, 84), "image")
_STACKED_CAMERA = SceneSensor("StackingSensor_size4_CameraSensor", (12, 84, 84), "image", stacks=4)
_BOARDS = (grid(6, 9, 8, name="Match3 Sensor (cells)"), grid(3, 9, 8, name="Match3 Sensor (special)"))

SCENES = {
    "3DBall": Scene(vectors(8), 2),
    "3DBallHard": Scene(vectors(45), 2),
    "Crawler": Scene(vectors(126, 32), 20),
    "Worm": Scene(vectors(64), 9),
    "Walker": Scene(vectors(243), 39),
    "Basic": Scene(vectors(20), branches=(3,)),
    "PushBlock": Scene(vectors(105, 105), branches=(7,)),
    "Pyramids": Scene(vectors(56, 56, 56, 4), branches=(5,)),
    "Hallway": Scene(vectors(105, 3), branches=(5,)),
    "Match3": Scene(_BOARDS, branches=(127,), masked=True),
    "WallJump": Scene(vectors(210, 210, 24), branches=(3, 3, 3, 2)),
    "Sorter": Scene((SceneSensor("BufferSensor", (20, 23), "entities"), *vectors(10, 8)), branches=(3, 3, 3)),
    "DungeonEscape": Scene(vectors(371), branches=(7,)),
    "PushBlockCollab": Scene((grid(6, 20, 20), *vectors(10)), branches=(7,)),
    "SoccerTwos": Scene(vectors(264, 72), branches=(3, 3, 3)),
    "StrikersVsGoalie": Scene(vectors(231, 63), branches=(3, 3, 3)),
    "PushBlockWithInput": Scene(vectors(105, 105), 2, (2,)),
    "Visual3DBall": Scene((_STACKED_CAMERA,), 2),
    "GridWorld": Scene((_RENDER_TEXTURE, *vectors(2)), branches=(5,), masked=True),
    "GridWorldColab": Scene((_RENDER_TEXTURE,), branches=(5,), masked=True),
    "FoodCollector": Scene((grid(5, 40, 40),), 3, (2,)),
    "VisualFoodCollector": Scene((CAMERA, *vectors(1)), 3, (2,)),
}

OTHER_BEHAVIOURS = {
    "Match3VectorObs": Scene(vectors(432, 216), branches=(127,), masked=True),
    "Goalie": Scene(vectors(738), branches=(3, 3, 3)),
}
"""Match3 and StrikersVsGoalie each have a second behaviour."""
