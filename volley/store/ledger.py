"""`run.json`: who a run is, and the facts that no resume may take back."""

import json
import platform
import threading
import uuid
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from typing import Any

from pydantic import TypeAdapter

from protos.errors import InputError
from volley.files import write_atomically
from volley.store.folder import RunFolder
from volley.store.mirror import Mirror

FORMAT_VERSION = 1
VERSIONS_PER_BLOCK = 10_000

_PACKAGES = ("volley-rl", "torch", "ray", "numpy", "numba", "gymnasium", "grpcio", "pyarrow", "safetensors")


@dataclass(frozen=True)
class Identity:
    format_version: int = FORMAT_VERSION
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    packages: dict[str, str] = field(default_factory=dict)
    reserved_version: int = 0
    """No policy of this run has a higher version."""
    port: int | None = None
    """Where the hub served weights."""
    best_evaluation: float | None = None
    best_version: int = 0


class Ledger:
    def __init__(self, folder: RunFolder, identity: Identity, mirror: Mirror | None) -> None:
        self.identity = identity
        self._folder, self._mirror = folder, mirror
        self._lock = threading.Lock()
        self._handed_out = identity.reserved_version

    def record(self, **changes: Any) -> None:
        """The change counts only once it is on disk."""
        with self._lock:
            identity = replace(self.identity, **changes)
            write_atomically(
                self._folder.identity, json.dumps(asdict(identity), indent=2).encode(), durable=True
            )
            self.identity = identity

    def reserve_versions(self) -> range:
        """Versions above all that were ever handed out, even by a cluster that has since been lost."""
        block = range(self._handed_out + 1, self._handed_out + 1 + VERSIONS_PER_BLOCK)
        self.record(reserved_version=block[-1])
        if self._mirror:
            self._mirror.push_identity()
        self._handed_out = block[-1]
        return block


def new_identity() -> Identity:
    packages = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            packages[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            packages[name] = "unknown"
    return Identity(packages=packages)


def parse_identity(data: bytes, source: object) -> Identity:
    try:
        identity = TypeAdapter(Identity).validate_json(data)
    except ValueError:
        raise InputError(
            f"The run.json of {source} is damaged. Start a new run from its policy, with --init."
        ) from None
    if identity.format_version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {identity.format_version}, and this Volley reads up to "
            f"{FORMAT_VERSION}. Upgrade Volley."
        )
    return identity
