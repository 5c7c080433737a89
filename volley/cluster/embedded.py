"""A Ray instance on this machine for one run or sweep. It listens on loopback only, and contacts nothing."""

import os
import re
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import ray

from volley.cluster import ray_compat
from volley.cluster.spawning import shielded_from
from volley_core.janitor import Janitor
from volley_core.logs import cap_files, keep_capped

OBJECT_STORE_BYTES = 512 * 2**20

# Ray reads its token once per process, so every instance that this process starts has the same one.
_TOKEN = secrets.token_hex(32)

_SCRATCH_VARIABLE = "VOLLEY_EMBEDDED_RAY"
_AGENT = re.compile(r"ray::\w+Agent|[/\\]agent\.py|[/\\]agent[/\\]main\.py")


def ray_environment(home: Path) -> dict[str, str]:
    """Prepares `home`, and returns the variables under which Ray's processes start."""
    # Without this file in its HOME, Ray's head asks cloud metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_bytes(b"{}")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return threads | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        # A player with cameras needs the display's key, which is in the real HOME.
        "XAUTHORITY": os.environ.get("XAUTHORITY", str(Path.home() / ".Xauthority")),
        # Otherwise an environment's sets of strings would have another order in each run.
        "PYTHONHASHSEED": "0",
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # By default Ray's actors give way to every other program on the machine.
        "RAY_worker_niceness": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }


@contextmanager
def embedded_ray(processes: int, **options: object) -> Iterator[Path]:
    """Starts Ray with that many processes ready for roles. Yields the folder of its logs."""
    with ExitStack() as stack:
        scratch, folders = stack.enter_context(_scratch_folder())
        # A closing terminal, systemd and Slurm signal every process, and the last checkpoint needs Ray alive.
        with shielded_from("SIGHUP", "SIGTERM"):
            janitor = Janitor(folders)
            stack.callback(janitor.dismiss)
            stack.callback(ray.shutdown)
            variables = ray_environment(scratch) | {_SCRATCH_VARIABLE: str(scratch)}
            with patch.dict(os.environ, variables), ray_compat.minimal_local_instance():
                ray_compat.init_in(
                    scratch,
                    num_cpus=processes,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    **options,
                )
        # When the head dies with the coordinator, Ray's agents spend minutes trying to tell the head so. On
        # macOS the head stays too, since Ray would end it with SIGTERM.
        janitor.watch(services := list(_services()))
        _reserve_object_store(services)
        logs = _logs_in(scratch)
        stack.callback(keep_capped([*logs.glob("raylet.*"), *logs.glob("gcs_server.*")]).set)
        yield logs


def enclosing_logs() -> Path | None:
    """In a process of embedded Ray, as a sweep's trial is, the folder of its logs."""
    scratch = os.environ.get(_SCRATCH_VARIABLE)
    return _logs_in(Path(scratch)) if scratch else None


def keep_output(files: Iterable[Path], folder: Path) -> None:
    """Copies what the roles and their environments printed out of embedded Ray's scratch folder."""
    for file in files:
        with suppress(OSError), file.open("rb") as stream:
            # Ray marks each file with lines of its own, which start with a colon.
            if any(line.strip() and not line.startswith(b":") for line in stream):
                copy = shutil.copyfile(file, folder / f"ray-{file.name.rpartition('-')[2]}")
                cap_files([copy])


def _logs_in(scratch: Path) -> Path:
    return scratch / "session_latest" / "logs"


@contextmanager
def _scratch_folder() -> Iterator[tuple[Path, list[Path]]]:
    """Yields a path to a new folder in TMPDIR, and the folders that were made for that.

    The paths of Ray's sockets must be ASCII, and at most about 100 characters. So the path is a short link.
    """
    scratch = Path(tempfile.mkdtemp(prefix="volley-"))
    folders = [scratch]
    for parent in ("/tmp", "/dev/shm"):
        with suppress(OSError):
            folders.append(Path(tempfile.mkdtemp(prefix="volley-", dir=parent)))
            link = folders[-1] / "ray"
            link.symlink_to(scratch)
            scratch = link
            break
    try:
        yield scratch, folders
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _reserve_object_store(pids: Iterable[int]) -> None:
    """Otherwise a process dies when the store grows into a /dev/shm that has filled since.

    Ray's own preallocation writes to every page, which can take a virtual machine many seconds.
    """
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        with suppress(OSError):
            if link.readlink().name.startswith("plasma"):
                with link.open("r+b") as store:
                    os.posix_fallocate(store.fileno(), 0, OBJECT_STORE_BYTES)


def _services() -> Iterator[int]:
    """The pids of Ray's own processes. They stay valid while Ray runs, because Ray ends when one does."""
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            if process.name().startswith(("raylet", "gcs_server")):
                yield process.pid
                yield from (
                    each.pid for each in process.children() if _AGENT.search(" ".join(each.cmdline()))
                )
