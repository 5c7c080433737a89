"""The interface through which the coordinator reports a run's events."""

from collections.abc import Callable, Sequence

from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, Status

FolderCheck = Callable[[], object]
"""Called just before a write, so that the run's `RunFolder` points to a place that is still its own."""


class Reporter:
    """Receives a run's events. The methods are called on the coordinator's thread, so they must be quick."""

    def on_episodes(self, episodes: Sequence[EpisodeRecord], status: Status) -> None:
        """Episodes were scored, up to thousands at a time. `status` is the most recent status."""

    def on_evaluation(self, evaluation: EvaluationRecord) -> None:
        """An evaluation finished."""

    def on_metrics(self, metrics: MetricsRecord) -> None:
        """A row was added to the metrics."""

    def on_status(self, status: Status) -> None:
        """Called about once a second."""

    def on_stopping(self) -> None:
        """Training is over, and the last evaluation and checkpoint are still to come."""

    def on_last_checkpoint(self, status: Status) -> None:
        """The history is complete, and the run will end with this status unless that checkpoint fails."""

    def on_end(self, status: Status) -> None:
        """Called once, however the run ended, when its folder is complete."""
