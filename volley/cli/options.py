"""Arguments and options that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ENV_HELP = "reacher, reacher-1, tennis, a Unity build, editor, a Gymnasium id, or module:callable."

Env = Annotated[str, Argument(metavar="ENV", help=ENV_HELP)]
ConfigFile = Annotated[
    Path | None,
    Option("--config", metavar="FILE.yaml", help="A file of settings, or ML-Agents' trainer file."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting; `volley config ENV` lists them. Repeatable."),
]
MaxEpisodeSteps = Annotated[
    int | None, Option(metavar="N", help="Truncate an episode after this many steps.")
]
Behaviour = Annotated[str | None, Option(metavar="NAME", help="The behaviour, where there are several.")]
Sample = Annotated[
    bool | None,
    Option(
        "--sample/--greedy", help="Sample discrete choices, or take the best. Default: as the policy says."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="Seeds the environment.")]


def text_option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


# Numbers come in as text, so that the config reads `1e6` and `1_000_000` here as it does everywhere else.
RunDir = Annotated[str | None, text_option("DIR", "The run folder. By default a new one under runs/.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Cpus = Annotated[str | None, text_option("N", "CPUs to plan the number of workers for.")]
Workers = Annotated[str | None, text_option("N", "Workers, each with its own environment.")]
Shards = Annotated[str | None, text_option("N", "Replay shards.")]
Target = Annotated[
    str | None, text_option("SCORE", "Stop when the mean of the last 100 episodes reaches this.")
]
TargetEvaluation = Annotated[
    str | None, text_option("SCORE", "Stop when a policy reaches this without noise, and confirms it.")
]
MaxEpisodes = Annotated[str | None, text_option("N", "Stop at this many episodes.")]
MaxTransitions = Annotated[str | None, text_option("N", "Stop at this many transitions.")]
MaxSeconds = Annotated[str | None, text_option("S", "Stop at this many seconds of training.")]
Address = Annotated[
    str | None, text_option("RAY_ADDRESS", "A Ray cluster. By default Ray starts on this machine.")
]
Serve = Annotated[
    str | None, text_option("HOST:PORT", "Where to serve weights. By default a free loopback port.")
]
Insecure = Annotated[bool, Option("--insecure", help="Serve beyond loopback without a token.")]
Device = Annotated[str | None, text_option("auto|cpu|cuda", "Where the learner runs.")]
Algo = Annotated[str | None, text_option("sac|ddpg|td3|d4pg", "The update rule.")]
Agents = Annotated[str | None, text_option("shared|independent|maddpg", "How agents share networks.")]
Init = Annotated[str | None, text_option("POLICY", "A policy file or run folder to train on from.")]
Demos = Annotated[
    list[str] | None, text_option("FILE", "A Unity .demo recording to learn from, or a folder. Repeatable.")
]
SelfPlay = Annotated[bool, Option("--self-play", help="Train one team at a time, against earlier policies.")]


def given(flags: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    """The flags that the user typed. Those `left_out` are the command's own, and not settings."""
    return {
        name: value
        for name, value in flags.items()
        if name not in left_out and value is not None and value is not False
    }
