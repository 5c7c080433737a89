"""The Python client of the weight service. It loads neither torch nor Ray."""

import time
import weakref
from collections.abc import Generator
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self, overload

import grpc

from protos import policy_format
from protos.errors import InputError, VolleyError
from protos.generated import weights_pb2
from protos.policy import Policy
from protos.sensor_values import SensorValues
from volley.files import output_file, user_path
from volley.rpc.addresses import Address
from volley.rpc.tokens import TOKEN_VARIABLE, bearer, checked_token, find_token
from volley.rpc.transport import open_channel, raise_if_tls_failed
from volley.weights.hub import NO_POLICY_YET, SERVICE
from volley.weights.subscription import RETRY_SECONDS, RETRYABLE_CODES, Subscription


@dataclass(frozen=True)
class Weights:
    """One version of a run's policy."""

    run_id: str
    version: int
    data: bytes = field(repr=False)
    """The policy file's bytes."""
    policy: Policy = field(repr=False, compare=False)

    def act(self, observations: SensorValues, masks: Any = None) -> Any:
        return self.policy.act(observations, masks)

    def save(self, path: str | PathLike[str]) -> None:
        """Replaces the file atomically, so that a reader never sees part of a policy."""
        with output_file(user_path(path)) as draft:
            draft.write_bytes(self.data)


class WeightsClient:
    """Fetches policies from a run or from `volley serve`. Threads may share one.

    `token` defaults to VOLLEY_TOKEN. `tls` trusts the public authorities, and `tls_ca` those in a PEM file.
    `tls_name` is the name in the certificate, where that is not the address's host.
    `get` gives up if the server is unreachable for `connect_seconds`, or after `timeout_seconds` in all.
    """

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        tls: bool = False,
        tls_ca: str | PathLike[str] | None = None,
        tls_name: str | None = None,
        connect_seconds: float = 10.0,
        timeout_seconds: float = 60.0,
    ) -> None:
        if not (connect_seconds > 0 and 0 < timeout_seconds <= 1e6):
            raise InputError(
                f"Cannot wait {connect_seconds:g} s to connect and {timeout_seconds:g} s in all. "
                "Give times above 0 and up to a million seconds."
            )
        self._address = Address.parse(address)
        self._token = find_token(TOKEN_VARIABLE) if token is None else checked_token(token, "`token`")
        self._connect_seconds = connect_seconds
        self._timeout_seconds = timeout_seconds
        self._subscriptions: set[Subscription] = set()
        self._channel = open_channel(self._address, tls, tls_ca, tls_name)
        codec = weights_pb2.WeightsRequest.SerializeToString, weights_pb2.Weights.FromString
        self._get = self._channel.unary_unary(f"/{SERVICE}/GetWeights", *codec)
        self._watch = self._channel.unary_stream(f"/{SERVICE}/WatchWeights", *codec)

    @overload
    def get(self, *, best: bool = False, behaviour: str | None = None) -> Weights: ...
    @overload
    def get(
        self, newer_than: Weights | None, *, best: bool = False, behaviour: str | None = None
    ) -> Weights | None: ...
    def get(
        self, newer_than: Weights | None = None, *, best: bool = False, behaviour: str | None = None
    ) -> Weights | None:
        """Returns the newest policy, or the best. If `newer_than` is still current, it returns None.

        `behaviour` is needed where the run has several.
        """
        request = _request(newer_than, best, behaviour)
        last_heard = time.monotonic()
        deadline = last_heard + self._timeout_seconds
        while True:
            try:
                reply = self._get(request, metadata=bearer(self._token), timeout=deadline - time.monotonic())
                return None if reply.unchanged else self._decode(reply)
            except grpc.RpcError as error:
                raise_if_tls_failed(error, self._address)
                now = time.monotonic()
                if error.details() == NO_POLICY_YET:
                    last_heard = now
                if error.code() not in RETRYABLE_CODES or now > last_heard + self._connect_seconds:
                    raise self._translate_error(error) from None
                if now + RETRY_SECONDS > deadline:
                    raise self._translate_error(error) from None
            time.sleep(RETRY_SECONDS)

    def watch(
        self,
        newer_than: Weights | None = None,
        *,
        best: bool = False,
        reconnect: bool = True,
        behaviour: str | None = None,
    ) -> Generator[Weights, None, None]:
        """Yields the newest policy each time there is one, skipping versions that were replaced meanwhile.

        If the server goes away, it reconnects, and follows the next run at the same address until `close` is
        called. With `reconnect=False` it ends with the run, and raises if the connection fails.
        """
        subscription = Subscription(
            lambda request: self._watch(request, metadata=bearer(self._token)),
            _request(newer_than, best, behaviour),
            self._address,
            reconnect,
        )
        self._subscriptions.add(subscription)
        # Python freezes daemon threads as it exits. One frozen inside gRPC's lock would hang the exit.
        close_at_exit = weakref.finalize(subscription, self.close)
        try:
            while message := subscription.take():
                yield self._decode(message)
        except grpc.RpcError as error:
            raise self._translate_error(error) from None
        finally:
            close_at_exit.detach()
            subscription.cancel()
            self._subscriptions.discard(subscription)

    def close(self) -> None:
        """Closes the connection and ends every `watch`, including one that another thread is waiting in."""
        for subscription in list(self._subscriptions):
            subscription.cancel()
            subscription.join()
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decode(self, message: weights_pb2.Weights) -> Weights:
        data = message.policy
        policy = policy_format.decode(data, f"Version {message.version} from {self._address}")
        return Weights(message.run_id, message.version, data, policy)

    def _translate_error(self, error: grpc.RpcError) -> VolleyError:
        address = self._address
        match error.code():
            case grpc.StatusCode.UNAUTHENTICATED:
                problem = "refused the token" if self._token else "needs a token"
                return InputError(f"{address} {problem}. Set {TOKEN_VARIABLE} to the server's weights token.")
            case grpc.StatusCode.INVALID_ARGUMENT:
                return InputError(f"{address}: {error.details()}")
            case grpc.StatusCode.UNIMPLEMENTED:
                return InputError(
                    f"{address} does not serve weights. Give the run's endpoint, not its control endpoint."
                )
            case grpc.StatusCode.NOT_FOUND:
                return VolleyError(
                    f"{address} has no best policy, because none has been evaluated. "
                    "Ask for the newest, or try again after the run's first evaluation."
                )
            case code if code == grpc.StatusCode.DEADLINE_EXCEEDED or error.details() == NO_POLICY_YET:
                return VolleyError(
                    f"No policy came from {address} within {self._timeout_seconds:g} s. "
                    "If the run is still starting, try again or allow more time."
                )
        return VolleyError(
            f"Cannot get weights from {address} ({error.details()}). Check the address, that the run or "
            "`volley serve` is still going, and that both sides use TLS or neither."
        )


def _request(known: Weights | None, best: bool, behaviour: str | None) -> weights_pb2.WeightsRequest:
    request = weights_pb2.WeightsRequest(best=best, behaviour=behaviour)
    if known is not None:
        request.known_run_id, request.known_version = known.run_id, known.version
    return request
