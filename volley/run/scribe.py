"""Writes a live run's folder, and tells the reporters what happens."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path

from protos.errors import RunError
from volley.config.schema import RunSettings
from volley.files import write_atomically
from volley.reports.reporter import Reporter
from volley.store.folder import RunFolder
from volley.store.ledger import Ledger
from volley.store.records import Counts, EvaluationRecord, Status, Summary

UNWRITABLE_SECONDS = 600.0
"""How long a run goes on, holding its history in memory, while its disk is full."""

log = logging.getLogger("volley")


class Scribe:
    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        reporters: Sequence[Reporter],
        run: RunSettings,
        start: Counts,
    ) -> None:
        self._folder, self._ledger, self._reporters, self._settings = folder, ledger, reporters, run
        self._saved_version = 0
        self._snapshots = max(folder.snapshot_numbers(), default=0)
        self._snapshot_periods = self._periods(start)
        self._failing_since: dict[object, float] = {}

    def tell(self, event: Callable[[Reporter], None]) -> None:
        for reporter in self._reporters:
            with self.tolerating(reporter):
                event(reporter)

    def save_status(self, status: Status) -> None:
        with self.tolerating("status"):
            _write_json(self._folder.status, asdict(status))

    def save_summary(self, status: Status) -> None:
        summary = {
            field.name: value for field, value in zip(fields(Summary), asdict(status).values(), strict=False)
        }
        _write_json(self._folder.summary, summary, durable=True)

    def save_policy(self, version: int, policy: bytes, *, durable: bool = False) -> None:
        if policy and (durable or version > self._saved_version):
            write_atomically(self._folder.policy, policy, durable=durable)
            self._saved_version = version

    def save_if_best(self, evaluation: EvaluationRecord, policy: bytes) -> bool:
        best = self._ledger.identity.best_evaluation
        if best is not None and evaluation.mean_score < best:
            return False
        with self.tolerating("best"):
            write_atomically(self._folder.best, policy, durable=True)
            self._ledger.record(best_evaluation=evaluation.mean_score, best_version=evaluation.policy_version)
        return True

    def snapshot(self, policy: bytes, counts: Counts, *, anyway: bool = False) -> None:
        """Keeps a numbered copy if one is due."""
        periods = self._periods(counts)
        if policy and (anyway or periods != self._snapshot_periods):
            self._snapshot_periods = periods
            with self.tolerating("snapshot"):
                self._folder.snapshots.mkdir(exist_ok=True)
                write_atomically(self._folder.snapshot(self._snapshots + 1), policy)
                self._snapshots += 1

    @contextmanager
    def tolerating(self, what: object) -> Iterator[None]:
        """Lets training go on for a while when `what` cannot be written."""
        try:
            yield
        except OSError as error:
            if not self._failing_since:
                log.warning("Cannot write in %s: %s. Training goes on for now.", self._folder.path, error)
            since = self._failing_since.setdefault(what, time.monotonic())
            if what == "status" and time.monotonic() > since + UNWRITABLE_SECONDS:
                del self._failing_since[what]
                raise RunError(
                    f"Cannot write in {self._folder.path}: {error}. Make room, then resume."
                ) from None
        else:
            if what == "status":
                self._failing_since.pop(what, None)

    def _periods(self, counts: Counts) -> tuple[float, float]:
        by_episodes, by_seconds = self._settings.snapshot_episodes, self._settings.snapshot_seconds
        return counts.episodes // (by_episodes or math.inf), counts.seconds // (by_seconds or math.inf)


def _write_json(path: Path, values: dict[str, object], *, durable: bool = False) -> None:
    write_atomically(path, json.dumps(values, indent=2).encode() + b"\n", durable=durable)
