"""Starts processes that outlast signals to this one's group, but not this process."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_DIE_WITH_PARENT = """
import ctypes, os, sys

PR_SET_PDEATHSIG, SIGKILL = 1, 9
_, parent, *command = sys.argv
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL)
if os.getppid() == int(parent):
    os.execvp(command[0], command)
"""


@contextmanager
def shielded_from(*signals: str) -> Iterator[None]:
    """Processes that start inside this block, and theirs, never get the signals of these names.

    This process still gets them, at the latest afterwards.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[name] for name in signals])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, earlier)
        yield


def spawn_without_fork(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Does on Linux what Ray's `preexec_fn` does: the process ignores Ctrl-C, and dies with this one.

    Any `preexec_fn` makes `subprocess` fork. While a gRPC channel or server is open, gRPC then starts threads
    in the child, which abort one child in a hundred when their descriptors are closed.
    """
    launcher = [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, str(os.getpid())]
    options.pop("preexec_fn", None)
    with shielded_from("SIGINT"):
        return subprocess.Popen([*launcher, *command], **options)
