"""Seeds the global generators of `random`, NumPy and torch, from which many environments and bots draw."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy as np

OpenedT = TypeVar("OpenedT")


def global_generators() -> tuple[object, ...]:
    """The objects whose methods the functions of `random` and `np.random` are."""
    return random.getstate.__self__, np.random.get_state.__self__  # type: ignore[attr-defined]


def open_seeded(open_env: Callable[[], OpenedT], seed: int) -> OpenedT:
    random.seed(seed)
    np.random.seed(seed)
    _seed_torch(seed)
    env = open_env()
    _seed_torch(seed)  # The environment may have been the first to load it.
    return env


@contextmanager
def restoring_generators() -> Iterator[None]:
    """For `open_seeded` in the user's own process."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if (torch := sys.modules.get("torch")) is not None:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def _seed_torch(seed: int) -> None:
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)
