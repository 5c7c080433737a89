"""The hub: it holds a run's newest and best policies, and serves them over gRPC."""

import asyncio
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from protos.generated.weights_pb2 import Weights, WeightsRequest
from volley.rpc.access import Access
from volley.rpc.tokens import presents
from volley.rpc.transport import SERVER_OPTIONS, listen

SERVICE = "volley.v1.WeightService"
STARTING = "The run has published no policy yet. Try again."

_FIRST_POLICY_SECONDS = 5.0
_GRACE_SECONDS = 2.0
_WATCHING = (("volley-watching", "true"),)


class _Slot:
    """One policy that newer ones replace. There is no queue, so a slow reader costs no more than one."""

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
            self._wake()

    def close(self) -> None:
        self._closed = True
        self._wake()

    def message(self) -> bytes:
        """Serialised once for all clients, and not at all if none asks."""
        if self._message is None:
            weights = Weights(run_id=self._run_id, version=self.version, policy=self.policy)
            self._message = weights.SerializeToString()
        return self._message

    async def passes(self, version: int) -> bool:
        """Waits for a later version. False if none will come."""
        while self.version <= version and not self._closed:
            await self._changed.wait()
        return self.version > version

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


class Hub:
    """Every method must be called on the same event loop."""

    def __init__(self, run_id: str, access: Access) -> None:
        self._run_id = run_id
        self._access = access
        self._newest = _Slot(run_id)
        self._best = _Slot(run_id)
        self._server: grpc.aio.Server | None = None
        self._health = health.aio.HealthServicer()

    async def start(self, address: str) -> str:
        """Listens at `address`, and returns the HOST:PORT that clients should dial."""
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

    def publish(self, version: int, policy: bytes) -> None:
        """Ignores a version that is not newer, such as a late one from a learner that was replaced."""
        self._newest.put(version, policy)

    def publish_best(self, version: int, policy: bytes) -> None:
        self._best.put(version, policy)

    def newest(self) -> tuple[int, bytes] | None:
        return None if self._newest.version < 0 else (self._newest.version, self._newest.policy)

    async def stop(self) -> None:
        """Watchers get the last version before their streams end. A stalled one is cut off."""
        self._newest.close()
        self._best.close()
        if self._server is not None:
            await self._health.enter_graceful_shutdown()
            await self._server.stop(_GRACE_SECONDS)

    async def _get(self, request: WeightsRequest, context: grpc.aio.ServicerContext) -> bytes:
        slot, known = await self._admit(request, context)
        if slot.version < 0:
            if request.best:
                await context.abort(grpc.StatusCode.NOT_FOUND, "No policy has been evaluated yet.")
            with suppress(TimeoutError):
                await asyncio.wait_for(slot.passes(-1), _FIRST_POLICY_SECONDS)
            if slot.version < 0:
                await context.abort(grpc.StatusCode.UNAVAILABLE, STARTING)
        if slot.version <= known:
            return Weights(run_id=self._run_id, version=slot.version, unchanged=True).SerializeToString()
        return slot.message()

    async def _watch(self, request: WeightsRequest, context: grpc.aio.ServicerContext) -> None:
        slot, sent = await self._admit(request, context)
        # Tells the client that it is connected, even if the next version is far off.
        await context.send_initial_metadata(_WATCHING)
        while await slot.passes(sent):
            sent = slot.version
            # Flow control holds this write while the client is not reading, and versions go by unsent.
            await context.write(slot.message())

    async def _admit(self, request: WeightsRequest, context: grpc.aio.ServicerContext) -> tuple[_Slot, int]:
        """Checks the token. Returns the slot asked for and the client's version of it, or -1 for none."""
        token = self._access.token
        if token is not None and not presents(context.invocation_metadata(), token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Send 'authorization: Bearer TOKEN'.")
        same_run = request.known_run_id and request.known_run_id == self._run_id
        return self._best if request.best else self._newest, request.known_version if same_run else -1
