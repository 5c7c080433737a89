"""The player's side of 1.x's side channel for environment parameters."""

import random
import struct
from uuid import UUID

CHANNEL = UUID("534c891e-810f-11ea-a9d0-822485860400")


class Parameters:
    """As in Unity, a sampler draws a new value each time that its parameter is read."""

    def __init__(self):
        self._draws = {}

    def get(self, name, default):
        return self._draws[name]() if name in self._draws else default

    def receive(self, data):
        while data:
            channel, length = struct.unpack_from("<16si", data)
            payload, data = data[20 : 20 + length], data[20 + length :]
            if channel == CHANNEL.bytes_le:
                end = 4 + struct.unpack_from("<i", payload)[0]
                self._draws[payload[4:end].decode()] = _read_value(payload[end:])


def _read_value(data):
    if struct.unpack_from("<i", data) == (0,):
        [value] = struct.unpack("<f", data[4:])
        return lambda: value
    seed, kind = struct.unpack_from("<ii", data, 4)
    generator = random.Random(seed)
    if kind < 2:
        arguments = struct.unpack("<ff", data[12:])
        return lambda: (generator.uniform, generator.gauss)[kind](*arguments)
    bounds = struct.unpack(f"<{struct.unpack_from('<i', data, 12)[0]}f", data[16:])
    ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
    return lambda: generator.uniform(*generator.choices(ranges, [high - low for low, high in ranges])[0])
