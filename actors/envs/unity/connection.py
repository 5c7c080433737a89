"""Launches a player, finds out which protocol it speaks, and explains its failures."""

import logging
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from actors.envs.interface import Launch
from actors.envs.unity.process.builds import carries_grpc
from actors.envs.unity.process.player import Player
from actors.envs.unity.protocol.api2 import Api2Communicator
from actors.envs.unity.protocol.communicator import Actions, Communicator, Frame, ProtocolError, SilenceError
from actors.envs.unity.settings import UnitySettings
from protos.errors import EnvError, InputError

logger = logging.getLogger("volley.unity")

_POLL_SECONDS = 0.1
_QUIT_SECONDS = 2.0
_HTTP2_FIRST_BYTE = b"P"


class StallError(EnvError):
    """A player missed a deadline."""


class StartStallError(InputError):
    """A player missed a deadline while it started."""


class Connection:
    """A link and the player behind it, if Volley started one. A failure ends both and raises EnvError."""

    def __init__(self, link: Communicator, player: Player | None = None) -> None:
        self.link = link
        self.player = player
        self.closed = False

    def reset(self, fast: bool, parameters: Mapping[str, float]) -> Frame:
        self._require_open()
        try:
            return self.link.reset(fast, parameters)
        except ProtocolError as error:
            raise self._fail(error) from error.__cause__

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        self._require_open()
        try:
            return self.link.step(actions)
        except ProtocolError as error:
            raise self._fail(error) from error.__cause__

    def close(self, grace_seconds: float = _QUIT_SECONDS) -> None:
        was_open, self.closed = not self.closed, True
        try:
            if was_open:
                self.link.close()
        finally:
            if self.player:
                self.player.stop(grace_seconds)

    def _require_open(self) -> None:
        if self.closed:
            raise EnvError("The Unity environment is closed. Open a new one.")

    def _fail(self, error: ProtocolError) -> EnvError:
        self._require_open()
        explained = _explain(error, self.player, "See its log for the cause")
        self.close(grace_seconds=0.0)
        return explained


def connect(executable: Path | None, unity: UnitySettings, launch: Launch) -> Connection:
    """Starts a player, or waits for the editor if there is no executable, and shakes hands."""
    if executable and not carries_grpc(executable):
        connection = _connect_by_socket(executable, unity, launch)
        if connection:
            return connection
    return _connect_by_grpc(executable, unity, launch)


def _connect_by_socket(executable: Path, unity: UnitySettings, launch: Launch) -> Connection | None:
    """None if the player opens with gRPC. A gRPC server cannot adopt a socket, so it has to start again."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as undo:
        player = _launch(executable, listener.getsockname()[1], unity, launch)
        undo.callback(player.stop)
        try:
            accepted = undo.enter_context(_accept(listener, player, unity.start_timeout_seconds))
            if _first_byte(accepted, unity.start_timeout_seconds) == _HTTP2_FIRST_BYTE:
                return None
            link = Api2Communicator(accepted, unity.step_timeout_seconds)
        except ProtocolError as error:
            raise _explain_start(error, player) from None
        undo.pop_all()
        return Connection(link, player)


def _connect_by_grpc(executable: Path | None, unity: UnitySettings, launch: Launch) -> Connection:
    # Imported here so that a worker with an API-2 player never loads gRPC's server or the schemas.
    from actors.envs.unity.protocol.api1x import Api1xCommunicator
    from actors.envs.unity.protocol.api4 import Api4Communicator
    from actors.envs.unity.protocol.grpc_server import Exchange

    with ExitStack() as undo:
        port = 0 if executable else unity.editor_port
        exchange = Exchange(
            (Api4Communicator.METHOD, Api1xCommunicator.METHOD), port, unity.step_timeout_seconds
        )
        undo.callback(exchange.close)
        player = _launch(executable, exchange.port, unity, launch) if executable else None
        if player:
            undo.callback(player.stop)
            exchange.player_is_gone = lambda: player.fate() is not None
        else:
            logger.warning("Waiting for the Unity editor on port %d: press Play.", port)
        try:
            method, hello = exchange.accept(
                unity.start_timeout_seconds if player else unity.editor_timeout_seconds
            )
        except ProtocolError as error:
            raise _explain_start(error, player) if player else _no_editor(unity) from None
        try:
            if method == Api4Communicator.METHOD:
                link: Communicator = Api4Communicator(exchange, hello, launch.seed)
            else:
                link = Api1xCommunicator(exchange, hello, launch.seed, unity)
        except ProtocolError as error:
            raise _explain_start(error, player) from None
        undo.pop_all()
        return Connection(link, player)


def _launch(executable: Path, port: int, unity: UnitySettings, launch: Launch) -> Player:
    headless = () if unity.graphics or launch.watch else ("-batchmode", "-nographics")
    # Each protocol reads one of the two flags and ignores the other.
    ports = ("--port", str(port), "--mlagents-port", str(port))
    return Player(executable, (*headless, *ports, *unity.arguments), launch.log_file)


def _accept(listener: socket.socket, player: Player, timeout_seconds: float) -> socket.socket:
    deadline = time.monotonic() + timeout_seconds
    listener.settimeout(_POLL_SECONDS)
    while time.monotonic() < deadline:
        try:
            accepted, _ = listener.accept()
        except TimeoutError:
            if player.fate():
                raise ProtocolError("quit") from None
        else:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return accepted
    raise SilenceError(timeout_seconds, connected=False)


def _first_byte(accepted: socket.socket, timeout_seconds: float) -> bytes:
    accepted.settimeout(timeout_seconds)
    try:
        return accepted.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        raise SilenceError(timeout_seconds, connected=False) from None
    except OSError:
        raise ProtocolError("closed the connection") from None


def _explain(error: ProtocolError, player: Player | None, remedy_if_dead: str) -> EnvError:
    kind = StallError if isinstance(error, SilenceError) else EnvError
    if player is None:
        return kind(f"The Unity environment {error}.")
    # A crashing player's socket closes a moment before its exit status is known.
    fate = player.fate(0.5) if type(error) is ProtocolError else None
    problem = f"{fate}. {remedy_if_dead}" if fate else error
    return kind(f"The Unity player {player.name} {problem}. {player.log_tail()}")


def _explain_start(error: ProtocolError, player: Player | None) -> InputError:
    remedy = "That was before it could start training: check that the build is complete and runs by itself"
    return refusal(_explain(error, player, remedy))


def _no_editor(unity: UnitySettings) -> InputError:
    return refusal(
        StallError(
            f"The Unity editor did not connect to port {unity.editor_port} within "
            f"{unity.editor_timeout_seconds:g} s. Press Play once Volley is waiting. "
            "For ML-Agents 0.4, set unity.editor_port=5005."
        )
    )


def refusal(error: EnvError) -> InputError:
    """A failure during start-up means that the build cannot be used."""
    return (StartStallError if isinstance(error, StallError) else InputError)(str(error))
