"""Replay in a repeatable run. It changes only between iterations, so neither side's speed matters."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import ray
from ray.exceptions import RayActorError

from replay_server.clients import ReplayReader, ReplayWriter
from replay_server.ray_actor import ShardActor, ShardReport
from volley_core.loop import Answer, StatusRequest, Vitals
from volley_core.roles import Sample
from volley_core.transitions import Transitions


@dataclass(frozen=True)
class EndIteration(StatusRequest):
    """Tells a shard that the workers and the learner have finished."""


class LockstepShardActor(ShardActor):
    """Sets an iteration's chunks aside until it ends. Then it inserts them by worker, and reports."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._chunks: list[tuple[int, Transitions]] = []

    async def set_aside(self, worker: int, rows: Transitions) -> None:
        self._chunks.append((worker, rows))

    async def poll(self, request: StatusRequest) -> Answer[ShardReport]:
        if not isinstance(request, EndIteration):
            return Answer(Vitals(), None)
        if self._open.is_set():
            for _, rows in sorted(self._chunks, key=itemgetter(0)):
                self._shard.insert(rows)
                self._received += len(rows)
            self._chunks.clear()
        return await super().poll(request)


class LockstepWriter(ReplayWriter):
    """Waits until the shard has each chunk. The iterations are all the flow control that it needs."""

    def __init__(self, shards: Sequence[Any], worker: int, whole_episodes: bool = False) -> None:
        super().__init__(shards, worker, whole_episodes)
        self._worker = worker

    def _send(self, shard: Any, rows: Transitions) -> None:
        with suppress(RayActorError):
            ray.get(shard.set_aside.remote(self._worker, rows))


class LockstepReader(ReplayReader):
    """Has one request under way, since shards may serve two in either order, and none between iterations."""

    @property
    def is_asking(self) -> bool:
        return bool(self._pending)

    def has_answer(self) -> bool:
        if not self._pending:
            self._send_request()
        return self._has_replies()

    def fetch(self, updates: int) -> Sample | None:
        sample = self._merge_replies(updates)
        if self._planner.limiter.may_sample():
            self._send_request()
        return sample
