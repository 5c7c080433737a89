"""The learner's side of replay, without the transport: it plans requests to shards, and merges replies."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_server.limiter import Limiter
from replay_server.settings import ReplaySettings
from replay_server.shard import Reply, Request
from volley_core.arrays import Floats, Ints
from volley_core.roles import Sample
from volley_core.transitions import as_bytes, from_bytes


class FetchPlanner:
    """`merge` takes the replies to one `plan`. Several plans may be under way."""

    def __init__(self, settings: ReplaySettings, fetch_rows: int, seed: int, window: int = 1) -> None:
        self.limiter = Limiter(settings, fetch_rows)
        self.received_bytes = 0
        self._settings, self._fetch_rows, self._window = settings, fetch_rows, window
        self._random = np.random.default_rng(seed)
        self._inserted = np.zeros(settings.shards, np.int64)
        self._masses = np.zeros(settings.shards)
        self._answering = settings.shards
        self._feedback: list[list[tuple[Ints, Floats]]] = [[] for _ in range(settings.shards)]
        self._origins: dict[int, tuple[Ints, Ints]] = {}
        # A ticket from the planner that this one replaces must not match: its shards may be gone.
        self._ticket = secrets.randbits(62)

    def plan(self) -> list[Request]:
        """A request for each shard. They ask for no rows while the learner has to wait."""
        counts, shares = np.zeros_like(self._inserted), self._masses / (self._masses.sum() or 1)
        if self.limiter.may_sample():
            counts = self._window * self._random.multinomial(self._fetch_rows // self._window, shares)
            self.limiter.sampled += self._fetch_rows
        credits = self._inserted + self.limiter.headroom() / max(self._answering, 1)
        feedback, self._feedback = self._feedback, [[] for _ in self._feedback]
        return list(map(Request, counts.tolist(), credits.tolist(), map(tuple, feedback), shares.tolist()))

    def merge(self, replies: Sequence[Reply | None], updates: int) -> Sample | None:
        """Takes each shard's reply, or None for a lost shard."""
        answered = {shard: reply for shard, reply in enumerate(replies) if reply is not None}
        before = self._inserted.sum()
        self._masses[:] = 0
        for shard, reply in answered.items():
            # Ray may serve two requests out of order.
            self._inserted[shard] = max(self._inserted[shard], reply.inserted)
            self._masses[shard] = reply.mass
            self.received_bytes += reply.nbytes
        self._answering = len(answered)
        self.limiter.observe(sum(r.size for r in answered.values()), int(self._inserted.sum() - before))
        parts = {shard: reply for shard, reply in answered.items() if len(reply.rows)}
        if sum(len(reply.rows) for reply in parts.values()) < self._fetch_rows:
            return None
        # Shuffled, so that every batch draws on all shards. With windows it does anyway.
        shuffles = len(parts) > 1 and self._window == 1
        order = self._random.permutation(self._fetch_rows) if shuffles else slice(None)
        dtype = next(iter(parts.values())).rows.dtype
        rows = from_bytes(_joined([as_bytes(reply.rows) for reply in parts.values()])[order], dtype)
        if not self._settings.prioritised:
            return Sample(rows)
        shards = np.repeat(list(parts), [len(reply.rows) for reply in parts.values()])[order]
        ids = _joined([reply.ids for reply in parts.values()])[order]
        probabilities = _joined([reply.probabilities for reply in parts.values()])[order]
        self._ticket += 1
        self._origins[self._ticket] = shards, ids
        return Sample(rows, self._importance_weights(probabilities, updates), self._ticket)

    def reprioritise(self, ticket: int, errors: Floats) -> None:
        """Queues a sample's TD errors for the next requests."""
        if ticket in self._origins:
            shards, ids = self._origins.pop(ticket)
            for shard, feedback in enumerate(self._feedback):
                feedback.append((ids[shards == shard], errors[shards == shard]))

    def _importance_weights(self, probabilities: np.ndarray, updates: int) -> Floats:
        """(N · P)^-β, scaled to a mean of 1 so that priorities leave the learning rate's meaning alone."""
        weights = probabilities ** -self._settings.importance_exponent_at(updates)
        return (weights / weights.mean()).astype(np.float32)


def _joined(arrays: list[Any]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
