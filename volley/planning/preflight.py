"""Checks that refuse a run before it starts."""

import logging
from pathlib import Path

from actors.envs.interface import Launch
from actors.envs.source import EnvArgument, EnvSource
from actors.evaluate import frame_of
from learner.messages import LearnerTask
from volley.cluster.ray_compat import WORKING_FOLDERS
from volley.config.schema import Config, EvaluationSettings
from volley.store.checkpoints import Checkpoint
from volley.store.inheritance import NETWORK_SETTINGS
from volley.store.storage import is_uri
from volley_core.errors import InputError
from volley_core.files import user_path
from volley_core.spec import EnvSpec
from volley_core.transitions import TransitionLayout

log = logging.getLogger("volley")


def check_agents(agents: str, spec: EnvSpec) -> None:
    """`agents` is the setting learner.agents."""
    if agents != "shared" and spec.out_of_step:
        raise InputError(
            f"--agents {agents} needs a scene whose agents are fixed and in step, but {spec.out_of_step}"
        )


def check_target_evaluation(env: EnvArgument, config: Config) -> None:
    if env == "editor" and config.stop.target_evaluation is not None:
        raise InputError(
            "stop.target_evaluation needs evaluations, but the editor cannot serve an evaluator beside its "
            "worker. Use --target, or train a build."
        )


def check_outlasts_job(place: str | Path) -> None:
    """`place` is where the run keeps its checkpoints."""
    if not is_uri(str(place)) and WORKING_FOLDERS in (path := user_path(place).resolve()).parts:
        raise InputError(
            f"The run would be saved in {path}, but Ray deletes a job's working folder. Give --run-dir or "
            "checkpoint.storage a place outside it, as an absolute path."
        )


def check_resumable(config: Config, spec: EnvSpec, earlier: Config, checkpoint: Checkpoint) -> None:
    """Refuses changes that the checkpoint's networks or transitions could not survive."""
    was, now = earlier.learner, config.learner
    # Only sac's actor network gives deviations.
    for name in ("algo", *NETWORK_SETTINGS) if "sac" in (was.algo, now.algo) else NETWORK_SETTINGS:
        if was.switch(name) != now.switch(name):
            raise InputError(
                f"learner.{name} is {was.switch(name)} in this run's checkpoint, and cannot become "
                f"{now.switch(name)}. Start a new run from this one with --init."
            )
    stored, layout = checkpoint.manifest.layout, TransitionLayout.in_mode(spec, now.agents)
    if stored != layout:
        raise InputError(
            f"The checkpoint has {_sizes(stored)}, but {spec.name} has {_sizes(layout)}. "
            "Use the environment that the run began with."
        )


def _sizes(layout: TransitionLayout) -> str:
    choices = f", with {layout.mask_size} discrete choices" if layout.mask_size else ""
    observations = layout.observation_size + layout.frame_size
    return f"{observations} observations and {layout.action_size} actions for {layout.agents} agents{choices}"


def check_encoders(task: LearnerTask) -> None:
    """Tries the networks in this process. Only a run that has encoders pays for loading torch here."""
    from learner.preflight import check_networks

    check_networks(task)


def report_pixel_rate(task: LearnerTask) -> None:
    from learner.preflight import updates_per_second

    log.info(
        "Learning from pixels on a CPU is slow: expect about %s updates a second, of %d transitions each. "
        "A GPU is the remedy.",
        f"{rate:.0f}" if (rate := updates_per_second(task)) >= 2 else f"{rate:.2g}",
        task.settings.batch_size,
    )


def check_rendering(source: EnvSource, settings: EvaluationSettings) -> None:
    """Finds out now, and not at the first evaluation, whether the environment can be watched or recorded."""
    if settings.video is None and not settings.watch:
        return
    from volley.reports.video import VideoWriter

    if settings.video is not None:
        VideoWriter(Path(f"trial.{settings.video}"), None)
    with source.for_episodes(1).open(Launch(0, settings.watch, settings.video is not None)) as env:
        env.reset()
        if settings.video is not None:
            frame_of(env)
