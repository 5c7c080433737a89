"""`volley status`, `volley scale` and `volley stop`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from volley.cli.weights import Tls, TlsCa, TlsName

if TYPE_CHECKING:
    from volley.store.layout import RunFolder
    from volley.store.records import Status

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
    from volley.control.run_locator import RunKilledError, RunLocator

    locator = RunLocator(run, token_file, tls, tls_ca, tls_name)
    try:
        found = locator.status()
    except RunKilledError as error:
        _print_status(error.last_status, locator.folder, as_json, killed=True)
        raise
    _print_status(found, locator.folder, as_json, killed=False)


def _print_status(status: "Status", folder: "RunFolder | None", as_json: bool, *, killed: bool) -> None:
    """Only a run's folder says what it was made with."""
    from volley.reports.formatting import provenance_table
    from volley.reports.status_text import format_status
    from volley.store.reader import load_run
    from volley.store.records import json_values

    provenance = load_run(folder.path).provenance if folder and folder.identity.is_file() else None
    if as_json:
        values = json_values(status) | ({"state": "killed"} if killed else {})
        print(json.dumps(values | ({"provenance": asdict(provenance)} if provenance else {}), indent=2))
        return
    print(format_status(status, killed=killed))
    if provenance and (rows := provenance_table(provenance)):
        print(rows)


def scale(
    run: Run,
    workers: Annotated[int, Argument(metavar="N", help="The number of workers to have.")],
    token_file: TokenFile = None,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_name: TlsName = None,
) -> None:
    """Change the number of workers of a live run."""
    from volley.control.run_locator import RunLocator
    from volley.reports.formatting import count

    with RunLocator(run, token_file, tls, tls_ca, tls_name).connect() as client:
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
    from volley.control.run_locator import RunLocator

    with RunLocator(run, token_file, tls, tls_ca, tls_name).connect() as client:
        client.stop()
    print("The run is saving, and will then end.")
