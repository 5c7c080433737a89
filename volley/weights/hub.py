"""The hub holds a run's newest and best policies, and serves them over gRPC."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from protos.errors import unknown_behaviour
from protos.generated.weights_pb2 import Weights, WeightsRequest
from volley.rpc.access import Access
from volley.rpc.tokens import has_token
from volley.rpc.transport import SERVER_OPTIONS, listen

SERVICE = "volley.v1.WeightService"
NO_POLICY_YET = "The run has published no policy yet. Try again."

_FIRST_POLICY_SECONDS = 5.0
_GRACE_SECONDS = 2.0
_WATCH_STARTED_METADATA = (("volley-watching", "true"),)


class _LatestPolicy:
    """Holds the latest version of a policy, and wakes those who wait for a newer one.

    It keeps no queue, so a slow client never makes the hub hold more than one policy.
    """

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._changed = asyncio.Event()
        self._closed = False
        self.version = -1
        self.policy = b""
        self._message: bytes | None = None

    def put(self, version: int, policy: bytes) -> None:
        if version > self.version:
            self.version, self.policy, self._message = version, policy, None
            self._notify_waiters()

    def close(self) -> None:
        self._closed = True
        self._notify_waiters()

    def message(self) -> bytes:
        """The serialised `Weights` message. It is built on first use, and shared by all clients."""
        if self._message is None:
            weights = Weights(run_id=self._run_id, version=self.version, policy=self.policy)
            self._message = weights.SerializeToString()
        return self._message

    async def wait_for_newer(self, version: int) -> bool:
        """Waits for a version later than the given one. Returns False if the hub stops first."""
        while self.version <= version and not self._closed:
            await self._changed.wait()
        return self.version > version

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()


class Hub:
    """Serves the policies that are published to it. Every method must be called on the same event loop.

    A request that names no behaviour gets the `default` one's policy, if there is such a one.
    """

    def __init__(
        self, run_id: str, access: Access, behaviours: Sequence[str] = ("",), default: str | None = ""
    ) -> None:
        self.behaviours, self._default = list(behaviours), default
        self._run_id = run_id
        self._access = access
        self._newest: dict[str, _LatestPolicy] = defaultdict(lambda: _LatestPolicy(run_id))
        self._best: dict[str, _LatestPolicy] = defaultdict(lambda: _LatestPolicy(run_id))
        self._server: grpc.aio.Server | None = None
        self._health = health.aio.HealthServicer()

    async def start(self, address: str) -> str:
        """Listens at `address`, and returns the HOST:PORT that clients should use."""
        server = grpc.aio.server(options=SERVER_OPTIONS)
        # With no response serialiser, gRPC sends the handlers' bytes as they are.
        methods = {
            "GetWeights": grpc.unary_unary_rpc_method_handler(self._get, WeightsRequest.FromString),
            "WatchWeights": grpc.unary_stream_rpc_method_handler(self._watch, WeightsRequest.FromString),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        await self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        endpoint = listen(server, address, self._access, SERVICE)
        await server.start()
        self._server = server
        return endpoint

    def publish(self, version: int, policy: bytes, behaviour: str = "") -> None:
        """Ignores a version that is not newer, such as a late one from a learner that was replaced."""
        self._newest[behaviour].put(version, policy)

    def publish_best(self, version: int, policy: bytes, behaviour: str = "") -> None:
        self._best[behaviour].put(version, policy)

    def newest(self, behaviour: str = "") -> tuple[int, bytes] | None:
        newest = self._newest[behaviour]
        return None if newest.version < 0 else (newest.version, newest.policy)

    async def stop(self) -> None:
        """Sends the last version to each watcher and ends its stream. A stalled watcher is disconnected."""
        for name in self.behaviours:
            self._newest[name].close()
            self._best[name].close()
        if self._server is not None:
            await self._health.enter_graceful_shutdown()
            await self._server.stop(_GRACE_SECONDS)

    async def _get(self, request: WeightsRequest, context: grpc.aio.ServicerContext) -> bytes:
        latest, known = await self._authorise(request, context)
        if latest.version < 0:
            if request.best:
                await context.abort(grpc.StatusCode.NOT_FOUND, "No policy has been evaluated yet.")
            with suppress(TimeoutError):
                await asyncio.wait_for(latest.wait_for_newer(-1), _FIRST_POLICY_SECONDS)
            if latest.version < 0:
                await context.abort(grpc.StatusCode.UNAVAILABLE, NO_POLICY_YET)
        if latest.version <= known:
            return Weights(run_id=self._run_id, version=latest.version, unchanged=True).SerializeToString()
        return latest.message()

    async def _watch(self, request: WeightsRequest, context: grpc.aio.ServicerContext) -> None:
        latest, sent = await self._authorise(request, context)
        # This tells the client that it is connected, even if the next version is a long way off.
        await context.send_initial_metadata(_WATCH_STARTED_METADATA)
        while await latest.wait_for_newer(sent):
            sent = latest.version
            # This write blocks while the client is not reading, and versions published meanwhile are skipped.
            await context.write(latest.message())

    async def _authorise(
        self, request: WeightsRequest, context: grpc.aio.ServicerContext
    ) -> tuple[_LatestPolicy, int]:
        """Checks the token, and returns the requested policy and the client's version of it, or -1."""
        token = self._access.token
        if token is not None and not has_token(context.invocation_metadata(), token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Send 'authorization: Bearer TOKEN'.")
        same_run = request.known_run_id and request.known_run_id == self._run_id
        name = request.behaviour or self._default
        if name not in self.behaviours:
            refusal = unknown_behaviour("The run", name and name[:100], self.behaviours)
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))
        return (self._best if request.best else self._newest)[
            name or ""
        ], request.known_version if same_run else -1
