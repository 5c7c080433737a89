"""Environments and an encoder that are slow or fragile, but can be trained."""

import time
from pathlib import Path

import ray
from filelock import FileLock

from tests.environments import Echo


class SlowAndSingle(Echo):
    """Only one copy can be open at a time, and its first reset in a worker takes long."""

    def __init__(self, lock, first_reset_seconds):
        super().__init__(wait_seconds=0.002)
        self._lock = FileLock(lock, thread_local=False)
        self._lock.acquire(timeout=0)
        self._reset_seconds = first_reset_seconds if ray.is_initialized() else 0

    def reset(self, **arguments):
        time.sleep(self._reset_seconds)
        self._reset_seconds = 0
        return super().reset(**arguments)

    def close(self):
        self._lock.release()


def wearing_out(tally, good_lives):
    """Each worker's copy crashes: the first few after many episodes, and the rest before they end one."""
    if not ray.is_initialized():
        return Echo()
    with Path(tally).open("ab") as file:
        file.write(b".")
        return Echo(crash_at=1000 if file.tell() <= good_lives else 5)


def slow_encoder(shapes):
    """In the learner, its first 32 passes take a fifth of a second each, and use no processor time."""
    from torch import nn

    class Slow(nn.Linear):
        calls = 0

        def forward(self, vector):
            if self.training and ray.is_initialized() and self.calls < 32:
                self.calls += 1
                time.sleep(0.2)
            return super().forward(vector)

    return Slow(shapes[0][0], 8)
