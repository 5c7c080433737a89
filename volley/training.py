"""`volley.train` and `volley.resume`."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from actors.envs.source import EnvArgument
from volley.config.flags import user_overrides
from volley.coordinator.launch import Launcher
from volley.coordinator.loop import Callback
from volley.reports.formatting import closing_summary
from volley.store.reader import Run

log = logging.getLogger("volley")


def train(
    env: EnvArgument,
    *,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume_if_exists: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Trains until a stop rule is met, and returns the saved run.

    `env` is anything that `volley train` takes, or a function that makes an environment. `settings` are
    the command's flags (`run_dir`, `workers`, `target`, `quiet`), any setting by its own name (`gamma=0.95`),
    or whole sections (`learner={"gamma": 0.95}`). `callback` gets the status each second, and stops the run
    by returning a true value. Its last call has the final state and scores, however the run ends. After
    Ctrl-C the run is saved, and KeyboardInterrupt is raised.
    """
    launcher = Launcher(user_overrides(config, settings, "volley.train"), callback, _say_summary)
    return launcher.train(env, overwrite=overwrite, resume_if_exists=resume_if_exists)


def resume(
    run: str | os.PathLike[str],
    *,
    env: EnvArgument | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Continues from the newest checkpoint in a folder or storage. Give `env` if it was a function."""
    return Launcher(user_overrides(None, settings, "volley.resume"), callback, _say_summary).resume(
        os.fspath(run), env
    )


def _say_summary(run: Run) -> None:
    log.info("%s", closing_summary(run.summary, run.path))
