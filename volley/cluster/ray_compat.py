"""Every use of a private name of Ray's. Look here first when a new release of Ray breaks something."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import ray
from ray._common.utils import get_system_memory
from ray._private import node, ray_constants, state, utils, worker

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


def has_autoscaler() -> bool:
    return bool(state.state.get_max_resources_from_cluster_config())


def cpu_count() -> int:
    """This machine's CPUs, or its container's share of them."""
    return int(utils.get_num_cpus(override_docker_cpu_warning=True))


def memory_limit_bytes() -> int:
    """This machine's memory, or its container's limit."""
    return get_system_memory()


def _do_nothing(*_: object, **__: object) -> None:
    pass
