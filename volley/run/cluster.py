"""The Ray cluster that a run uses: connecting to it, what it can hold, and where each role goes."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants, state
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from protos.errors import InputError
from volley.config.schema import ClusterSettings, Config
from volley.shadowing import INTERNAL_PACKAGES

MOST_DEFAULT_WORKERS = 8
WORKER_BYTES = 150 * 2**20


class Cluster:
    def __init__(self, config: Config, logs: Path | None) -> None:
        self.logs = logs
        """Embedded Ray's own logs."""
        self.embedded = logs is not None
        self.home_node = ray.get_runtime_context().get_node_id()
        self._settings = config.cluster
        self._waits = config.cluster.wait_for_nodes
        if self._waits is None:
            self._waits = not self.embedded and bool(state.state.get_max_resources_from_cluster_config())
        device, has_gpu = config.learner.device, ray.cluster_resources().get("GPU", 0) >= 1
        if device == "cuda" and not (has_gpu or self._waits):
            where = "this machine" if self.embedded else "the cluster"
            raise InputError(f"--device cuda was given, but Ray finds no GPU on {where}. Use --device auto.")
        self._gpus = int(device == "cuda" or (device == "auto" and has_gpu))

    def default_workers(self) -> int:
        if self.embedded:
            return local_workers(self._settings)
        cpus = self._settings.cpus or ray.available_resources().get("CPU", 0)
        return max(1, min(MOST_DEFAULT_WORKERS, int((cpus - 1) / (self._settings.cpus_per_worker or 1))))

    def check_room(self, workers: int, *, running: bool = False) -> None:
        """Refuses what Ray would wait for in silence. Before the run starts, only free resources count."""
        if self.embedded:
            return check_local_room(workers)
        if self._waits:
            return None
        each = self._settings.cpus_per_worker
        by_node = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        resources = ray.cluster_resources() if running else ray.available_resources()
        free, needed = resources.get("CPU", 0), 1 + workers * each
        if needed > free or (each and workers > sum(cpus // each for cpus in by_node)):
            raise InputError(
                f"{workers} workers at {each:g} CPU each and the learner need {needed:g} CPUs, but the "
                f"cluster has {free:g} to give, on nodes of {', '.join(f'{cpus:g}' for cpus in by_node)}. "
                "Use fewer workers, lower cluster.cpus_per_worker, or set cluster.wait_for_nodes=true."
            )
        if self._gpus > resources.get("GPU", 0):
            raise InputError(
                "The learner needs 1 GPU, and the cluster has 0 free. Free one, or use --device cpu."
            )
        return None

    def check_memory(self, shard_bytes: int, shards: int) -> None:
        if not (self.embedded or self._waits):
            by_node = [node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]]
            if shards > sum(memory // shard_bytes for memory in by_node):
                raise _too_big(shard_bytes * shards, sum(by_node), f"the cluster's {len(by_node)} nodes have")

    def options(
        self, role: str, *, at_home: bool = False, memory: int = 0, again: bool = False
    ) -> dict[str, Any]:
        """For a Ray actor. `again` marks a replacement."""
        options: dict[str, Any] = {"num_cpus": 0, "max_restarts": 0, "max_task_retries": 0}
        if role == "learner":
            # After the loss of a node, workers may hold every CPU that is left.
            options |= {"num_gpus": self._gpus, "num_cpus": 0 if self.embedded or again else 1}
        elif at_home:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(self.home_node, soft=False)
        elif not self.embedded:
            options["scheduling_strategy"] = "SPREAD"
            options |= {
                "num_cpus": self._settings.cpus_per_worker if role == "worker" else 0,
                "memory": memory,
            }
        return options


@contextmanager
def connect(config: Config, processes: int) -> Iterator[Cluster]:
    """Uses the Ray that this process already has, or the given cluster, or starts one with `processes`."""
    if ray.is_initialized():
        yield Cluster(config, None)
        return
    address = cluster_address(config.cluster)
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as stack:
        with _neutral_surroundings():
            if address is None:
                from volley.run.embedded import embedded_ray

                logs = stack.enter_context(embedded_ray(processes, **options))
            else:
                logs = None
                stack.callback(ray.shutdown)
                _join(address, options)
        yield Cluster(config, logs)


def cluster_address(settings: ClusterSettings) -> str | None:
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return settings.address or ("auto" if in_job else None)


def is_local(settings: ClusterSettings) -> bool:
    return cluster_address(settings) is None and not ray.is_initialized()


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
        raise _too_big(replay_bytes, available, "this machine has")


def _too_big(needed: float, available: float, holder: str) -> InputError:
    return InputError(
        f"Replay needs {_gib(needed)} of memory, but {holder} {_gib(available)} available. Lower "
        "replay.capacity, or spread it over more nodes with --shards."
    )


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def _join(address: str, options: dict[str, Any]) -> None:
    remedy = "Give the head's HOST:PORT or `auto`, from a node of the cluster, or use `ray job submit`."
    if "://" in address:
        raise InputError(f"The coordinator cannot run through {address}. {remedy}")
    try:
        if address != "auto":
            # Ray would try a dead address for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address, **options)
    except (OSError, ValueError, OverflowError, RuntimeError, RayError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}. {remedy}") from None


@contextmanager
def _neutral_surroundings() -> Iterator[None]:
    """Keeps `ray.init` from passing on a folder that shadows our packages, and from taking SIGTERM."""
    with ExitStack() as stack:
        if any(Path(name).exists() or Path(f"{name}.py").exists() for name in INTERNAL_PACKAGES):
            # Ray puts the driver's current folder first on every worker's path.
            stack.enter_context(chdir(sys.prefix))
        # Under `uv run`, Ray would upload the current folder.
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True))
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        yield
