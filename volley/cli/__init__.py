"""The `volley` command. Commands import what they need when they run, so that `--help` is instant."""

import sys

import typer

from protos.errors import VolleyError

app = typer.Typer(
    help="Train continuous-control agents in Unity and other environments, on a laptop or a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except VolleyError as error:
        print(f"volley: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
