"""Every use of a private name of Ray's. Look here first when a new release of Ray breaks something."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar
from unittest.mock import patch

import psutil
import ray
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray._common.usage.usage_constants import KUBERAY_ENV
from ray._common.utils import get_system_memory
from ray._private import accelerators, node, ray_constants, services, utils, worker

ResultT = TypeVar("ResultT")

_patch = partial(patch.object, create=True)
"""A name that a newer Ray has dropped must not stop a user's run. The tests fail when one is gone."""


@contextmanager
def minimal_local_instance() -> Iterator[None]:
    """Inside this block, `ray.init` listens on loopback only, and starts no process that a run never uses."""
    with (
        # Ray read the environment variable of the same meaning when it was imported.
        _patch(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The dashboard's head, the autoscaler's monitor and the relay of workers' output are Python processes
        # that each take most of a second to start.
        _patch(node.Node, "start_api_server", _do_nothing),
        _patch(node.Node, "start_monitor", _do_nothing),
        _patch(node.Node, "start_log_monitor", _do_nothing),
        # Told that its extras are missing, Ray starts its agent without metrics, which nothing here would
        # read, and which cost seconds at the start and a twentieth of a core afterwards.
        _patch(utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield


@contextmanager
def quiet_driver() -> Iterator[None]:
    """Inside this block, `ray.init` uploads nothing, and starts no thread that prints."""
    with (
        # Under `uv run`, Ray would upload the current folder.
        _patch(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray would print a paragraph on standard output for each process that dies. The log gets the cause.
        _patch(worker, "listen_error_messages", _do_nothing),
    ):
        yield


def init_in(folder: Path, **options: Any) -> None:
    """Starts a local instance of Ray that keeps its sockets and logs in `folder`."""
    ray.init("local", _temp_dir=str(folder), **options)


def call_in_actor(actor: Any, function: Callable[[object], ResultT]) -> "ray.ObjectRef[ResultT]":
    """Runs a function in the process of a Ray actor. Its argument is the actor's instance."""
    return actor.__ray_call__.remote(function)


def in_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def find_address() -> str:
    """The address that `auto` stands for: RAY_ADDRESS, a live local cluster's, or the last one started."""
    services.find_gcs_addresses.cache_clear()  # type: ignore[attr-defined]
    return services.get_ray_address_from_environment("auto", None)


def is_head(resources: Mapping[str, float]) -> bool:
    """Whether these are the resources of the head node."""
    return HEAD_NODE_RESOURCE_NAME in resources


def has_autoscaler() -> bool:
    """Whether anything adds nodes to the cluster. This has to run on the head node.

    Ray does not publish that. Every head runs a monitor, of either version of the autoscaler, which only
    watches unless it is given a config. KubeRay turns the monitor off exactly when it runs an autoscaler,
    which it does in a container of its own.
    """
    session = ray.get_runtime_context().get_session_name()
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        is_monitor = any("autoscaler" in word and Path(word).name == "monitor.py" for word in words)
        if is_monitor and any(session in word for word in words):
            return any(word.startswith("--autoscaling-config") for word in words)
    return KUBERAY_ENV in os.environ


def gpu_maker() -> Literal["nvidia", "apple", "other"]:
    """Whose devices Ray counts as this node's GPUs. It takes any that were only declared for NVIDIA's."""
    manager: object = accelerators.get_accelerator_manager_for_resource("GPU")
    if manager is accelerators.NvidiaGPUAcceleratorManager:
        return "nvidia"
    return "apple" if manager is accelerators.AppleGPUAcceleratorManager else "other"


def cpu_count() -> int:
    """This machine's CPUs, or its container's share of them."""
    return int(utils.get_num_cpus(override_docker_cpu_warning=True))


def memory_limit_bytes() -> int:
    """This machine's memory, or its container's limit."""
    return get_system_memory()


def _do_nothing(*_: object, **__: object) -> None:
    pass
