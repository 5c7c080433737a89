"""Sends Volley's notices to standard error and to a run's log."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

log = logging.getLogger("volley")


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up each time, because a live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(record.getMessage(), file=sys.stderr, flush=True)


class _LogFile(RotatingFileHandler):
    """Looks its path up for each line, because a run's folder can move."""

    def __init__(self, path: Callable[[], Path]) -> None:
        super().__init__(
            path(), maxBytes=10 * 2**20, backupCount=2, encoding="utf-8", errors="backslashreplace"
        )
        self._path, self._opened = path, path()

    def emit(self, record: logging.LogRecord) -> None:
        if (path := self._path()) != self._opened:
            with suppress(OSError):
                self.baseFilename = str(path.absolute())
                earlier, self.stream, self._opened = self.stream, self._open(), path
                if earlier is not None:
                    earlier.close()
        super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the run, and not with a traceback for each line."""


@contextmanager
def notices(*, quiet: bool = False) -> Iterator[None]:
    """`quiet` shows only warnings."""
    earlier = log.level, log.propagate
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        with _handling(_StandardError(logging.WARNING if quiet else logging.INFO)):
            yield
    finally:
        log.setLevel(earlier[0])
        log.propagate = earlier[1]
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                # Python would try again as it exits, and then replace the run's exit status with 120.
                _discard(stream.fileno())


def discard_closed_output() -> None:
    """Sends standard output and error nowhere if their terminal has gone, so that printing cannot fail."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            _discard(descriptor)


def _discard(descriptor: int) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


@contextmanager
def log_file(path: Callable[[], Path]) -> Iterator[None]:
    handler = _LogFile(path)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    with _handling(handler):
        yield


@contextmanager
def _handling(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
