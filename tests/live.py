"""A `volley` command that runs beside a test."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP

import psutil

from tests.support import VOLLEY, alive, wait_for

ENVIRONMENTS = Path(__file__).with_name("environments.py")
SMALL = (
    *("--set", "learner.actor_hidden=32,32", "--set", "learner.critic_hidden=32,32"),
    *("--set", "learner.batch_size=64", "--set", "replay.warmup=500", "--set", "replay.capacity=50000"),
    *("--set", "replay.min_samples_per_insert=8", "--set", "report.picture=false"),
    *("--set", "learner.batches_per_fetch=32", "--set", "learner.atoms=8"),
)
"""Settings for tests in which what is learnt does not matter."""


class Live:
    """On leaving the block, ends whatever is left of the command and everything that it started."""

    def __init__(self, folder, *arguments, before=None, **options):
        """`before` is Python to run first. A `preexec_fn` would fork, which gRPC may not survive."""
        self.folder = Path(folder)
        self._output = self.folder.with_name(f"{self.folder.name}.output")
        self._seen = set()
        command = [VOLLEY, *map(str, arguments)]
        if before:
            script = f"import os, sys; {before}; os.execv(sys.argv[1], sys.argv[1:])"
            command = [sys.executable, "-c", script, *command]
        with self._output.open("w") as output:
            options = {"stdout": output, "stderr": output} | options
            self.process = subprocess.Popen(command, start_new_session=True, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._note_descendants()
        self.process.kill()
        self.process.wait()
        for process in self._seen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        print(self.output)

    @property
    def output(self):
        return self._output.read_text()

    def status(self):
        with suppress(FileNotFoundError):
            return json.loads((self.folder / "status.json").read_text())
        return None

    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def until(self, condition, seconds=180):
        """The first status of the running command that meets the condition."""

        def met():
            assert self.process.poll() is None, self.output
            status = self.status()
            return status if status and status["state"] == "running" and condition(status) else None

        status = wait_for(met, seconds)
        self._note_descendants()
        return status

    def survives(self, role, blow=SIGKILL):
        """Strikes one process of the role, and waits for training to go on with another in its place."""
        before = self.until(lambda status: pids(status, role))
        victim, strength = pids(before, role)[0], len(pids(before, role))
        os.kill(victim, blow)
        replaced = self.until(
            lambda status: (
                len(set(pids(status, role)) - {victim}) == strength
                and status["workers"] == status["workers_wanted"]
            )
        )
        assert replaced["restarts"] > before["restarts"]
        wait_for(lambda: not alive(victim))
        growing = ("transitions", "updates", "weights_version")
        return self.until(lambda status: all(status[name] > replaced[name] for name in growing))

    def end(self, signal=None, seconds=180):
        """Returns the exit status, once every process that the command was seen to start has gone."""
        self._note_descendants()
        if signal is not None:
            self.process.send_signal(signal)
        code = self.process.wait(seconds)
        wait_for(lambda: not any(process.is_running() and alive(process.pid) for process in self._seen))
        return code

    def signal_every_process(self, signal):
        """As systemd and Slurm do. The command itself comes last, so it has no head start."""
        self._note_descendants()
        for process in self._seen:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal)
        self.process.send_signal(signal)

    @contextmanager
    def paused(self):
        """As a laptop's sleep does. The command itself wakes first, to find its roles silent."""
        self.signal_every_process(SIGSTOP)
        yield
        self.process.send_signal(SIGCONT)
        self.signal_every_process(SIGCONT)

    def _note_descendants(self):
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self._seen |= set(psutil.Process(self.process.pid).children(recursive=True))


def pids(status, role):
    return [process["pid"] for process in status["processes"] if process["role"] == role]


def on_hang_up(handler):
    """Sets what a command would otherwise inherit from whatever started the tests, such as nohup."""
    return f"import signal; signal.signal(signal.SIGHUP, signal.{handler})"
