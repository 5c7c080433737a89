"""Arguments and options that several commands share."""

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
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="Seeds the environment.")]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user typed."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}
