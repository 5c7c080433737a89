"""`volley status`, `volley scale` and `volley stop`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volley.cli.weights import Tls, TlsCa, TlsName

Run = Annotated[str, Argument(metavar="RUN", help="A run folder, or its control address as HOST:PORT.")]
TokenFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Holds the token. Default: the run folder's, or VOLLEY_ADMIN_TOKEN."),
]


def status(
    run: Run,
    as_json: Annotated[bool, Option("--json", help="Print every field, as in status.json.")] = False,
    token_file: TokenFile = None,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_name: TlsName = None,
) -> None:
    """Show how a run is doing, and whether more workers would help."""
    from volley.control.description import describe
    from volley.control.target import KilledError, Target

    try:
        found = Target(run, token_file, tls, tls_ca, tls_name).status()
    except KilledError as error:
        last = asdict(error.last) | {"state": "killed"}
        print(json.dumps(last, indent=2) if as_json else describe(error.last, killed=True))
        raise
    print(json.dumps(asdict(found), indent=2) if as_json else describe(found))


def scale(
    run: Run,
    workers: Annotated[int, Argument(metavar="N", help="The number of workers to have.")],
    token_file: TokenFile = None,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_name: TlsName = None,
) -> None:
    """Change the number of workers of a live run."""
    from volley.control.target import Target
    from volley.reports.formatting import count

    with Target(run, token_file, tls, tls_ca, tls_name).connect() as client:
        client.scale(workers)
    print(f"The run is going to {count(workers, 'worker')}.")


def stop(
    run: Run,
    token_file: TokenFile = None,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_name: TlsName = None,
) -> None:
    """Ask a live run to save and end."""
    from volley.control.target import Target

    with Target(run, token_file, tls, tls_ca, tls_name).connect() as client:
        client.stop()
    print("The run is saving, and will then end.")
