import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT, alive, wait_for
from volley.cluster.embedded import embedded_ray, ray_environment
from volley_core.errors import RunError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray starts its processes as usual")

HOLD_RAY = """
from volley.cluster.embedded import embedded_ray

with embedded_ray(0) as logs:
    print(logs.parents[1], flush=True)
    input()
"""


def test_the_displays_key_is_not_sought_in_rays_scratch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "real"))
    monkeypatch.delenv("XAUTHORITY", raising=False)
    assert ray_environment(tmp_path)["XAUTHORITY"] == str(tmp_path / "real" / ".Xauthority")


def test_a_raylet_that_dies_as_it_starts_gives_its_cause_and_leaves_no_process():
    before = set(psutil.Process().children())
    # No file can be made in /proc, not even by root.
    with pytest.raises(RunError, match=r"(?s)could not start.*plasma"), ExitStack() as stack:
        stack.enter_context(embedded_ray(0, _plasma_directory="/proc"))
    assert set(psutil.Process().children()) <= before


@linux_only
def test_a_raylet_that_dies_before_it_opens_its_log_gives_its_status(monkeypatch):
    monkeypatch.setattr("ray._private.services.RAYLET_EXECUTABLE", "/bin/false")
    with pytest.raises(RunError, match=r"could not start.*status 1"), ExitStack() as stack:
        stack.enter_context(embedded_ray(0))


@linux_only
def test_ray_starts_without_the_fork_that_grpc_may_not_survive():
    forks = []
    os.register_at_fork(before=lambda: forks.append(True))
    with embedded_ray(0):
        assert not forks


@linux_only
def test_ray_dies_with_its_owner_when_every_python_is_killed(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", HOLD_RAY], cwd=ROOT, env=variables, **pipes) as owner:
        link = Path(owner.stdout.readline().decode().strip())
        children = psutil.Process(owner.pid).children()
        services = [each for each in children if each.name() in ("raylet", "gcs_server")]
        [janitor] = set(children) - set(services)
        janitor.kill()
        owner.kill()
    try:
        assert len(services) == 2
        wait_for(lambda: not any(alive(each.pid) for each in services), 10)
    finally:
        for each in services:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        link.unlink()
        link.parent.rmdir()
