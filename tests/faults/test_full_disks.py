"""A run's disk or the machine's shared memory runs out of room."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.faults.evidence import (
    ECHO,
    UNHURRIED,
    assert_whole_history,
    committed,
    newest_checkpoint,
    stored_rows,
    waiting,
)
from tests.live import ENVIRONMENTS, Live
from tests.support import require, volley, wait_for
from volley.store.reader import load_run

pytestmark = pytest.mark.long

OFTEN = ("--workers", 1, "--set", "checkpoint.interval_seconds=0.5")


def require_mounts():
    allowed = sys.platform == "linux" and subprocess.run(["unshare", "--mount", "true"]).returncode == 0
    require(allowed, "mounting a tmpfs needs root")


def fill(ballast):
    with suppress(OSError), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))


@pytest.fixture
def folder(tmp_path):
    """A run's, on a disk of 16 MiB. The command's output goes to a roomy one."""
    require_mounts()
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    (disk / "run").mkdir()
    (tmp_path / "run").symlink_to(disk / "run")
    yield tmp_path / "run"
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_old_replay_gives_way_to_the_learners_state(folder):
    wide = (f"{ENVIRONMENTS}:Pays", "--set", "env.kwargs.size=500")
    with Live(folder, "train", *wide, "--run-dir", folder, *UNHURRIED, *OFTEN) as run:
        run.until(lambda status: status["replay_size"] > 6000)
        wait_for(lambda: "short of disk space" in run.output)
        # Something else takes the rest. A live run would keep freeing room for it, until no replay is left.
        with run.paused():
            fill(folder.resolve().with_name("ballast"))
        before = committed(folder)[-1]
        wait_for(lambda: max(committed(folder), default=0) > before + 2)
        assert run.end(signal.SIGTERM) == 143
        assert "checkpoints need 201.6 MB of disk" in run.output
        assert run.output.count("short of disk space") == 1
    summary, checkpoint = load_run(folder).summary, newest_checkpoint(folder)
    assert checkpoint.manifest.progress.counts.updates == summary.updates
    replay = load_run(folder).replay().to_table(["policy_version"])["policy_version"].to_pylist()
    # Warm-up's rows are the oldest, and have version 0.
    assert (1000 < len(replay) < 4000, min(replay) > 0) == (True, True)
    assert volley("resume", folder, "--max-episodes", summary.episodes + 20).returncode == 0
    assert_whole_history(folder)


def test_a_disk_that_stays_full_harms_no_earlier_state(folder):
    ballast = folder.resolve().with_name("ballast")
    with Live(folder, "train", ECHO, "--run-dir", folder, *UNHURRIED, *waiting(0.005), *OFTEN) as run:
        run.until(lambda status: status["updates"])
        before = wait_for(lambda: committed(folder))[-1]
        wait_for(lambda: fill(ballast) or "No space left" in run.output)
        assert "running" in volley("status", folder).stdout
        run.process.terminate()
        wait_for(lambda: fill(ballast) or run.process.poll() is not None, 180)
        assert run.end() == 1
        assert "Make room, then resume" in run.output
        assert "Traceback" not in run.output
    checkpoint = newest_checkpoint(folder)
    assert checkpoint.number >= before

    ballast.unlink()
    limit = checkpoint.manifest.progress.counts.episodes + 20
    assert volley("resume", folder, "--max-episodes", limit).returncode == 0
    assert_whole_history(folder)


def test_shared_memory_that_fills_up_costs_nothing(tmp_path):
    require_mounts()
    folder = tmp_path / "run"
    mount = 'mount -t tmpfs -o size=600m tmpfs /dev/shm && exec "$0" "$@"'
    own_memory = f"os.execvp('unshare', ['unshare', '--mount', 'sh', '-c', {mount!r}, *sys.argv[1:]])"
    # The state is too large to travel inside a call, and Ray has had nothing as large before the end.
    flags = ("--set", "learner.critic_hidden=256,256", "--set", "checkpoint.interval_seconds=none")
    train = ("train", ECHO, "--run-dir", folder, "--workers", 1, *UNHURRIED, *flags)
    with Live(folder, *train, before=own_memory) as run:
        updates = run.until(lambda status: status["updates"])["updates"]
        shared_memory = Path(f"/proc/{run.process.pid}/root/dev/shm")
        assert shared_memory.stat().st_dev != Path("/dev/shm").stat().st_dev
        fill(shared_memory / "ballast")
        run.until(lambda status: status["updates"] > updates + 100)
        assert run.end(signal.SIGTERM) == 143
        assert run.status()["restarts"] == 0
    checkpoint = newest_checkpoint(folder)
    assert checkpoint.manifest.progress.counts.updates == run.summary()["updates"]
    assert len(stored_rows(checkpoint)) > 500
