"""The coordinator's code that runs inside the roles' processes. It imports little, to keep them small."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import ray

from actors.envs.interface import Environment, Launch

if TYPE_CHECKING:
    from actors.evaluate import Camera
    from volley.run.shipping import Parcel


def whereabouts(_role: object) -> tuple[str, int]:
    return ray.util.get_node_ip_address(), os.getpid()


@dataclass(frozen=True)
class Opener:
    """Opens the environment. On the user's own node, it does so in the surroundings that the user has."""

    source: bytes
    """An `EnvSource` as Ray serialises it. A user's function can be found only once the path is set."""
    home_node: str
    folder: str
    path: tuple[str, ...]
    variables: dict[str, str]
    parcel: "Parcel | None" = None
    launch: Launch = field(default=Launch(0))

    def __call__(self) -> Environment:
        at_home = ray.get_runtime_context().get_node_id() == self.home_node
        if at_home:
            os.environ.update(self.variables)
            with suppress(OSError):
                os.chdir(self.folder)
            sys.path += [entry for entry in self.path if entry not in sys.path]
        source = ray.cloudpickle.loads(self.source)
        if at_home:
            return source.open(self.launch)
        if self.parcel is not None:
            source = replace(source, name=self.parcel.deliver())
        return source.open(replace(self.launch, log_file=None))


@dataclass(frozen=True)
class Film:
    """Gives the evaluator a camera that writes a video named for the policy's version."""

    folder: Path
    suffix: str
    step_seconds: float | None

    @contextmanager
    def __call__(self, version: int) -> Iterator["Camera"]:
        from volley.reports.video import VideoWriter

        with VideoWriter(self.folder / f"version-{version:07d}.{self.suffix}", self.step_seconds) as video:
            yield video.add
