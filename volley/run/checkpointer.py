"""Takes a live run's checkpoints, on a thread so that training never waits, and puts replay back."""

import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError

from protos.errors import RunError
from replay_server.shard import Slice
from volley.planning import Plan
from volley.run.crew import Crew
from volley.store.checkpoints import Checkpoints, Progress
from volley.store.mirror import Mirror

SLICE_BYTES = 16 * 2**20

log = logging.getLogger("volley")


class Checkpointer:
    def __init__(self, plan: Plan, crew: Crew, checkpoints: Checkpoints, mirror: Mirror | None) -> None:
        self._settings, self._layout = plan.config.checkpoint, plan.layout
        self._timeout_seconds = plan.config.cluster.hang_seconds
        self._crew, self._checkpoints, self._mirror = crew, checkpoints, mirror
        self._interval_seconds = self._settings.interval_seconds or math.inf
        self._due = time.monotonic() + self._interval_seconds
        self._thread: threading.Thread | None = None
        self._abandon = threading.Event()

    def restore(self, replay: Iterable[Slice]) -> None:
        """Deals a checkpoint's rows out to the shards, however many there are now."""
        shards, count, dealt = self._crew.shards, len(self._crew.shards), 0
        for part in replay:
            shares = [slice((index - dealt) % count, None, count) for index in range(count)]
            parts = [
                Slice(part.rows[s], None if part.priorities is None else part.priorities[s]) for s in shares
            ]
            try:
                ray.get([shard.handle.restore.remote(p) for shard, p in zip(shards, parts, strict=True)])
            except RayError as error:
                raise RunError(f"A shard was lost while replay was restored. Resume again. {error}") from None
            dealt += len(part.rows)

    def is_due(self) -> bool:
        busy = self._thread is not None and self._thread.is_alive()
        return not busy and time.monotonic() >= self._due and self._crew.learner.started

    def begin(self, progress: Progress) -> None:
        self._due = time.monotonic() + self._interval_seconds
        self._thread = threading.Thread(
            target=self._save, args=(progress,), name="volley-checkpoint", daemon=True
        )
        self._thread.start()

    def finish(self, progress: Progress) -> None:
        """Gives up any checkpoint under way, and takes the last one."""
        self.close()
        self._save(progress, last=True)

    def close(self) -> None:
        if self._thread is not None:
            self._abandon.set()
            self._thread.join()
            self._abandon.clear()

    def _save(self, progress: Progress, *, last: bool = False) -> None:
        """The last one does without the learner or without shards, as the run would have, but not both."""
        crew, state, began = self._crew, None, time.monotonic()
        try:
            with suppress(RayError, RunError) if last and crew.task.state else nullcontext():
                state = self._get(crew.learner.handle.state.remote())
            crew.task = replace(crew.task, state=state or crew.task.state)
            if crew.task.state is None:
                return
            if self._mirror is not None:
                # First, so that the history in storage is never shorter than a checkpoint there says.
                self._mirror.push()
            replay = self._slices(skip_lost=last and state is not None) if self._settings.replay else ()
            folder = self._checkpoints.save(progress, self._layout, crew.task.state, replay)
            log.debug("Saved %s in %.2f s", folder, time.monotonic() - began)
        except (OSError, RayError, RunError) as error:
            if not self._abandon.is_set():
                cause = (
                    error if isinstance(error, OSError) else "the learner or a shard did not give its state"
                )
                log.warning("A checkpoint could not be saved: %s. Earlier ones are unharmed.", cause)

    def _slices(self, *, skip_lost: bool) -> Iterator[Slice]:
        """From each shard in turn, oldest first. Newer rows make up for any overwritten meanwhile."""
        most_rows = max(1, SLICE_BYTES // self._layout.row_bytes)
        cursors: dict[Any, tuple[int, int | None]] = {shard.handle: (0, None) for shard in self._crew.shards}
        while cursors:
            for shard, (first_id, left) in list(cursors.items()):
                try:
                    part: Slice = self._get(shard.slice.remote(first_id, min(most_rows, left or most_rows)))
                except ActorDiedError:
                    if not skip_lost:
                        raise
                    log.warning("The last checkpoint lacks the transitions of a shard that was lost.")
                    del cursors[shard]
                    continue
                left = (left or part.shard_size) - len(part.rows)
                cursors[shard] = part.next_id, left
                if not (left and len(part.rows)):
                    del cursors[shard]
                if len(part.rows):
                    yield part

    def _get(self, answer: "ray.ObjectRef[Any]") -> Any:
        deadline = time.monotonic() + self._timeout_seconds
        while not self._abandon.is_set() and time.monotonic() < deadline:
            if ray.wait([answer], timeout=0.1)[0]:
                return ray.get(answer)
        raise RunError("no answer")
