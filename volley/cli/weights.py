"""`volley pull` and `volley serve`."""

import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from protos.errors import InputError
from volley.cli.options import Behaviour

Tls = Annotated[bool, Option("--tls", help="Use TLS, and trust the public authorities.")]
TlsCa = Annotated[
    Path | None, Option(metavar="FILE", help="Use TLS, and trust the PEM certificates in FILE.")
]
TlsName = Annotated[str | None, Option(metavar="NAME", help="The name in the certificate, if not the host.")]
TokenFile = Annotated[Path | None, Option(metavar="FILE", help="Holds the token. Default: VOLLEY_TOKEN.")]


def pull(
    address: Annotated[str, Argument(metavar="HOST:PORT", help="A run's endpoint, or `volley serve`.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The policy file to write.")],
    follow: Annotated[
        bool, Option("--follow", help="Keep FILE current until interrupted, and reconnect when needed.")
    ] = False,
    best: Annotated[bool, Option("--best", help="The best policy by evaluation, not the newest.")] = False,
    behaviour: Behaviour = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The longest wait, without --follow.")] = 60.0,
    token_file: TokenFile = None,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_name: TlsName = None,
) -> None:
    """Fetch a policy from a run, or from `volley serve`."""
    from volley.rpc.tokens import TOKEN_VARIABLE, find_token
    from volley.weights.client import Weights, WeightsClient

    if output.is_dir():
        raise InputError(f"{output} is a folder. Give the name of the file to write.")
    # Exiting through an exception removes a half-written file, which SIGTERM's default action would not.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    token = find_token(TOKEN_VARIABLE, token_file)
    with WeightsClient(
        address, token=token, tls=tls, tls_ca=tls_ca, tls_name=tls_name, timeout_seconds=timeout
    ) as client:
        if follow:
            versions: Iterable[Weights] = client.watch(best=best, behaviour=behaviour)
        else:
            versions = [client.get(best=best, behaviour=behaviour)]
        for weights in versions:
            weights.save(output)
            print(f"Wrote version {weights.version} of run {weights.run_id} to {output}", flush=True)


def serve(
    policy: Annotated[Path, Argument(metavar="POLICY", help="A policy file or a run folder.")],
    address: Annotated[
        str, Option("--serve", metavar="HOST:PORT", help="Where to listen. Port 0 takes a free one.")
    ] = "127.0.0.1:0",
    insecure: Annotated[bool, Option("--insecure", help="Listen beyond loopback without a token.")] = False,
    token_file: TokenFile = None,
    tls_certificate: Annotated[str | None, Option(metavar="FILE", help="A PEM certificate chain.")] = None,
    tls_key: Annotated[str | None, Option(metavar="FILE", help="The certificate's PEM key.")] = None,
) -> None:
    """Serve a saved policy over gRPC until interrupted, as a run does."""
    import asyncio

    from volley.config.serve_settings import ServeSettings
    from volley.rpc.access import Access
    from volley.weights.standalone import serve_files

    settings = ServeSettings(
        address=address,
        insecure=insecure,
        token_file=None if token_file is None else str(token_file),
        tls_certificate=tls_certificate,
        tls_key=tls_key,
    )
    access = Access.from_settings(settings)
    signals_received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals_received.append(number))

    def announce(endpoint: str) -> None:
        print(f"Serving {policy} at {endpoint}", flush=True)

    asyncio.run(serve_files(policy, address, access, announce, stopping=lambda: bool(signals_received)))
    raise Exit(128 + signals_received[0])
