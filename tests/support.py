"""Waiting, skipping and running the command, for all tests."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("VOLLEY_TEST_DATA", ROOT.parent / "shared" / "data"))
VOLLEY = str(Path(sys.executable).with_name("volley"))


def require(available, reason):
    """Skips the test, except in CI, where everything must run."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def unit_bounds(actions):
    """A policy's low and high bounds, for that many actions in [-1, 1]."""
    return ((-1.0,) * actions,), ((1.0,) * actions,)


def values_of(statistics):
    return {name: statistic.value for name, statistic in statistics.items()}


def wait_for(condition, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def volley(*arguments, timeout=300, **options):
    """Runs the installed command to its end."""
    command = [VOLLEY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
