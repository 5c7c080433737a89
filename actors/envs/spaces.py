"""Between Gymnasium's spaces, which PettingZoo also uses, and flat vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from protos.arrays import Floats
from protos.errors import InputError
from protos.spec import Sensor

# Some environments spell "no bound" as the largest float32.
_UNBOUNDED = 1e30


class ObservationFormat:
    """Flattens one agent's observations. `owner` names the environment or agent in errors."""

    def __init__(self, space: Any, owner: str) -> None:
        for leaf in _leaves(space):
            if isinstance(leaf, spaces.Box) and _is_image(leaf):
                raise InputError(
                    f"{owner} observes images of shape {list(leaf.shape)}, which Volley takes only as uint8, "
                    "and only as the whole observation of a Gymnasium environment. Wrap it to observe that, "
                    "or use a version of it that observes its state."
                )
            if isinstance(leaf, spaces.Text) or not _flattenable(leaf):
                raise InputError(
                    f"{owner} observes {leaf}, which is not a vector of fixed size. "
                    "Wrap the environment so that it observes a Box."
                )
        self._space = None if isinstance(space, spaces.Box) else space
        self.size = spaces.flatdim(space)
        self.sensor = Sensor("obs_0", (self.size,))

    def flatten(self, observation: Any) -> NDArray[Any]:
        """[size]. It may share memory with `observation`."""
        if self._space is not None:
            observation = spaces.flatten(self._space, observation)
        return np.asarray(observation).reshape(self.size)


class ImageFormat:
    """An observation that is one image of bytes."""

    def __init__(self, space: spaces.Box) -> None:
        self.size = spaces.flatdim(space)
        self.sensor = Sensor("obs_0", space.shape, "uint8", "image")

    @staticmethod
    def fits(space: Any) -> bool:
        return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)

    def flatten(self, observation: Any) -> NDArray[Any]:
        """[size]. It may share memory with `observation`."""
        return np.asarray(observation).reshape(self.size)


class ActionFormat:
    """Scales one agent's actions from [-1, 1] to its bounds."""

    def __init__(self, space: Any, owner: str) -> None:
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise InputError(_not_continuous(space, owner))
        self.low, self.high = space.low.ravel(), space.high.ravel()
        low, high = self.low.astype(np.float64), self.high.astype(np.float64)
        if not (np.abs([low, high]) < _UNBOUNDED).all():
            raise InputError(
                f"{owner} has unbounded actions, {space}, and Volley scales its actions to the bounds. "
                "Give the environment's action space finite bounds."
            )
        self.size = len(low)
        self._shape = (-1, *space.shape)
        self._middle = ((high + low) / 2).astype(space.dtype)
        self._radius = ((high - low) / 2).astype(space.dtype)

    def scale(self, actions: Floats) -> NDArray[Any]:
        """From [rows, size] to a new array of [rows, *shape]."""
        scaled = (actions * self._radius).astype(self._radius.dtype, copy=False)
        scaled += self._middle
        # Rounding can land just outside the bounds, which some environments assert against.
        np.maximum(scaled, self.low, out=scaled)
        return np.minimum(scaled, self.high, out=scaled).reshape(self._shape)


def _not_continuous(space: spaces.Space[Any], owner: str) -> str:
    if isinstance(space, spaces.Dict | spaces.Tuple) or not isinstance(space, spaces.Space):
        return f"{owner} has the actions {space}. Wrap it so that it takes one Gymnasium Box of floats."
    return (
        f"{owner} has discrete actions, {space}, and Volley learns continuous ones. Use a continuous version "
        "of it: some take a keyword argument such as continuous=true or continuous_actions=true."
    )


def _leaves(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    else:
        yield space


def _is_image(box: spaces.Box) -> bool:
    return len(box.shape) >= (2 if box.dtype == np.uint8 else 3)


def _flattenable(space: spaces.Space[Any]) -> bool:
    try:
        return space.is_np_flattenable
    except (AttributeError, NotImplementedError):
        return False
