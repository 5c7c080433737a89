"""TD3 updates per second, at batch 256 with 17 observations and 6 actions. It needs only torch and NumPy.

python -m benchmarks.updates
"""

import statistics
import time

import numpy as np
import torch

from benchmarks.harness import peer, show
from learner.assembly import build_rule
from learner.hyperparameters import ActorShape, Hyperparameters
from learner.pipeline import Pipeline
from protos.roles import Sample
from protos.spec import vector_sensors
from protos.transitions import TransitionLayout, float_columns

LAYOUT = TransitionLayout(1, 17, 6)
WIDTHS = (128, 256)
SECONDS = 2.0
ROUNDS = 3


def td3(width: int) -> Hyperparameters:
    return Hyperparameters(ActorShape((width, width)), (width, width))


def update_rate(
    hyper: Hyperparameters,
    layout: TransitionLayout = LAYOUT,
    device: str = "cpu",
    *,
    graph: bool = False,
    threads: int = 1,
) -> float:
    """Through the learner's own buffers, so the copying and normalising of each fetch are included."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    sensors = vector_sensors([(layout.observation_size,)])
    pipeline = Pipeline(build_rule(hyper, sensors, layout, torch.device(device), seed=0), graph=graph)
    sample = Sample(layout.zeros(hyper.batches * hyper.batch_size))
    values = float_columns(sample.rows)
    values[:] = np.random.default_rng(0).random(values.shape)
    pipeline.submit(sample)
    pipeline.drain()
    began, updates = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        pipeline.submit(sample)
        updates += hyper.batches
    pipeline.drain()
    return updates / (time.perf_counter() - began)


def against_sb3() -> None:
    """One thread is what a learner has beside its workers. Two are the best that either side can do."""
    for device, threads in [("cpu", 1), ("cpu", 2), *([("cuda", 1)] if torch.cuda.is_available() else [])]:
        for width in WIDTHS:
            hyper, ours, theirs = td3(width), [], []
            for _ in range(ROUNDS):
                theirs.append(float(peer("sb3_updates", width, device, threads, SECONDS).output))
                ours.append(update_rate(hyper, device=device, graph=device == "cuda", threads=threads))
            rate, their_rate = statistics.median(ours), statistics.median(theirs)
            target = "1.5" if device == "cpu" else "5"
            measure = f"TD3 updates/s, width {width}, {device}, threads {threads}; SB3"
            show(measure, rate, their_rate, rate / their_rate, target)


def main() -> None:
    ways = [("cpu", False), *([("cuda", False), ("cuda", True)] if torch.cuda.is_available() else [])]
    for width in WIDTHS:
        for device, graph in ways:
            rate = update_rate(td3(width), device=device, graph=graph)
            print(f"width {width}, {device}{' graph' * graph}: {rate:,.0f} updates/s")
    if len(ways) == 1:
        print("No CUDA device, so the GPU path was skipped.")


if __name__ == "__main__":
    main()
