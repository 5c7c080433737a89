"""Opens the environment in a worker's process. Workers import this module, so it imports little."""

import site
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import ray

from actors.envs.interface import Environment, Launch
from protos.errors import InputError
from volley.priority import lower_priority
from volley.roles.user_context import UserContext

if TYPE_CHECKING:
    from actors.envs.source import EnvSource
    from volley.cluster.cluster import Cluster
    from volley.cluster.file_sync import FileBundle


@dataclass(frozen=True)
class EnvFactory:
    """Opens the environment when called. On the home node it uses the user's folder, path and variables."""

    source: bytes
    """An `EnvSource` as Ray serialises it. A user's function can be found only once the path is set."""
    context: UserContext
    bundle: "FileBundle | None" = None
    launch: Launch = field(default=Launch(0))
    low_priority: bool = False
    """Lowers the priority of the thread that opens and steps the environment, and of its players."""

    @classmethod
    def of(cls, source: "EnvSource", cluster: "Cluster") -> Self:
        from volley.cluster.file_sync import bundle_for_env

        bundle = None if cluster.embedded else bundle_for_env(source, cluster.home_node)
        return cls(serialise(source), UserContext.of(cluster), bundle)

    def __call__(self) -> Environment:
        if self.low_priority:
            lower_priority()
        at_home = self.context.enter()
        source = ray.cloudpickle.loads(self.source)
        if at_home:
            return source.open(self.launch)
        if self.bundle is not None:
            source = replace(source, name=self.bundle.sync())
        return source.open(replace(self.launch, log_file=None))


def serialise(source: "EnvSource") -> bytes:
    """A function from one of the user's own modules travels whole, because other nodes cannot import it."""
    module = sys.modules.get(getattr(source.factory, "__module__", ""))
    file = getattr(module, "__file__", None)
    installed = (sys.prefix, sys.base_prefix, site.getuserbase())
    own = file is not None and not any(Path(file).is_relative_to(place) for place in installed)
    if own:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        return ray.cloudpickle.dumps(source)
    except Exception as error:
        raise InputError(
            f"{source.name} cannot be sent to the workers: {error}. Give a function that makes the "
            "environment itself, and does not refer to an open one."
        ) from None
    finally:
        if own:
            ray.cloudpickle.unregister_pickle_by_value(module)
