"""One trial: an ordinary run, whose coordinator lives in a process that Ray Tune has started."""

import os
import signal
import time
import traceback
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volley.config.overrides import Overrides, assigned_values, value_overrides
from volley.coordinator.launch import Launcher
from volley.coordinator.roles.env_factory import EnvFactory
from volley.coordinator.signals import Signals
from volley.store.free_folders import is_running
from volley.store.layout import RunFolder
from volley.store.records import Status
from volley.store.storage import place_within
from volley.sweeps.grid import Trial
from volley_core.errors import VolleyError

RELEASE_SECONDS = 15.0


class StopRequest:
    """Passes the signal that the sweep has received to its trials. They run on its node, so a file does."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def send(self, number: signal.Signals) -> None:
        self._file.write_text(number.name)

    def received(self) -> signal.Signals | None:
        with suppress(FileNotFoundError, KeyError):
            return signal.Signals[self._file.read_text()]
        return None


@dataclass(frozen=True)
class TrialTask:
    """Runs a trial in Tune's process for it. Its fields are the same for all trials."""

    env: EnvFactory
    shared: tuple[Overrides, ...]
    stop: StopRequest

    def run(self, trial: Trial) -> str | None:
        """Starts or resumes the trial. It returns why that failed, since Tune would retry if it raised."""
        signals = Signals()
        try:
            if self.stop.received() is None:
                self._train(trial, signals)
        except (KeyboardInterrupt, SystemExit):
            # That is how a run passes a signal on, once it has saved.
            return None if signals.received else traceback.format_exc().rstrip()
        except VolleyError as error:
            return str(error)
        except Exception:
            return traceback.format_exc().rstrip()
        return None

    def _train(self, trial: Trial, signals: Signals) -> None:
        def pass_on_stop(status: Status) -> None:
            # A run that is ending does not call this, so a stop never costs it its last evaluation.
            if status.state == "running":
                signals.received = self.stop.received()

        wait_for_release(trial.path)
        source, _ = self.env.unpack()
        own: dict[str, Any] = {"run.seed": trial.seed, "run.dir": trial.path}
        if (storage := assigned_values(self.shared).get("checkpoint.storage")) is not None:
            own["checkpoint.storage"] = place_within(storage, trial.path.name)
        overrides = (*trial.combination.over(self.shared), value_overrides(own, "the sweep"))
        launcher = Launcher(overrides, pass_on_stop, signals=signals, concludes=True)
        # Nobody would see its progress, and its notices are in its log too.
        nowhere = Path(os.devnull).open("w", encoding="utf-8", errors="replace")  # noqa: SIM115
        with nowhere, redirect_stderr(nowhere):
            launcher.train(source.factory or source.name, resume_if_exists=True)


def wait_for_release(path: Path) -> None:
    """The trials of a killed sweep hold their folders for a few seconds more, until they find Ray gone."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while path.is_dir() and is_running(RunFolder(path)) and time.monotonic() < deadline:
        time.sleep(0.1)
