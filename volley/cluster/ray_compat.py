"""Every use of a private name of Ray's. Look here first when a new release of Ray breaks something."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar
from unittest.mock import patch

import psutil
import ray
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray._common.usage.usage_constants import KUBERAY_ENV
from ray._common.utils import get_system_memory
from ray._private import accelerators, node, ray_constants, services, state, utils, worker

from volley.cluster.spawning import spawn_without_fork
from volley_core.errors import RunError

ResultT = TypeVar("ResultT")

_raylet: Any = ray._raylet
"""Ray's compiled module, whose type stub lists few of its names."""

_patch = partial(patch.object, create=True)
"""A name that a newer Ray has dropped must not stop a user's run. The tests fail when one is gone."""

KNOWN_RAYLET = "2.61."
"""The release of Ray that `_start_raylet` is known to work with, on Linux. Any other starts as usual."""
FIRST_PROCESSES = 4
"""The hub, a shard, the learner and a worker."""
REGISTER_SECONDS = 300.0
"""Ray itself gives a new node 30 s, which a virtual machine on a busy host can overrun."""
WORKING_FOLDERS = "working_dir_files"
"""The folder in which Ray unpacks each job's --working-dir."""
_UNUSED_PORT = -1
_RAYLET_VARIABLES = {
    # An agent's standard input is then a pipe, which closes when the raylet ends.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    # The raylet often tries its object store a moment too soon, and by default then sleeps for a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
}


@contextmanager
def minimal_local_instance() -> Iterator[None]:
    """Inside this block, `ray.init` listens on loopback only, and starts no process that a run never uses."""
    on_failure = ExitStack()
    start = partial(_start_undoably, on_failure, services.start_ray_process)
    with (
        on_failure,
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
        _patch(services, "start_ray_process", partial(_start_process, start)),
        _patch(services, "ConsolePopen", spawn_without_fork) if sys.platform == "linux" else nullcontext(),
    ):
        yield
        on_failure.pop_all()


@contextmanager
def quiet_driver() -> Iterator[None]:
    """Inside this block, `ray.init` uploads nothing, starts no thread that prints, and leaves SIGTERM be."""
    with (
        # Under `uv run`, Ray would upload the current folder.
        _patch(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray would print a paragraph on standard output for each process that dies. The log gets the cause.
        _patch(worker, "listen_error_messages", _do_nothing),
        # One handler of SIGTERM would exit at once, and the other would print a stack trace.
        _patch(utils, "set_sigterm_handler", _do_nothing),
        _patch(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


@contextmanager
def plain_trials() -> Iterator[None]:
    """Inside this block, Tune gives its trials no runtime environment, which embedded Ray cannot set up."""
    from ray.tune.execution import class_cache

    with _patch(class_cache, "DEFAULT_ENV_VARS", {}), _patch(class_cache, "ENV_VARS_TO_PROPAGATE", ()):
        yield


def init_in(folder: Path, **options: Any) -> None:
    """Starts a local instance of Ray that keeps its sockets and logs in `folder`."""
    ray.init("local", _temp_dir=str(folder), **options)


def own_output_files() -> list[Path]:
    """Where Ray sends this process's standard output and error. A driver has no such files."""
    own = worker.global_worker
    return [Path(name) for name in (own.get_out_file_path(), own.get_err_file_path()) if name]


def live_jobs() -> set[str]:
    """The ids of the cluster's drivers that are still connected."""
    return {job["JobID"] for job in state.jobs() if not job["IsDead"]}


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


def _start_undoably(undo: ExitStack, start: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A `ray.init` that fails forgets the processes that it has started, so `ray.shutdown` leaves them."""
    started = start(*arguments, **options)
    undo.callback(started.process.wait)
    undo.callback(started.process.kill)
    return started


def _start_process(start: Callable[..., Any], command: list[str], *arguments: Any, **options: Any) -> Any:
    """Starts one of Ray's own processes."""
    is_known = sys.platform == "linux" and ray.__version__.startswith(KNOWN_RAYLET)
    if is_known and arguments == (ray_constants.PROCESS_TYPE_RAYLET,):
        start = partial(_start_raylet, start)
    started = start(command, *arguments, **options)
    if sys.platform != "win32":
        # Ray would ask it to end with SIGTERM, which it blocks, and wait in vain.
        started.process.terminate = partial(_kill_with_workers, started.process.pid)
    return started


def _kill_with_workers(pid: int) -> None:
    """Each worker of the raylet leads a process group, with whatever an environment has left running."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        # It must start no more.
        parent.suspend()
        for child in parent.children():
            for kill in (os.kill, os.killpg):
                with suppress(OSError):
                    kill(child.pid, signal.SIGKILL)
        parent.kill()


def _start_raylet(start: Callable[..., Any], command: list[str], *arguments: Any, **options: Any) -> Any:
    """Starts it with less delay than Ray would."""
    flags = dict(word.partition("=")[::2] for word in command)
    # Ray starts one process per CPU at a time, so on two the learner would wait for the hub and a shard.
    starts = "--maximum_startup_concurrency"
    changes = {starts: str(max(int(flags[starts]), FIRST_PROCESSES))}
    # A hook may give the run a runtime environment, which only the real agent can set up.
    if "RAY_RUNTIME_ENV_HOOK" not in os.environ:
        changes |= _idle_agents(flags)
    command = [word for word in command if word.partition("=")[0] not in changes]
    command += [f"{flag}={value}" for flag, value in changes.items()]
    options["env_updates"] = (options.get("env_updates") or {}) | _RAYLET_VARIABLES
    raylet = start(command, *arguments, **options)
    # Ray looks for the new node after a tenth of a second, and if that is too soon, a whole second later.
    gcs = _raylet.GcsClient(address=flags["--gcs-address"], cluster_id=flags["--cluster-id"])
    deadline = time.monotonic() + REGISTER_SECONDS
    while time.monotonic() < deadline and not gcs.get_all_node_info():
        if (status := raylet.process.poll()) is not None:
            log = Path(flags["--stderr_filepath"])
            said = log.read_text(errors="replace")[:2000] if log.exists() else ""
            raise RunError(f"Ray could not start. Its raylet ended with status {status}. {said}".strip())
        time.sleep(0.01)
    return raylet


def _idle_agents(flags: Mapping[str, str]) -> dict[str, str]:
    """The flags that replace the dashboard's and runtime environments' agents with processes that only wait.

    A run uses neither agent, but the raylet ends if one of them does, and starts no worker until both have
    recorded their ports. Loading the real ones takes seconds.
    """
    for port in (
        _raylet.METRICS_AGENT_PORT_NAME,
        _raylet.METRICS_EXPORT_PORT_NAME,
        _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
        _raylet.RUNTIME_ENV_AGENT_PORT_NAME,
    ):
        _raylet.persist_port(flags["--session_dir"], flags["--node_id"], port, _UNUSED_PORT)
    idle = subprocess.list2cmdline([sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"])
    return {"--dashboard_agent_command": idle, "--runtime_env_agent_command": idle}


def _do_nothing(*_: object, **__: object) -> None:
    pass
