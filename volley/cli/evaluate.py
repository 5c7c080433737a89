"""`volley eval`, `volley record` and `volley inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from volley.cli.options import (
    ENV_HELP,
    AsJson,
    Assignments,
    Behaviour,
    ConfigFile,
    Env,
    MaxEpisodeSteps,
    Sample,
    Seed,
    given,
)

if TYPE_CHECKING:
    from volley.evaluation import Evaluation

POLICY_HELP = "A policy file, a run folder, MODEL.onnx, or a bot: FILE.py:FUNCTION or random."

RunsEnv = Annotated[str | None, Argument(metavar="[ENV]", help=f"{ENV_HELP} By default the run's.")]
Episodes = Annotated[int, Option(metavar="N", help="Episodes to play.")]
Snapshot = Annotated[str | None, Option(metavar="best|N", help="Another of a run's policies.")]
Opponent = Annotated[
    str | None,
    Option(
        metavar="POLICY|best|N",
        help="Plays the other teams: a policy, a bot, or a snapshot of the run. By default the run's own.",
    ),
]
Noise = Annotated[float, Option(metavar="SCALE", help="Gaussian noise on the actions.")]
Watch = Annotated[bool, Option("--watch", help="Play at real speed in the environment's window.")]


def eval_(
    policy: Annotated[str | None, Argument(metavar="POLICY", help=POLICY_HELP)] = None,
    env: RunsEnv = None,
    named_policy: Annotated[
        str | None, Option("--policy", metavar="POLICY", help="POLICY as `record` takes it, after ENV.")
    ] = None,
    episodes: Episodes = 10,
    seed: Seed = 0,
    snapshot: Snapshot = None,
    behaviour: Behaviour = None,
    opponent: Opponent = None,
    noise: Noise = 0.0,
    sample: Sample = None,
    watch: Watch = False,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Film an episode: .gif, .webp or .mp4.")
    ] = None,
    as_json: AsJson = False,
    max_episode_steps: MaxEpisodeSteps = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Score a policy or a bot, without noise unless asked."""
    if named_policy is not None and env is None:
        policy, env = named_policy, policy
    elif named_policy is not None or policy is None:
        raise BadParameter("give one, as in `volley eval POLICY [ENV]`.", param_hint="POLICY")
    options = given(locals(), "named_policy", "sample", "as_json")
    from volley import evaluation
    from volley.messages import notices

    with notices():
        result = evaluation.evaluate(sample=sample, **options)
    _print_scores(result, as_json)


def record(
    policy: Annotated[str, Option("--policy", metavar="POLICY", help=POLICY_HELP)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.arrow", help="The recording to write.")],
    env: RunsEnv = None,
    episodes: Episodes = 10,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
    seed: Seed = 0,
    snapshot: Snapshot = None,
    behaviour: Behaviour = None,
    opponent: Opponent = None,
    noise: Noise = 0.0,
    sample: Sample = None,
    watch: Watch = False,
    as_json: AsJson = False,
    max_episode_steps: MaxEpisodeSteps = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Record episodes of a policy or a bot, for `train --demos`."""
    options = given(locals(), "env", "sample", "as_json")
    from volley import evaluation
    from volley.messages import notices

    with notices():
        result = evaluation.record(env, sample=sample, **options)
    _print_scores(result, as_json)


def _print_scores(result: "Evaluation", as_json: bool) -> None:
    from volley.reports.formatting import count, metrics, printable

    if as_json:
        print(json.dumps({key: value for key, value in asdict(result).items() if value is not None}))
        return
    print(
        f"{result.environment}: mean {printable(result.score_metric or 'score')} {result.mean_score:.4g} "
        f"± {result.std_score:.3g} over {count(len(result.scores), 'episode')}, "
        f"from {min(result.scores):.4g} to {max(result.scores):.4g}"
    )
    if result.wins is not None:
        print(f"against the opponent: {result.wins} won, {result.draws} drawn, {result.losses} lost")
    if len(result.agent_scores) > 1:
        print("return by agent:", *(f"{score:.4g}" for score in result.agent_scores))
    if result.metrics:
        print("metrics:", metrics(result.metrics, most=20))


def inspect(
    env: Env,
    seconds: Annotated[float, Option(metavar="S", min=0, help="The longest to play for.")] = 10.0,
    seed: Seed = 0,
    as_json: AsJson = False,
    max_episode_steps: MaxEpisodeSteps = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Describe an environment, and play it with random actions."""
    from volley import inspection
    from volley.config.flags import COMMAND_LINE, user_overrides
    from volley.messages import notices

    overrides = user_overrides(
        config, given({"max_episode_steps": max_episode_steps}), COMMAND_LINE, assignments or ()
    )
    with notices():
        found = inspection.inspect(env, overrides, seed, seconds)
    if not as_json:
        print(*map(inspection.as_text, found), sep="\n\n")
        return
    several = {"by_behaviour": {each.name: asdict(each) for each in found}} if len(found) > 1 else {}
    print(json.dumps(asdict(found[0]) | several))
