"""Sends Volley's notices to standard error and to a run's log."""

import logging
import sys
from collections.abc import Iterator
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


@contextmanager
def log_file(path: Path) -> Iterator[None]:
    handler = _LogFile(path, maxBytes=10 * 2**20, backupCount=2, encoding="utf-8", errors="backslashreplace")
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
