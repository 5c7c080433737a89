"""Serving a policy file or a run folder through a hub, with no run behind it."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from protos import policy_format
from protos.errors import InputError
from volley.files import user_path
from volley.rpc.access import Access
from volley.rpc.addresses import Address
from volley.store.folder import RunFolder
from volley.store.policies import find_policy, read_policy_bytes
from volley.weights.hub import Hub

_POLL_SECONDS = 0.25

_log = logging.getLogger("volley.weights")


@dataclass(frozen=True)
class _Stored:
    run_id: str
    version: int
    data: bytes


class _PolicyFile:
    """The last good policy that a file has held."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = self._signature()
        self.stored = None if self._seen is None else self._read()

    async def refresh(self) -> None:
        # Off the event loop, because a network volume can stall.
        signature = await asyncio.to_thread(self._signature)
        if signature not in (None, self._seen):
            self._seen = signature
            try:
                self.stored = await asyncio.to_thread(self._read)
            except InputError as error:
                _log.warning("%s Clients keep getting the policy before it.", error)

    def _signature(self) -> tuple[int, int, int] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def _read(self) -> _Stored:
        data = read_policy_bytes(self._path)
        policy = policy_format.decode(data, str(self._path))
        # An imported policy has no run, yet clients must be able to tell one from another.
        return _Stored(policy.run_id or hashlib.sha256(data).hexdigest()[:16], policy.version, data)


async def serve_files(
    path: Path,
    address: str,
    access: Access,
    on_listening: Callable[[str], None],
    stopping: Callable[[], bool],
) -> None:
    """Serves until `stopping()`, and follows the files as a run replaces them."""
    path = user_path(path)
    newest = _PolicyFile(find_policy(path))
    best = _PolicyFile(RunFolder(path).best) if path.is_dir() else newest
    endpoint = None
    while not stopping():
        if newest.stored is None:
            raise InputError(f"{path} went away while it was being read. Try again.")
        # A hub serves one run, so the files of another run get a new hub on the same port.
        run_id = newest.stored.run_id
        hub = Hub(run_id, access)
        dialled = await hub.start(address)
        try:
            if endpoint is None:
                on_listening(endpoint := dialled)
                address = str(replace(Address.parse(address), port=Address.parse(endpoint).port))
            while newest.stored.run_id == run_id and not stopping():
                hub.publish(newest.stored.version, newest.stored.data)
                if best.stored and best.stored.run_id == run_id:
                    hub.publish_best(best.stored.version, best.stored.data)
                await asyncio.sleep(_POLL_SECONDS)
                await newest.refresh()
                await best.refresh()
        finally:
            await hub.stop()
