"""Encoders, which turn an agent's sensors into one vector of features."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from protos.spec import Sensor, SensorKind, sensor_slices

EncoderFactory = Callable[[Sequence[Sensor]], nn.Module]
"""Makes a module that takes a float tensor [batch, ...] for each sensor, and gives [batch, features]."""


class ImageEncoder(nn.Module):
    """Two convolutions and a linear layer, for [height, width] with any channels first or last."""

    FEATURES = 64
    SMALL_SIDE = 20
    """An image with a shorter side is too small for wide strides."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._channels_last = len(shape) == 3 and shape[2] < shape[0]
        self._shape = (shape[2], *shape[:2]) if self._channels_last else (1, *shape)[-3:]
        channels, *sides = self._shape
        if min(sides) < self.SMALL_SIDE:
            first, second = nn.Conv2d(channels, 16, 3, padding=1), nn.Conv2d(16, 32, 3, 2, padding=1)
        else:
            first, second = nn.Conv2d(channels, 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.convolutions = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())
        flat = self.convolutions(torch.zeros(1, *self._shape)).shape[1]
        self.projection = nn.Sequential(
            nn.Linear(flat, self.FEATURES), nn.LayerNorm(self.FEATURES), nn.Tanh()
        )

    def forward(self, images: Tensor) -> Tensor:
        images = images.permute(0, 3, 1, 2) if self._channels_last else images.reshape(-1, *self._shape)
        return self.projection(self.convolutions(images - 0.5))


SENSOR_ENCODERS: dict[SensorKind, Callable[[tuple[int, ...]], nn.Module]] = {"image": ImageEncoder}
"""Each is called with the sensor's shape. A sensor of any other kind is only flattened."""


class DefaultEncoder(nn.Module):
    """Encodes each sensor by its kind, and joins the results."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        super().__init__()
        self.sensors = nn.ModuleList(
            SENSOR_ENCODERS[s.kind](s.shape) if s.kind in SENSOR_ENCODERS else nn.Flatten() for s in sensors
        )

    def forward(self, *sensors: Tensor) -> Tensor:
        return torch.cat([encode(x) for encode, x in zip(self.sensors, sensors, strict=True)], 1)


class StackedEncoder(nn.Module):
    """An encoder for each agent. With none, the features are the observation itself, at no cost."""

    def __init__(self, sensors: Sequence[Sensor], agents: int, factory: EncoderFactory | None) -> None:
        super().__init__()
        if factory is None and not all(sensor.is_plain for sensor in sensors):
            factory = DefaultEncoder
        self._sensors = list(zip(sensors, sensor_slices(sensors), strict=True))
        self.agents = nn.ModuleList([factory(sensors) for _ in range(agents)] if factory else [])
        self.features = sum(sensor.size for sensor in sensors)
        for encoder in self.agents:
            # This also gives lazy layers their sizes. In evaluation mode it leaves running statistics alone.
            with torch.no_grad():
                self.features = encoder.eval()(*(torch.zeros(2, *s.shape) for s in sensors)).shape[1]
            encoder.train()

    def forward(self, observation: Tensor, frame: Tensor) -> Tensor:
        """Maps [agents, batch, obs] and [agents, batch, frame] to [agents, batch, features]."""
        if not self.agents:
            return observation
        by_agent = zip(self.agents, observation, frame, strict=True)
        return torch.stack([encode(*self._split(values, pixels)) for encode, values, pixels in by_agent])

    def _split(self, observation: Tensor, frame: Tensor) -> list[Tensor]:
        """New tensors, because a user's module may view them in other shapes or change them in place."""
        parts = (
            (frame[:, at] / 255 if sensor.dtype == "uint8" else observation[:, at].clone(), sensor.shape)
            for sensor, at in self._sensors
        )
        return [values.contiguous().view(-1, *shape) for values, shape in parts]
