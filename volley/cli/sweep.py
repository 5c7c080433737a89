"""`volley sweep`."""

import atexit
import gc
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

from volley.cli import options
from volley.cli.options import given, text_option


def sweep(
    env: options.Env,
    run_dir: Annotated[
        str, text_option("DIR", "The sweep's folder, which gets a run folder for each trial.")
    ],
    vary: Annotated[
        list[str] | None,
        text_option("KEY=A,B", "A setting and its values. Repeat it to try all combinations."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Trials for each combination.")] = 3,
    seed: Annotated[str | None, text_option("N", "The first seed. By default 0.")] = None,
    quiet: options.Quiet = False,
    cpus: Annotated[str | None, text_option("N", "CPUs for all trials together. By default all.")] = None,
    workers: Annotated[str | None, text_option("N", "Workers of each trial. By default 1.")] = None,
    shards: options.Shards = None,
    algo: options.Algo = None,
    agents: options.Agents = None,
    target: options.Target = None,
    target_evaluation: options.TargetEvaluation = None,
    max_episodes: options.MaxEpisodes = None,
    max_transitions: options.MaxTransitions = None,
    max_seconds: options.MaxSeconds = None,
    max_episode_steps: options.MaxEpisodeSteps = None,
    init: options.Init = None,
    demos: options.Demos = None,
    self_play: options.SelfPlay = False,
    address: options.Address = None,
    serve: Annotated[
        str | None, text_option("HOST:0", "Where trials serve weights, each on a free port.")
    ] = None,
    insecure: options.Insecure = False,
    device: options.Device = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
) -> None:
    """Train with several settings and seeds, and rank the settings.

    The same command goes on with a sweep that was interrupted.
    """
    flags = given(locals(), "env", "vary", "seeds", "config", "assignments")
    from volley.config.flags import COMMAND_LINE, user_overrides
    from volley.sweeps.grid import axes_from_flags

    # A mistyped setting is refused before Ray's import keeps the user waiting.
    shared, axes = user_overrides(config, flags, COMMAND_LINE, assignments or ()), axes_from_flags(vary or ())
    from volley.sweeps.api import run_sweep

    # As in `volley train`.
    atexit.register(gc.freeze)
    if run_sweep(env, axes, seeds, shared, on_end=_print).unfinished:
        raise Exit(1)


def _print(ended: object) -> None:
    # The results are saved, whether or not anything still reads the output.
    with suppress(OSError):
        print(ended, flush=True)
