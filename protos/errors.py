"""The errors that users see. Each message says what was wrong, what was found and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class VolleyError(Exception):
    """A failure with a message for the user. The command line shows it with no traceback."""

    exit_status = 1


class InputError(VolleyError, ValueError):
    """Something that the user gave cannot be used."""

    exit_status = 2


class EnvError(VolleyError):
    """An environment or its player crashed, hung or broke its protocol."""


class RunError(VolleyError):
    """A run could not go on."""


def describe_error(error: Exception) -> str:
    """Someone else's error, to quote in a message."""
    return f"{type(error).__name__}: {error}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known name, or nothing if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def unknown_behaviour(holder: str, behaviour: str | None, known: list[str]) -> InputError:
    """For a name that is none of the `known`, or for none where one is needed."""
    listed = ", ".join(known)
    if behaviour is None:
        return InputError(
            f"{holder} has several behaviours: {listed}. Name one, as in --behaviour {known[0]}."
        )
    return InputError(
        f"{holder} has no behaviour {behaviour!r}. It has {listed}.{suggestion(behaviour, known)}"
    )
