"""From sensors' values as a user gives them to an observation and a frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volley_core.arrays import Bytes, Floats
from volley_core.errors import InputError
from volley_core.space_tree import Space
from volley_core.spaces.pixels import as_bytes
from volley_core.spec import Sensor

SensorValues = ArrayLike | Sequence[Any] | Mapping[str, Any]
"""The values of a single sensor, or those of several in their order or by their names."""


def join_sensors(
    sensors: Sequence[Sensor], given: SensorValues, counted_grids: bool = False
) -> tuple[Floats, Bytes]:
    """Returns [..., obs] and [..., frame]. Each sensor must be [..., *shape].

    With `counted_grids`, a grid of bytes holds whole numbers, as Gymnasium's do. Unity's go from 0 to 1.
    """
    arrays = [np.asarray(values) for values in _in_order(sensors, given)]
    leading = arrays[0].shape[: max(0, arrays[0].ndim - len(sensors[0].shape))]
    parts: dict[str, list[NDArray[np.generic]]] = {
        dtype: [np.empty((*leading, 0), dtype)] for dtype in ("float32", "uint8")
    }
    for sensor, values in zip(sensors, arrays, strict=True):
        if values.shape != (*leading, *sensor.shape):
            sizes = ", ".join(map(str, sensor.shape))
            raise InputError(
                f"This policy takes {sensor.name} in the shape [..., {sizes}], with the same leading sizes "
                f"for every sensor, not {list(values.shape)}."
            )
        converted: NDArray[Any]
        if sensor.dtype == "float32":
            converted = _floats(sensor, values)
        elif sensor.kind == "grid" and counted_grids:
            converted = as_bytes(Space("grid", dtype="uint8"), values, f"sensor {sensor.name}")
        else:
            converted = _pixels(sensor, values)
        parts[sensor.dtype].append(converted.reshape(*leading, sensor.size))
    return np.concatenate(parts["float32"], -1), np.concatenate(parts["uint8"], -1)


def with_channels_first(space: Space, given: Any) -> Any:
    """Stable-Baselines3 stores a picture's shape with its channels first, and takes it either way."""
    if space.kind == "dict" and isinstance(given, Mapping):
        return {**given, **{k: with_channels_first(p, given[k]) for k, p in space.named_parts if k in given}}
    if space.kind not in ("image", "grid") or len(space.shape) != 3:
        return given
    shape = getattr(given, "shape", ())[-3:]
    return np.moveaxis(given, -1, -3) if space.shape != shape == (*space.shape[1:], space.shape[0]) else given


def _floats(sensor: Sensor, values: NDArray[Any]) -> Floats:
    """Only an imported model has an image of floats. Those stay as they are, since it may be a grid."""
    if sensor.kind == "image" and np.issubdtype(values.dtype, np.integer):
        return _pixels(sensor, values).astype(np.float32) / np.float32(255)
    return values.astype(np.float32)


def _pixels(sensor: Sensor, values: NDArray[Any]) -> Bytes:
    """Unity's own client gives pixels as floats."""
    scaled = np.rint(values * 255) if np.issubdtype(values.dtype, np.floating) else values
    if scaled.dtype != np.uint8 and not ((scaled >= 0) & (scaled <= 255)).all():
        raise InputError(f"This policy takes {sensor.name} as integers from 0 to 255, or floats from 0 to 1.")
    return scaled.astype(np.uint8, copy=False)


def _in_order(sensors: Sequence[Sensor], given: SensorValues) -> Sequence[object]:
    names = [sensor.name for sensor in sensors]
    if isinstance(given, Mapping):
        if given.keys() >= set(names):
            return [given[name] for name in names]
    elif len(sensors) == 1:
        return [given]
    elif isinstance(given, list | tuple) and len(given) == len(sensors):
        return given
    raise InputError(
        f"This policy takes a list or a dict of its sensors: {', '.join(names)}. Only a policy file that was "
        "trained in a Python environment takes that one's own observations, and not its ONNX export."
    )
