"""Lets work that only watches a run give way to the learner and the workers."""

import os
import sys

NICENESS = 5
"""On a contested core such work gets about a quarter, which is enough not to look like a hang."""


def lower_priority() -> None:
    """Applies to the calling thread, and to the threads and processes that it starts. It cannot be undone.

    Only Linux keeps a priority for each thread, so elsewhere this does nothing.
    """
    if sys.platform == "linux":
        os.nice(NICENESS)
