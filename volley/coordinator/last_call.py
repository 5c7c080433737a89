"""Calls a run's callback once more when the run has ended."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from volley.coordinator.loop import Callback
from volley.store.records import Status
from volley_core.errors import VolleyError, describe_error

log = logging.getLogger("volley")


@contextmanager
def last_call(callback: Callback | None, status: Callable[[], Status]) -> Iterator[None]:
    """Gives the callback the last status, however the run in the `with` block ends."""
    try:
        yield
    except BaseException as error:
        try:
            if callback is not None:
                callback(_ended_by(error, status()))
        except Exception as own:
            # That must not hide why the run ended.
            log.warning("The callback's last call failed: %s", describe_error(own))
        raise
    if callback is not None:
        callback(status())


def _ended_by(error: BaseException, status: Status) -> Status:
    """A run that was cut short, or could not be saved, has not said so in its status."""
    if isinstance(error, Exception) and status.state != "failed":
        reason = str(error) if isinstance(error, VolleyError) else describe_error(error)
        return replace(status, state="failed", reason=reason)
    return replace(status, state="stopped", reason="an interruption") if status.state == "running" else status
