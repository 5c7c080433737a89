"""Prints the rows per second into and out of TorchRL's RayReplayBuffer, for each size of call."""

import json
import time
from collections.abc import Callable
from functools import partial

import ray
import torch
from torchrl.data import LazyTensorStorage, RayReplayBuffer

SECONDS = 2.0


def rate(call: Callable[[], object], rows: int) -> float:
    call()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        call()
        calls += 1
    return calls * rows / (time.perf_counter() - began)


def main() -> None:
    ray.init(include_dashboard=False)
    torch.set_num_threads(1)
    replay = RayReplayBuffer(storage=partial(LazyTensorStorage, 1_000_000))
    rates = {}
    for rows in (256, 4096):
        # One plain tensor, which it moves faster than a TensorDict of fields.
        rates[f"in {rows}"] = rate(partial(replay.extend, torch.rand(rows, 73)), rows)
        rates[f"out {rows}"] = rate(partial(replay.sample, rows), rows)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
