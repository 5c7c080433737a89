"""`volley train`, `volley resume` and `volley config`."""

import atexit
import gc
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from volley.cli.options import Assignments, ConfigFile, Env, MaxEpisodeSteps, given

if TYPE_CHECKING:
    from pathlib import Path

    from volley.run.launch import Launcher
    from volley.store.run import Run


def _text(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


# Numbers come in as text, so that the config reads `1e6` and `1_000_000` here as it does everywhere else.
RunDir = Annotated[str | None, _text("DIR", "The run folder. By default a new one under runs/.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Cpus = Annotated[str | None, _text("N", "CPUs to plan the number of workers for.")]
Workers = Annotated[str | None, _text("N", "Workers, each with its own environment.")]
Shards = Annotated[str | None, _text("N", "Replay shards.")]
Target = Annotated[str | None, _text("SCORE", "Stop when the mean of the last 100 episodes reaches this.")]
TargetEvaluation = Annotated[
    str | None, _text("SCORE", "Stop when a policy reaches this without noise, and confirms it.")
]
MaxEpisodes = Annotated[str | None, _text("N", "Stop at this many episodes.")]
MaxTransitions = Annotated[str | None, _text("N", "Stop at this many transitions.")]
MaxSeconds = Annotated[str | None, _text("S", "Stop at this many seconds of training.")]
Address = Annotated[str | None, _text("RAY_ADDRESS", "A Ray cluster. By default Ray starts on this machine.")]
Serve = Annotated[str | None, _text("HOST:PORT", "Where to serve weights. By default a free loopback port.")]
Insecure = Annotated[bool, Option("--insecure", help="Serve beyond loopback without a token.")]
Device = Annotated[str | None, _text("auto|cpu|cuda", "Where the learner runs.")]


def train(
    env: Env,
    run_dir: RunDir = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --run-dir.")] = False,
    resume_if_exists: Annotated[
        bool, Option("--resume-if-exists", help="Continue the run there, if any.")
    ] = False,
    seed: Annotated[str | None, _text("N", "Seeds every worker, environment and network.")] = None,
    quiet: Quiet = False,
    cpus: Cpus = None,
    workers: Workers = None,
    shards: Shards = None,
    algo: Annotated[str | None, _text("sac|ddpg|td3|d4pg", "The update rule.")] = None,
    agents: Annotated[str | None, _text("shared|independent|maddpg", "How agents share networks.")] = None,
    target: Target = None,
    target_evaluation: TargetEvaluation = None,
    max_episodes: MaxEpisodes = None,
    max_transitions: MaxTransitions = None,
    max_seconds: MaxSeconds = None,
    max_episode_steps: MaxEpisodeSteps = None,
    init: Annotated[str | None, _text("POLICY", "A policy file or run folder to train on from.")] = None,
    demos: Annotated[
        list[str] | None, _text("FILE", "A Unity .demo recording to learn from, or a folder. Repeatable.")
    ] = None,
    self_play: Annotated[
        bool, Option("--self-play", help="Train one team at a time, against earlier policies.")
    ] = False,
    address: Address = None,
    serve: Serve = None,
    insecure: Insecure = False,
    device: Device = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Train a policy."""
    flags = given(**locals())
    for name in ("env", "overwrite", "resume_if_exists", "config", "assignments"):
        flags.pop(name, None)
    _launcher(config, flags, assignments).train(env, overwrite=overwrite, resume_if_exists=resume_if_exists)


def resume(
    run: Annotated[str, Argument(metavar="RUN_DIR", help="A run folder, or the run's checkpoint.storage.")],
    run_dir: Annotated[
        str | None, _text("DIR", "When resuming from storage, the local folder to use.")
    ] = None,
    quiet: Quiet = False,
    workers: Workers = None,
    shards: Shards = None,
    target: Target = None,
    target_evaluation: TargetEvaluation = None,
    max_episodes: MaxEpisodes = None,
    max_transitions: MaxTransitions = None,
    max_seconds: MaxSeconds = None,
    address: Address = None,
    serve: Serve = None,
    insecure: Insecure = False,
    device: Device = None,
    assignments: Assignments = None,
) -> None:
    """Continue a run from its newest checkpoint. Limits count from the run's beginning."""
    flags = given(**locals())
    for name in ("run", "assignments"):
        flags.pop(name, None)
    _launcher(None, flags, assignments).resume(run)


def config(
    env: Env,
    max_episode_steps: MaxEpisodeSteps = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Print every setting for an environment, with its help, as a file that --config takes."""
    from volley.config.flags import COMMAND_LINE, user_overrides
    from volley.config.overrides import resolve
    from volley.config.trainer_file.source import report_trainer_file
    from volley.config.writing import to_yaml
    from volley.messages import notices
    from volley.planning import config_to_print

    overrides = user_overrides(
        config, given(max_episode_steps=max_episode_steps), COMMAND_LINE, assignments or ()
    )
    if env == "editor":
        print(
            "# These would override the editor's preset, unknown until it plays. Keep only what you change."
        )
    with notices():
        if env == "editor":
            settings = resolve(overrides)
            report_trainer_file(overrides)
        else:
            settings = config_to_print(env, overrides)
    print(to_yaml(settings, help=True), end="")


def _launcher(config: "Path | None", flags: dict[str, Any], assignments: list[str] | None) -> "Launcher":
    from volley.config.flags import COMMAND_LINE, user_overrides
    from volley.config.overrides import resolve

    overrides = user_overrides(config, flags, COMMAND_LINE, assignments or ())
    # A mistyped setting is refused before Ray's import keeps the user waiting.
    resolve(overrides)
    from volley.run.launch import Launcher

    # Python's exit would otherwise search all that Ray and Matplotlib have loaded for garbage.
    atexit.register(gc.freeze)
    return Launcher(overrides, on_end=_print_summary)


def _print_summary(run: "Run") -> None:
    from volley.reports.formatting import closing_summary

    # The run is saved, whether or not anything still reads its output.
    with suppress(OSError):
        print(closing_summary(run.summary, run.path), flush=True)
