"""How the coordinator tells the outside what happens."""

from collections.abc import Sequence

from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, Status


class Reporter:
    """Override the events of interest. They come on the coordinator's thread, so they must be quick."""

    def on_episodes(self, episodes: Sequence[EpisodeRecord], status: Status) -> None:
        """Episodes were scored: up to thousands at a time. `status` is the last one given."""

    def on_evaluation(self, evaluation: EvaluationRecord) -> None:
        """An evaluation finished."""

    def on_metrics(self, metrics: MetricsRecord) -> None:
        """A row was added to the metrics."""

    def on_status(self, status: Status) -> None:
        """About once a second."""

    def on_stopping(self) -> None:
        """Training is over, and the last evaluation and checkpoint are still to come."""

    def on_end(self, status: Status) -> None:
        """Once, however the run ended, when its folder is complete."""
