"""TensorBoard events, written with TensorBoard's own package. tensorboardX would import torch."""

import logging
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from volley.reports.reporter import FolderCheck, Reporter
from volley.store.layout import RunFolder
from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, Status

log = logging.getLogger("volley")


class TensorBoard(Reporter):
    """Logs scalars against transitions. The episodes between two statuses are averaged into one point."""

    def __init__(self, folder: RunFolder, check: FolderCheck = lambda: None) -> None:
        self._check = check
        # TensorBoard reads a folder's files in the order of their names.
        self._folder, self._name = folder, f"events.out.tfevents.{time.time():.6f}.volley.{os.getpid()}"
        self._events: list[dict[str, Any]] = []
        self._started = self._failed = False
        self._newest: EpisodeRecord | None = None
        self._episodes, self._score_sum, self._length_sum = 0, 0.0, 0
        # The import takes about a quarter of a second, so it is done while the roles start.
        self._importing = threading.Thread(
            target=import_module, args=["tensorboard.summary.writer.record_writer"]
        )
        self._importing.start()

    def on_episodes(self, episodes: Sequence[EpisodeRecord], status: Status) -> None:
        if episodes := [episode for episode in episodes if not math.isnan(episode.score)]:
            self._newest = episodes[-1]
            self._episodes += len(episodes)
            self._score_sum += sum(episode.score for episode in episodes)
            self._length_sum += sum(episode.length for episode in episodes)

    def on_evaluation(self, evaluation: EvaluationRecord) -> None:
        scalars = {
            "evaluation/mean_score": evaluation.mean_score,
            "evaluation/std_score": evaluation.std_score,
        }
        metrics = {f"evaluation_environment/{name}": value for name, value in evaluation.metrics.items()}
        self._add(evaluation.transitions, scalars | metrics)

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
            "self_play/elo": metrics.elo,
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
                "episode/random_score": status.random_score,
                "episode/length": self._length_sum / self._episodes,
                "episode/noise_scale": self._newest.noise_scale,
                "episode/count": self._newest.episode,
            }
            scalars |= {f"lesson/{setting}": each.lesson for setting, each in status.curricula.items()}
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
            self._queue(file_version="brain.Event:2")
            self._queue(step=step, session_log={"status": "START"})

    def _add(self, step: int, scalars: Mapping[str, float | None]) -> None:
        self._start(step)
        values = [
            {"tag": tag.encode(errors="replace"), "simple_value": value}
            for tag, value in scalars.items()
            if value is not None
        ]
        self._queue(step=step, summary={"value": values})

    def _queue(self, **fields: Any) -> None:
        """Keeps the fields of an `Event` message for the next write."""
        self._events.append({"wall_time": time.time(), **fields})

    def _write(self) -> None:
        events, self._events = self._events, []
        if self._failed or not events:
            return
        self._importing.join()
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._check()
        path = self._folder.tensorboard / self._name
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                for fields in events:
                    RecordWriter(file).write(Event(**fields).SerializeToString())
        except OSError as error:
            # The last record may be incomplete, and TensorBoard could read nothing after it.
            self._failed = True
            log.warning("Cannot write %s: %s. The run goes on without TensorBoard.", path, error.strerror)
