"""Arguments and options that several commands share."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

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


def text_flag(metavar: str, text: str) -> Any:
    """Numbers come in as text too, so that the config reads `1e6` here as it does everywhere else."""
    return Annotated[str | None, text_option(metavar, text)]


SETTING_FLAGS: dict[str, Any] = {
    "run_dir": text_flag("DIR", "The run folder. By default a new one under runs/."),
    "seed": text_flag("N", "Seeds every worker, environment and network."),
    "quiet": Annotated[bool, Option("--quiet", help="Show no progress.")],
    "cpus": text_flag("N", "CPUs to plan the number of workers for."),
    "workers": text_flag("N", "Workers, each with its own environment."),
    "shards": text_flag("N", "Replay shards."),
    "algo": text_flag("sac|ddpg|td3|d4pg", "The update rule."),
    "agents": text_flag("shared|independent|maddpg", "How agents share networks."),
    "target": text_flag("SCORE", "Stop when the mean of the last 100 episodes reaches this."),
    "target_evaluation": text_flag(
        "SCORE", "Stop when a policy reaches this without noise, and confirms it."
    ),
    "max_episodes": text_flag("N", "Stop at this many episodes."),
    "max_transitions": text_flag("N", "Stop at this many transitions."),
    "max_seconds": text_flag("S", "Stop at this many seconds of training."),
    "max_episode_steps": MaxEpisodeSteps,
    "init": text_flag("POLICY", "A policy file, an ONNX model or a run folder to train on from."),
    "demos": Annotated[
        list[str] | None,
        text_option("FILE", "Recordings to learn from: .arrow, Unity's .demo, or a folder. Repeatable."),
    ],
    "imitate": Annotated[bool, Option("--imitate", help="Reward acting as in --demos.")],
    "curiosity": Annotated[bool, Option("--curiosity", help="Reward finding what is new.")],
    "memory": Annotated[bool, Option("--memory", help="Train a recurrent policy, which remembers.")],
    "self_play": Annotated[
        bool, Option("--self-play", help="Train one team at a time, against earlier policies.")
    ],
    "opponent": Annotated[
        list[str] | None,
        text_option("POLICY", "A fixed opponent: a policy, FILE.py:FUNCTION or random. Repeatable."),
    ],
    "address": text_flag("RAY_ADDRESS", "A Ray cluster. By default Ray starts on this machine."),
    "serve": text_flag("HOST:PORT", "Where to serve weights. By default a free loopback port."),
    "insecure": Annotated[bool, Option("--insecure", help="Serve beyond loopback without a token.")],
    "device": text_flag("auto|cpu|cuda", "Where the learner runs."),
}
"""The flags that stand for settings. `volley/config/flags.py` finds the setting behind each."""


def with_setting_flags(*left_out: str, **reworded: Any) -> Callable[[Any], Any]:
    """Gives a command the `SETTING_FLAGS`, in its `**flags`. Typer finds them in the signature."""

    def decorate(command: Any) -> Any:
        *parameters, _ = signature(command).parameters.values()
        for name, flag in (SETTING_FLAGS | reworded).items():
            if name not in left_out:
                default = False if get_args(flag)[0] is bool else None
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=flag))
        command.__signature__ = Signature(parameters)
        return command

    return decorate


def given(flags: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    """The flags that the user typed. Those `left_out` are the command's own, and not settings."""
    return {
        name: value
        for name, value in flags.items()
        if name not in left_out and value is not None and value is not False
    }
