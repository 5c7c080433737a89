"""Keeping a picture of the run current, without holding up the coordinator."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module

from volley.config.report_settings import ReportSettings
from volley.files import write_atomically
from volley.reports.plots.downsampling import ThinnedHistory
from volley.reports.reporter import Reporter
from volley.store.folder import RunFolder
from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, Status

log = logging.getLogger("volley")

# Matplotlib's font and text caches are shared between figures, and are not safe across threads.
_drawing = threading.Lock()


class PictureReporter(Reporter, ABC):
    """Draws the history on disk in a thread, one picture at a time, and once more at the end."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._histories = (
            ThinnedHistory(folder.episodes, EpisodeRecord, limit=4000),
            ThinnedHistory(folder.evaluations, EvaluationRecord, limit=500),
            ThinnedHistory(folder.metrics, MetricsRecord, limit=500),
        )
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="volley-picture")
        self._pending: Future[bytes] | None = None
        self._drawn_at: float | None = None
        self._warned = False

    @abstractmethod
    def interval_seconds(self, status: Status) -> float | None:
        """Time between pictures, or None for only the last."""

    @abstractmethod
    def show(self, png: bytes) -> None:
        """Called on the coordinator's thread."""

    def on_status(self, status: Status) -> None:
        if self._drawn_at is None:
            self._drawn_at = status.seconds
        if self._pending is not None:
            if not self._pending.done():
                return
            self._deliver(self._pending.result)
            self._pending = None
        interval = self.interval_seconds(status)
        if interval is not None and status.seconds - self._drawn_at >= interval:
            self._drawn_at = status.seconds
            self._pending = self._thread.submit(self._draw, status)

    def on_stopping(self) -> None:
        self._thread.submit(import_module, "volley.reports.plots.run_overview")

    def on_end(self, status: Status) -> None:
        self._thread.shutdown()
        self._deliver(lambda: self._draw(status))

    def _deliver(self, picture: Callable[[], bytes]) -> None:
        try:
            self.show(picture())
        except Exception as error:
            # No picture is worth a run.
            if not self._warned:
                log.warning("Cannot draw the run's progress: %s. The run is not affected.", error)
            self._warned = True

    def _draw(self, status: Status) -> bytes:
        # Matplotlib takes most of a second to import, which the start of a run should not wait for.
        from volley.reports.plots.run_overview import overview

        tables = [history.read() for history in self._histories]
        with _drawing:
            return overview(self._folder.path.absolute().name, status, *tables).png()


class ProgressPicture(PictureReporter):
    """`progress.png`."""

    def __init__(self, folder: RunFolder, settings: ReportSettings) -> None:
        super().__init__(folder)
        self._interval_seconds = settings.picture_seconds

    def interval_seconds(self, status: Status) -> float | None:
        return self._interval_seconds

    def show(self, png: bytes) -> None:
        write_atomically(self._folder.picture, png)
