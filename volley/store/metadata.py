"""`run.json`: the run's metadata, which must survive a resume from an older checkpoint."""

import json
import platform
import uuid
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata

from pydantic import TypeAdapter

from protos.errors import InputError

FORMAT_VERSION = 1

_PACKAGES = ("volley-rl", "torch", "ray", "numpy", "numba", "gymnasium", "grpcio", "pyarrow", "safetensors")


@dataclass(frozen=True)
class RunMetadata:
    """The contents of run.json. Field names are its keys, so they never change."""

    format_version: int = FORMAT_VERSION
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    packages: dict[str, str] = field(default_factory=dict)
    reserved_version: int = 0
    """No policy of this run has a higher version."""
    port: int | None = None
    """Where the hub served weights."""
    best_evaluation: float | None = None
    best_version: int = 0

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode()


def installed_packages() -> dict[str, str]:
    packages = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            packages[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            packages[name] = "unknown"
    return packages


def parse_metadata(data: bytes, source: object) -> RunMetadata:
    try:
        parsed = _adapter().validate_json(data)
    except ValueError:
        raise InputError(
            f"The run.json of {source} is damaged. Start a new run from its policy, with --init."
        ) from None
    if parsed.format_version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {parsed.format_version}, and this Volley reads up to "
            f"{FORMAT_VERSION}. Upgrade Volley."
        )
    return parsed


@cache
def _adapter() -> TypeAdapter[RunMetadata]:
    """A live run parses run.json before each write, and building this takes far longer than parsing."""
    return TypeAdapter(RunMetadata)
