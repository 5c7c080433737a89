"""Random shifts of camera images, without which a critic learns its few frames by heart."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from protos.spec import Sensor, sensor_slices

PIXELS_PER_SHIFT = 20
"""An image is shifted by up to one pixel for each so many of its shorter side: 4 of 84, as in DrQ."""


def shift_cameras(frames: Tensor, sensors: Sequence[Sensor]) -> Tensor:
    """A copy of [..., frame] in which each row's cameras are shifted. A grid's cells stay where they are."""
    parts = [
        _shifted(frames[..., at], sensor) if sensor.kind == "image" else frames[..., at]
        for sensor, at in zip(sensors, sensor_slices(sensors), strict=True)
        if sensor.dtype == "uint8"
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _shifted(pixels: Tensor, sensor: Sensor) -> Tensor:
    """The pictures of a stack move together, and the pixels at the edges are repeated."""
    _, height, width = sensor.planes
    most, depth = min(height, width) // PIXELS_PER_SHIFT, sensor.shape[-1] if sensor.channels_last else 1
    # [rows, pictures, height, width, depth]
    images = pixels.reshape(pixels.shape[:-1].numel(), -1, height, width, depth)
    padded = functional.pad(images, (0, 0, most, most, most, most), mode="replicate").flatten(3)
    windows = padded.unfold(2, height, 1).unfold(3, width * depth, depth)
    down, right = torch.randint(2 * most + 1, (2, len(images)), device=pixels.device)
    return windows[torch.arange(len(images), device=pixels.device), :, down, right].reshape(pixels.shape)
