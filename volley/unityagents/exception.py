"""The exceptions that notebooks catch."""

from protos.errors import VolleyError


class UnityException(VolleyError):
    """The base of the other three."""


class UnityEnvironmentException(UnityException):
    """The environment could not start, has failed or is closed."""


class UnityActionException(UnityException):
    """A step was asked for with the wrong actions, or at the wrong time."""


class UnityTimeOutException(UnityException):
    """The player did not connect or answer in time."""
