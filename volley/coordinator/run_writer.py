"""Passes a live run's events to its store and its reporters."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from volley.config.schema import RunSettings
from volley.coordinator.evaluation.schedule import Evaluation
from volley.reports.reporter import Reporter
from volley.store.records import Counts, EpisodeRecord, MetricsRecord, Status
from volley.store.run_store import RunStore
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import RunError
from volley_core.policy import policy_format
from volley_core.policy.policy import Policy

UNWRITABLE_SECONDS = 600.0
"""How long a run goes on, holding its history in memory, while its disk is full."""

log = logging.getLogger("volley")


class RunWriter:
    """Decides what is saved when, and lets training go on for a while if a write fails.

    The store hears of each event before the reporters do, because they draw from the history on disk.
    """

    def __init__(
        self,
        store: RunStore,
        reporters: Sequence[Reporter],
        settings: RunSettings,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._reporters, self._settings, self._clock = store, reporters, settings, clock
        self._policies = store.policy_writer
        self._snapshot_periods = self._periods(store.start.counts)
        self._warned = False
        self._unwritable_since: float | None = None

    @property
    def path(self) -> Path:
        return self._store.folder.path

    def add_episodes(self, episodes: Sequence[EpisodeRecord], status: Status) -> None:
        self._store.history.add_episodes(episodes)
        self._tell(lambda reporter: reporter.on_episodes(episodes, status))

    def add_evaluation(
        self, evaluation: Evaluation, *, counts: bool = True, may_be_best: bool = True
    ) -> bool:
        """Returns whether its policy is the run's best, even if that could not be saved.

        Unless it `counts`, its score is not kept with the policy.
        """
        self._store.history.add_evaluation(evaluation.record)
        self._tell(lambda reporter: reporter.on_evaluation(evaluation.record))
        if not (counts and evaluation.in_last_lessons) or evaluation.has_glitch:
            return False
        with self.tolerating_failure():
            self._policies.save_evaluated(evaluation.record, evaluation.policy.data)
        with self.tolerating_failure():
            return may_be_best and self._policies.save_if_best(evaluation.record, evaluation.policy.data)
        return True

    def add_winner(self, policy: PublishedPolicy, elo: float) -> PublishedPolicy:
        """Makes the winner of self-play's matches the best, and returns it with the version that it has then.

        Clients take a new best policy only if its version is higher, so an earlier one gets a new version.
        """
        metadata = self._store.metadata
        score = metadata.scores.get(policy.version)
        with self.tolerating_failure():
            if policy.version < metadata.best_version:
                renewed = replace(Policy.decode(policy.data), version=self._store.reserve_versions()[0])
                policy = PublishedPolicy(renewed.version, policy_format.encode(renewed))
            self._policies.save_winner(policy.version, policy.data, elo, score)
        return policy

    def add_metrics(self, metrics: MetricsRecord) -> None:
        self._store.history.add_metrics(metrics)
        self._tell(lambda reporter: reporter.on_metrics(metrics))

    def save_policy(self, policy: PublishedPolicy | None) -> None:
        if policy is not None:
            with self.tolerating_failure():
                self._policies.save_newest(policy.version, policy.data)

    def keep_policy(self, policy: PublishedPolicy | None, beyond: str = "the last checkpoint") -> None:
        """Saves the policy under a name of its own too, since a less trained one is going to follow it."""
        self.save_policy(policy)
        with self.tolerating_failure():
            self._policies.keep_newest(beyond)

    def save_snapshot_if_due(
        self, policy: PublishedPolicy | None, counts: Counts, *, just_solved: bool
    ) -> None:
        periods = self._periods(counts)
        if policy is not None and (just_solved or periods != self._snapshot_periods):
            self._snapshot_periods = periods
            self.save_snapshot(policy)

    def save_snapshot(self, policy: PublishedPolicy) -> int | None:
        """Returns its number, or None if it could not be saved."""
        with self.tolerating_failure():
            return self._policies.save_snapshot(policy.data)
        return None

    def report(self, status: Status, metrics: MetricsRecord | None) -> None:
        """The periodic report. It raises RunError once the status has been unwritable for too long."""
        self._save_status(status)
        if metrics is not None:
            self.add_metrics(metrics)
        with self.tolerating_failure():
            self._store.write_history()
        self._tell(lambda reporter: reporter.on_status(status))

    def save_essentials(self, policy: PublishedPolicy | None, status: Status) -> None:
        """Saves the policy and the summary ahead of the rest, in case the process is about to be killed."""
        with self.tolerating_failure():
            if policy is not None:
                self._policies.save_newest(policy.version, policy.data, durable=True)
            self._store.save_summary(status)

    def announce_stopping(self) -> None:
        self._tell(lambda reporter: reporter.on_stopping())

    def announce_last_checkpoint(self, status: Status) -> None:
        with self.tolerating_failure():
            self._store.write_history()
            self._tell(lambda reporter: reporter.on_last_checkpoint(status))

    def finish(self, policy: PublishedPolicy | None, status: Status) -> str | None:
        """Completes the run's folder, or raises RunError. Returns why its storage is not complete."""
        store, checkpoints = self._store, self._store.checkpoint_writer
        try:
            if policy is not None:
                self._policies.save_newest(policy.version, policy.data, durable=True)
            store.flush_history()
            store.save_summary(status)
        except OSError as error:
            with self.tolerating_failure():
                store.flush_history()
            raise RunError(
                f"Cannot save the run in {store.folder.path}: {error}. Make room, then resume."
            ) from None
        finally:
            self._tell(lambda reporter: reporter.on_end(status))
        self._save_status(status)
        try:
            checkpoints.copy_to_storage()
            failure = checkpoints.storage_failure
        except OSError as error:
            failure = error
        return None if failure is None else f"Cannot copy the run to {checkpoints.wanted_place}: {failure}."

    @contextmanager
    def tolerating_failure(self) -> Iterator[None]:
        """Turns a failed write into a warning."""
        try:
            yield
        except OSError as error:
            self._warn_once(error)

    def _save_status(self, status: Status) -> None:
        try:
            self._store.save_status(status)
        except OSError as error:
            if self._unwritable_since is None:
                self._warn_once(error)
                self._unwritable_since = self._clock()
            elif self._clock() > self._unwritable_since + UNWRITABLE_SECONDS:
                self._unwritable_since = None
                raise RunError(
                    f"Cannot write in {self._store.folder.path}: {error}. Make room, then resume."
                ) from None
        else:
            self._unwritable_since = None

    def _warn_once(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            log.warning("Cannot write in %s: %s. Training goes on for now.", self._store.folder.path, error)

    def _tell(self, event: Callable[[Reporter], None]) -> None:
        for reporter in self._reporters:
            with self.tolerating_failure():
                event(reporter)

    def _periods(self, counts: Counts) -> tuple[float, float]:
        """How many whole intervals between snapshots have passed, by episodes and by seconds."""
        by_episodes, by_seconds = self._settings.snapshot_episodes, self._settings.snapshot_seconds
        return counts.episodes // (by_episodes or math.inf), counts.seconds // (by_seconds or math.inf)
