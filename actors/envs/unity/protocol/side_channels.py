"""The side channels of protocol 1.x, which carry the engine settings, parameters and statistics."""

import math
import random
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Literal
from uuid import UUID

from actors.envs.samplers import Parameter, Sampler
from actors.envs.unity.protocol.errors import ProtocolError
from actors.envs.unity.settings import UnitySettings
from volley_core.statistics import Statistic, merge_statistics

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le

_MESSAGE_HEADER = struct.Struct("<16si")
_RESOLUTION, _QUALITY_LEVEL, _TIME_SCALE, _TARGET_FRAME_RATE, _CAPTURE_FRAME_RATE = range(5)
_NUMBER, _SAMPLER = 0, 1
_UNIFORM, _GAUSSIAN, _MULTIRANGE = 0, 1, 2
_REDUCTIONS: dict[int, Literal["latest", "sum"]] = {1: "latest", 2: "sum"}

Receiver = Callable[[str, Statistic], None]


def engine_messages(unity: UnitySettings, fast: bool) -> bytes:
    """The settings for training if `fast`, and otherwise real time.

    The capture frame rate unties the engine from the clock.
    """
    payloads = [
        struct.pack("<if", _TIME_SCALE, unity.time_scale if fast else 1.0),
        struct.pack("<ii", _TARGET_FRAME_RATE, unity.target_frame_rate if fast else -1),
        struct.pack("<ii", _CAPTURE_FRAME_RATE, unity.capture_frame_rate if fast else 0),
    ]
    if fast and (unity.width or unity.height):
        payloads.append(struct.pack("<iii", _RESOLUTION, unity.width or 84, unity.height or 84))
    if fast and unity.quality_level is not None:
        payloads.append(struct.pack("<ii", _QUALITY_LEVEL, unity.quality_level))
    return b"".join(pack_message(ENGINE, payload) for payload in payloads)


def parameter_messages(values: Mapping[str, Parameter], seeds: random.Random) -> bytes:
    """Each sampler gets a seed of its own, or all would draw the same sequence."""
    return b"".join(
        pack_message(PARAMETERS, struct.pack("<i", len(key)) + key + _pack_parameter(value, seeds))
        for key, value in zip(map(str.encode, values), values.values(), strict=True)
    )


def _pack_parameter(value: Parameter, seeds: random.Random) -> bytes:
    if not isinstance(value, Sampler):
        return struct.pack("<if", _NUMBER, value)
    header = struct.pack("<ii", _SAMPLER, seeds.randrange(2**31))
    if value.uniform:
        return header + struct.pack("<iff", _UNIFORM, *value.uniform)
    if value.gaussian:
        return header + struct.pack("<iff", _GAUSSIAN, *value.gaussian)
    bounds = [bound for pair in value.ranges for bound in pair]
    return header + struct.pack(f"<ii{len(bounds)}f", _MULTIRANGE, len(bounds), *bounds)


def pack_message(channel: bytes, payload: bytes) -> bytes:
    return _MESSAGE_HEADER.pack(channel, len(payload)) + payload


def unpack_messages(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields each message's channel and payload."""
    while data:
        size = _MESSAGE_HEADER.size
        channel, length = _MESSAGE_HEADER.unpack_from(data) if len(data) >= size else (b"", -1)
        if not 0 <= length <= len(data) - size:
            raise ProtocolError("sent a side channel message that is cut short")
        yield channel, data[size : size + length]
        data = data[size + length :]


class StatisticsReader:
    """Accumulates a player's statistics, each reduced as it asks. A histogram becomes a mean."""

    def __init__(self) -> None:
        self._totals: dict[str, Statistic] = {}
        self.receivers: Mapping[str, Receiver] = {}
        """Each report under one of these names goes there instead."""

    def read(self, data: bytes) -> None:
        for channel, payload in unpack_messages(data):
            if channel == STATISTICS:
                self._add(payload)

    def take(self) -> dict[str, Statistic]:
        totals, self._totals = self._totals, {}
        return totals

    def _add(self, payload: bytes) -> None:
        length = int.from_bytes(payload[:4], "little")
        if len(payload) < length + 12:
            raise ProtocolError("sent a statistic that is cut short")
        name = payload[4 : 4 + length].decode(errors="replace")
        value, reduction = struct.unpack_from("<fi", payload, 4 + length)
        if not math.isfinite(value):
            return
        report = Statistic(value, 1, _REDUCTIONS.get(reduction, "mean"))
        if name in self.receivers:
            self.receivers[name](name, report)
        else:
            merge_statistics(self._totals, {name: report})
