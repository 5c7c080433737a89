"""TensorBoard events.

The few messages that scalars need are encoded here, because importing tensorboardX imports torch.
"""

import logging
import math
import os
import struct
import time
from collections.abc import Mapping, Sequence
from functools import cache

from volley.reports.reporter import Reporter
from volley.store.folder import RunFolder
from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, Status

# Field numbers in TensorBoard's event.proto and summary.proto.
_FILE_VERSION, _SUMMARY, _SESSION_LOG = 3, 5, 7
_SUMMARY_VALUE, _VALUE_TAG = 1, 1
# Keys of the fields that have no length: (number << 3) | wire type.
_WALL_TIME, _STEP, _SIMPLE_VALUE = b"\x09", b"\x10", b"\x15"
_SESSION_START = b"\x08\x01"
_FLOAT32_MAX = 3.4e38

log = logging.getLogger("volley")


class TensorBoard(Reporter):
    """Scalars against transitions. The episodes between two statuses are averaged into one point."""

    def __init__(self, folder: RunFolder) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        self._file = folder.tensorboard / f"events.out.tfevents.{time.time():.6f}.volley.{os.getpid()}"
        self._records: list[bytes] = []
        self._started = self._failed = False
        self._newest: EpisodeRecord | None = None
        self._episodes, self._score_sum, self._length_sum = 0, 0.0, 0

    def on_episodes(self, episodes: Sequence[EpisodeRecord], status: Status) -> None:
        if episodes:
            self._newest = episodes[-1]
            self._episodes += len(episodes)
            self._score_sum += sum(episode.score for episode in episodes)
            self._length_sum += sum(episode.length for episode in episodes)

    def on_evaluation(self, evaluation: EvaluationRecord) -> None:
        scalars = {
            "evaluation/mean_score": evaluation.mean_score,
            "evaluation/std_score": evaluation.std_score,
        }
        self._add(evaluation.transitions, scalars)

    def on_metrics(self, metrics: MetricsRecord) -> None:
        scalars = {
            "loss/critic": metrics.critic_loss,
            "loss/actor": metrics.actor_loss,
            "throughput/transitions_per_second": metrics.transitions_per_second,
            "throughput/updates_per_second": metrics.updates_per_second,
            "throughput/samples_per_insert": metrics.samples_per_insert,
            "system/replay_size": metrics.replay_size,
            "system/policy_lag": metrics.policy_lag,
            "system/workers": metrics.workers,
        }
        statistics = {f"environment/{name}": value for name, value in metrics.statistics.items()}
        self._add(metrics.transitions, scalars | statistics)

    def on_status(self, status: Status) -> None:
        if self._newest and self._episodes:
            scalars = {
                "episode/score": self._score_sum / self._episodes,
                "episode/mean_score": self._newest.mean_score,
                "episode/lowest_agent_mean": status.lowest_agent_mean,
                "episode/highest_agent_mean": status.highest_agent_mean,
                "episode/length": self._length_sum / self._episodes,
                "episode/noise_scale": self._newest.noise_scale,
                "episode/count": self._newest.episode,
            }
            self._add(self._newest.transitions, scalars)
            self._episodes, self._score_sum, self._length_sum = 0, 0.0, 0
        self._start(status.transitions)
        self._write()

    def on_end(self, status: Status) -> None:
        self.on_status(status)

    def _start(self, step: int) -> None:
        """The start of a session makes TensorBoard forget what an earlier one logged from that step on."""
        if not self._started:
            self._started = True
            self._records.append(_event(0, _field(_FILE_VERSION, b"brain.Event:2")))
            self._records.append(_event(step, _field(_SESSION_LOG, _SESSION_START)))

    def _add(self, step: int, scalars: Mapping[str, float | None]) -> None:
        self._start(step)
        values = (_scalar(tag, value) for tag, value in scalars.items() if value is not None)
        self._records.append(_event(step, _field(_SUMMARY, b"".join(values))))

    def _write(self) -> None:
        records, self._records = self._records, []
        if self._failed or not records:
            return
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(b"".join(records))
        except OSError as error:
            # Nothing after a torn record could be read.
            self._failed = True
            log.warning(
                "Cannot write %s: %s. The run goes on without TensorBoard.", self._file, error.strerror
            )


def _scalar(tag: str, value: float) -> bytes:
    number = struct.pack("<f", math.copysign(math.inf, value) if abs(value) > _FLOAT32_MAX else value)
    return _field(_SUMMARY_VALUE, _field(_VALUE_TAG, tag.encode(errors="replace")) + _SIMPLE_VALUE + number)


def _event(step: int, content: bytes) -> bytes:
    """An Event in TFRecord framing: its length and its bytes, each followed by a checksum."""
    event = _WALL_TIME + struct.pack("<d", time.time()) + _STEP + _varint(step) + content
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord requires."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (0x82F63B78 if entry & 1 else 0) for entry in table]
    return table
