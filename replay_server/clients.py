"""The two clients of the shard actors: one for workers and one for the learner.

Neither repeats a call that fails. The coordinator replaces a lost shard, and hands out new clients.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, TypeVar

import ray
from ray.exceptions import ActorDiedError, RayActorError, RayError, RayTaskError

from replay_server.fetching import FetchPlanner
from replay_server.settings import ReplaySettings
from replay_server.shard import Reply
from replay_server.supplying import Supplier
from volley_core.arrays import Floats
from volley_core.deliveries import Delivery
from volley_core.episode_links import split_by_episode
from volley_core.roles import Flow, ReplayCopy, Sample
from volley_core.transitions import Transitions, has_frames

CHUNKS_IN_FLIGHT = 2
FRAME_ROWS_PER_TURN = 2000
SMALL_FETCH_ROWS = 1024
"""A smaller fetch is used up in less than a round trip, so four are kept on their way instead of two."""
WAIT_SECONDS = 0.1
SHORTEST_PAUSE_SECONDS = 0.002

AnswerT = TypeVar("AnswerT")


class ReplayWriter:
    """Sends chunks to the shards in turn.

    A frame that two chunks share is held once only if both are in one shard, so those have longer turns.
    With `whole_episodes` there are no turns: each episode has its shard, and a chunk is split between them.
    """

    def __init__(self, shards: Sequence[Any], first: int = 0, whole_episodes: bool = False) -> None:
        self._shards, self._turn, self._whole_episodes = list(shards), first, whole_episodes
        self._most_in_flight = CHUNKS_IN_FLIGHT
        self._rows_left_in_turn = 0
        self._in_flight: dict[ray.ObjectRef[Any], Any] = {}

    def has_room(self, timeout_seconds: float) -> bool:
        if (due := len(self._in_flight) - self._most_in_flight + 1) > 0:
            for answer in ray.wait(list(self._in_flight), num_returns=due, timeout=timeout_seconds)[0]:
                shard = self._in_flight.pop(answer)
                try:
                    ray.get(answer)
                except ActorDiedError:
                    self._shards = [other for other in self._shards if other is not shard]
                except RayActorError:
                    # Out of reach from here, perhaps only for a moment, so no replacement may ever come.
                    time.sleep(timeout_seconds)
        if not self._shards:
            time.sleep(timeout_seconds)
        return bool(self._shards) and len(self._in_flight) < self._most_in_flight

    def insert(self, rows: Transitions) -> None:
        if self._whole_episodes:
            parts = split_by_episode(rows, len(self._shards))
            self._most_in_flight = CHUNKS_IN_FLIGHT + max(len(parts) - 1, 0)
        else:
            parts = {self._turn_for(rows): rows}
        for index, part in parts.items():
            self._send(self._shards[index], part)

    def _send(self, shard: Any, rows: Transitions) -> None:
        self._in_flight[shard.insert.remote(rows)] = shard

    def _turn_for(self, rows: Transitions) -> int:
        if self._rows_left_in_turn <= 0:
            self._turn += 1
            self._rows_left_in_turn = FRAME_ROWS_PER_TURN if has_frames(rows) else 0
        self._rows_left_in_turn -= len(rows)
        return self._turn % len(self._shards)


class ReplayReader:
    """Keeps fetches, or orders for the learner's copy, on their way while the learner works."""

    def __init__(
        self, shards: Sequence[Any], settings: ReplaySettings, fetch_rows: int, seed: int, window: int = 1
    ) -> None:
        self._shards = shards
        self._arguments = shards, settings, fetch_rows, seed, window
        self._planner = FetchPlanner(settings, fetch_rows, seed, window)
        self._supplier = Supplier(self._planner.limiter, len(shards), fetch_rows)
        self._pending: deque[list[ray.ObjectRef[Reply]]] = deque()
        self._most_pending = 4 if fetch_rows < SMALL_FETCH_ROWS else 2
        self._orders: dict[int, Future[Delivery]] = {}
        self._held = True
        self._pause_seconds = SHORTEST_PAUSE_SECONDS
        self._held_seconds = self._fetch_seconds = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        # Made anew where it arrives, because arrays that travel through Ray arrive read-only.
        return type(self), self._arguments

    @property
    def flow(self) -> Flow:
        limiter = self._planner.limiter
        counts = (limiter.size, limiter.warm, limiter.inserted, limiter.sampled)
        received_bytes = self._planner.received_bytes + self._supplier.received_bytes
        return Flow(*counts, self._held_seconds, self._fetch_seconds, received_bytes)

    def fetch(self, updates: int) -> Sample | None:
        began, held, sample = time.monotonic(), self._held, None
        self._request()
        if self._has_replies():
            sample = self._merge_replies(updates)
            if sample is not None:
                self._pause_seconds = SHORTEST_PAUSE_SECONDS
            elif not self._planner.limiter.may_sample():
                self._pause()
            self._request()
        self._count_wait(began, held)
        return sample

    def reprioritise(self, ticket: int, errors: Floats) -> None:
        self._planner.reprioritise(ticket, errors)

    def supply(self, copy: ReplayCopy) -> bool:
        """It waits for no shard while the learner may go on, so a slow or lost one holds up nothing."""
        began, supplier, limiter = time.monotonic(), self._supplier, self._planner.limiter
        held = not limiter.may_sample()
        if held or not copy.is_ready:
            wait(self._orders.values(), WAIT_SECONDS, FIRST_COMPLETED)
        answered = [shard for shard, answer in self._orders.items() if answer.done()]
        deliveries = {shard: _unless_lost(self._orders.pop(shard).result) for shard in answered}
        supplier.receive(copy, deliveries)
        granted = supplier.grant(copy)
        if granted:
            self._pause_seconds = SHORTEST_PAUSE_SECONDS
        elif answered and not any(each and len(each.rows) for each in deliveries.values()):
            self._pause()
        for shard, actor in enumerate(self._shards):
            if shard not in self._orders:
                self._orders[shard] = actor.deliver.remote(copy.order(shard), supplier.credit(shard)).future()
        self._count_wait(began, held)
        return granted

    def _pause(self) -> None:
        """The longer workers take, the less often it is worth asking."""
        time.sleep(self._pause_seconds)
        self._pause_seconds = min(2 * self._pause_seconds, WAIT_SECONDS)

    def _count_wait(self, began: float, held: bool) -> None:
        if held:
            self._held_seconds += time.monotonic() - began
        else:
            self._fetch_seconds += time.monotonic() - began

    def _request(self) -> None:
        """While the learner has to wait, one request for no rows keeps the counts and the credit current."""
        while len(self._pending) < (self._most_pending if self._planner.limiter.may_sample() else 1):
            self._send_request()

    def _send_request(self) -> None:
        requests = self._planner.plan()
        self._held = not any(request.rows for request in requests)
        self._pending.append([s.serve.remote(r) for s, r in zip(self._shards, requests, strict=True)])

    def _has_replies(self) -> bool:
        """Waits briefly for those to the oldest request."""
        return not ray.wait(self._pending[0], num_returns=len(self._shards), timeout=WAIT_SECONDS)[1]

    def _merge_replies(self, updates: int) -> Sample | None:
        replies = [_unless_lost(partial(_reply, answer)) for answer in self._pending.popleft()]
        return self._planner.merge(replies, updates)


def _reply(answer: "ray.ObjectRef[Reply]") -> Reply:
    return ray.get(answer)


def _unless_lost(answer: Callable[[], AnswerT]) -> AnswerT | None:
    try:
        return answer()
    except RayTaskError:
        raise
    except RayError:
        return None
