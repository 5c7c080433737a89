"""Redrawing the image of a run's progress in a thread, so that the coordinator does not wait for it."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from volley.config.report_settings import ReportSettings
from volley.files import write_atomically
from volley.priority import lower_priority
from volley.reports.plots.downsampling import DownsampledHistory
from volley.reports.plots.metric_curves import scored_as_now
from volley.reports.reporter import FolderCheck, Reporter
from volley.store.behaviour_folders import behaviour_folders
from volley.store.layout import RunFolder
from volley.store.records import EpisodeRecord, EvaluationRecord, MetricsRecord, State, Status

log = logging.getLogger("volley")

# Matplotlib's font and text caches are shared between figures, and are not safe across threads.
_matplotlib_lock = threading.Lock()


class ImageReporter(Reporter, ABC):
    """Draws the history on disk at intervals and at the end. Only one drawing is under way at a time."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._histories: dict[Path, list[DownsampledHistory]] = {}
        self._executor = ThreadPoolExecutor(1, "volley-progress-image", initializer=lower_priority)
        self._importing: Future[object] | None = None
        self._last: dict[tuple[State, Path], Future[bytes]] = {}
        """The drawing that was begun for the end, by the state and the folder that it shows."""
        self._pending: Future[bytes] | None = None
        self._drawn_at: float | None = None
        self._warned = False

    @abstractmethod
    def interval_seconds(self, status: Status) -> float | None:
        """The time between drawings, or None to draw only at the end."""

    @abstractmethod
    def show(self, png: bytes) -> None:
        """Displays or saves a finished image. It is called on the coordinator's thread."""

    def on_status(self, status: Status) -> None:
        if status.updates:
            self._import_matplotlib()
        if self._drawn_at is None:
            self._drawn_at = status.seconds
        if self._pending is not None:
            if not self._pending.done():
                return
            self._show_or_warn(self._pending.result)
            self._pending = None
        interval = self.interval_seconds(status)
        if interval is not None and status.seconds - self._drawn_at >= interval:
            self._drawn_at = status.seconds
            self._pending = self._executor.submit(self._draw, status)

    def on_stopping(self) -> None:
        self._import_matplotlib()

    def on_last_checkpoint(self, status: Status) -> None:
        self._last = {(status.state, self._folder.path): self._executor.submit(self._draw, status)}

    def on_end(self, status: Status) -> None:
        self._executor.shutdown()
        drawn = self._last.get((status.state, self._folder.path))
        self._show_or_warn(drawn.result if drawn else lambda: self._draw(status))

    def _import_matplotlib(self) -> None:
        """It takes most of a second, which neither the start of a run nor its end should wait for."""
        if self._importing is None:
            self._importing = self._executor.submit(import_module, "volley.reports.plots.run_overview")

    def _read_history(self, path: Path) -> list[pa.Table]:
        if path not in self._histories:
            folder = RunFolder(path)
            self._histories[path] = [
                DownsampledHistory(folder.episodes, EpisodeRecord, limit=4000),
                DownsampledHistory(folder.evaluations, EvaluationRecord, limit=500),
                DownsampledHistory(folder.metrics, MetricsRecord, limit=500),
            ]
        episodes, evaluations, metrics = (history.read() for history in self._histories[path])
        return [scored_as_now(episodes, path), scored_as_now(evaluations, path), metrics]

    def _show_or_warn(self, draw: Callable[[], bytes]) -> None:
        try:
            self.show(draw())
        except Exception as error:
            # A failure to draw must not end the run.
            if not self._warned:
                log.warning("Cannot draw the run's progress: %s. The run is not affected.", error)
            self._warned = True

    def _draw(self, status: Status) -> bytes:
        from volley.reports.plots.run_overview import draw_behaviours, draw_overview

        path = self._folder.path
        name = path.absolute().name
        with _matplotlib_lock:
            if not status.behaviours:
                return draw_overview(name, status, *self._read_history(path)).png()
            histories = {each: self._read_history(folder) for each, folder in behaviour_folders(path).items()}
            return draw_behaviours(name, status, histories).png()


class ProgressImage(ImageReporter):
    """Keeps `progress.png` up to date."""

    def __init__(
        self, folder: RunFolder, settings: ReportSettings, check: FolderCheck = lambda: None
    ) -> None:
        super().__init__(folder)
        self._check = check
        self._interval_seconds = settings.picture_seconds

    def interval_seconds(self, status: Status) -> float | None:
        return self._interval_seconds

    def show(self, png: bytes) -> None:
        self._check()
        write_atomically(self._folder.picture, png)
