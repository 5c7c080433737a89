"""What this machine can hold, when a run has no cluster."""

import os

import psutil
import ray

from protos.errors import InputError
from volley.config.schema import ClusterSettings

MOST_DEFAULT_WORKERS = 8
WORKER_BYTES = 150 * 2**20


def local_workers(settings: ClusterSettings) -> int:
    cpus = settings.cpus or int(ray._private.utils.get_num_cpus(override_docker_cpu_warning=True))
    if not settings.cpus and hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    return max(1, min(MOST_DEFAULT_WORKERS, cpus - 1))


def check_local_room(workers: int) -> None:
    if workers * WORKER_BYTES > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{workers:,} workers need about {_gib(workers * WORKER_BYTES)}, but this machine has "
            f"{_gib(total)}. Use fewer workers, or a cluster."
        )


def check_local_memory(replay_bytes: int) -> None:
    available = min(psutil.virtual_memory().available, ray._common.utils.get_system_memory())
    if replay_bytes > available:
        raise replay_too_big(replay_bytes, available, "this machine has")


def replay_too_big(needed: float, available: float, holder: str) -> InputError:
    return InputError(
        f"Replay needs {_gib(needed)} of memory, but {holder} {_gib(available)} available. Lower "
        "replay.capacity, or spread it over more nodes with --shards."
    )


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
