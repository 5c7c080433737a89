"""Serves a policy file or a run folder through a hub, without a live run. This is `volley serve`."""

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
from volley.store.behaviour_folders import behaviour_folders
from volley.store.folder import RunFolder
from volley.store.policies import find_policy, read_policy_bytes
from volley.weights.hub import Hub

_POLL_SECONDS = 0.25

_log = logging.getLogger("volley.weights")


@dataclass(frozen=True)
class _LoadedPolicy:
    """A valid policy file's bytes, with its run and version."""

    run_id: str
    version: int
    behaviour: str
    data: bytes


class _WatchedPolicyFile:
    """Reloads a policy file when it changes. If the new content is invalid, it keeps the previous policy."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_signature = self._signature()
        self.loaded = None if self._last_signature is None else self._read()

    async def refresh(self) -> None:
        # The file is read on another thread, because a network volume can stall.
        signature = await asyncio.to_thread(self._signature)
        if signature not in (None, self._last_signature):
            self._last_signature = signature
            try:
                self.loaded = await asyncio.to_thread(self._read)
            except InputError as error:
                _log.warning("%s Clients keep getting the policy before it.", error)

    def _signature(self) -> tuple[int, int, int] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def _read(self) -> _LoadedPolicy:
        data = read_policy_bytes(self._path)
        policy = policy_format.decode(data, str(self._path))
        # An imported policy has no run id, so its hash lets clients tell it from other policies.
        return _LoadedPolicy(
            policy.run_id or hashlib.sha256(data).hexdigest()[:16], policy.version, policy.environment, data
        )


class _WatchedBehaviour:
    """The newest and the best policy in one folder. A lone policy file is both."""

    def __init__(self, path: Path) -> None:
        self._newest = _WatchedPolicyFile(find_policy(path))
        self._best = _WatchedPolicyFile(RunFolder(path).best) if path.is_dir() else self._newest
        if self._newest.loaded is None:
            raise InputError(f"{path} went away while it was being read. Try again.")

    @property
    def newest(self) -> _LoadedPolicy:
        assert self._newest.loaded is not None
        return self._newest.loaded

    async def refresh(self) -> None:
        await self._newest.refresh()
        await self._best.refresh()

    def publish(self, hub: Hub, run_id: str) -> None:
        for file, publish in ((self._newest, hub.publish), (self._best, hub.publish_best)):
            if file.loaded and file.loaded.run_id == run_id:
                publish(file.loaded.version, file.loaded.data, self.newest.behaviour)


async def serve_files(
    path: Path,
    address: str,
    access: Access,
    on_listening: Callable[[str], None],
    stopping: Callable[[], bool],
) -> None:
    """Serves until `stopping()` returns true, and reloads the files whenever a run replaces them."""
    path = user_path(path)
    watched = {each: _WatchedBehaviour(each) for each in behaviour_folders(path).values() or [path]}
    first, endpoint = next(iter(watched.values())), None
    while not stopping():
        # A hub serves one run, so the files of another run get a new hub on the same port.
        run_id, default = first.newest.run_id, watched[path].newest.behaviour if path in watched else None
        hub = Hub(run_id, access, [each.newest.behaviour for each in watched.values()], default)
        hub_endpoint = await hub.start(address)
        try:
            if endpoint is None:
                on_listening(endpoint := hub_endpoint)
                address = str(replace(Address.parse(address), port=Address.parse(endpoint).port))
            while first.newest.run_id == run_id and not stopping():
                for each in watched.values():
                    each.publish(hub, run_id)
                await asyncio.sleep(_POLL_SECONDS)
                for each in watched.values():
                    await each.refresh()
        finally:
            await hub.stop()
