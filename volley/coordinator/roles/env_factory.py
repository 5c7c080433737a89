"""Opens the environment in a worker's process. Workers import this module, so it imports little."""

import io
import site
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ray

from actors.envs import registrations
from actors.envs.interface import Environment, Launch
from volley.coordinator.roles.user_context import UserContext
from volley.priority import lower_priority
from volley_core import user_code
from volley_core.errors import InputError
from volley_core.global_generators import global_generators, open_seeded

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
    registered: tuple[bytes, ...] = ()
    """Gymnasium's specs, as the user's program has registered them."""
    entry_points: "tuple[FileBundle, ...]" = ()
    """The user's folders that hold the modules of those specs."""
    wrappers: "dict[str, FileBundle]" = field(default_factory=dict)
    """The files of those env.wrappers that are not installed, by the wrapper's name."""
    launch: Launch = field(default=Launch(0))
    low_priority: bool = False
    """Lowers the priority of the thread that opens and steps the environment, and of its players."""
    seeds_globals: bool = False
    """Gives the launch's seed to the process's global generators too."""

    @classmethod
    def of(cls, source: "EnvSource", cluster: "Cluster") -> Self:
        from volley.cluster.file_sync import bundle_for_callable, bundle_for_env

        specs = registrations.portable_specs() if source.kind in ("gymnasium", "callable") else []
        factory = cls(serialise(source), UserContext.of(cluster), registered=_serialise_each(specs))
        if cluster.embedded:
            return factory
        files = map(user_code.file_of, {registrations.module_of(spec) for spec in specs})
        by_folder = {file.parent: file for file in files if file and _is_users(file)}
        bundles = (bundle_for_callable(f"{file}:", cluster.home_node) for file in by_folder.values())
        bundle = bundle_for_env(source, cluster.home_node)
        wrappers = {
            name: own for name in source.env.wrappers if (own := bundle_for_callable(name, cluster.home_node))
        }
        return replace(factory, bundle=bundle, entry_points=tuple(filter(None, bundles)), wrappers=wrappers)

    def __call__(self) -> Environment:
        if self.low_priority:
            lower_priority()
        return open_seeded(self._open, self.launch.seed) if self.seeds_globals else self._open()

    def _open(self) -> Environment:
        source, launch = self.unpack()
        return source.open(launch)

    def unpack(self) -> "tuple[EnvSource, Launch]":
        """Gives this process all that it needs to open the environment."""
        if at_home := self.context.enter():
            launch = self.launch
        else:
            launch = replace(self.launch, log_file=None)
            sys.path += [str(Path(bundle.sync()).parent) for bundle in self.entry_points]
        source = ray.cloudpickle.loads(self.source)
        if not at_home and self.bundle is not None:
            source = replace(source, name=self.bundle.sync())
        if not at_home and self.wrappers:
            names = tuple(
                self.wrappers[name].sync() if name in self.wrappers else name for name in source.env.wrappers
            )
            source = replace(source, env=source.env.model_copy(update={"wrappers": names}))
        _register(self.registered)
        return source, launch


def serialise(source: "EnvSource") -> bytes:
    advice = "Give a function that makes the environment itself, and does not refer to an open one."
    return serialise_with(source, source.factory, source.name, advice)


def serialise_with(value: object, function: object, name: str, advice: str) -> bytes:
    """A function from one of the user's own modules travels whole, because other nodes cannot import it."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    own = file is not None and _is_users(Path(file))
    if own:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(stream := io.BytesIO()).dump(value)
        return stream.getvalue()
    except Exception as error:
        raise InputError(f"{name} cannot be sent to the workers: {error}. {advice}") from None
    finally:
        if own:
            ray.cloudpickle.unregister_pickle_by_value(module)


class _Pickler(ray.cloudpickle.Pickler):
    """After `from random import choice`, workers would otherwise get copies of this process's generator."""

    def reducer_override(self, value: object) -> Any:
        for index, generator in enumerate(global_generators()):
            if value is generator:
                return _global_generator, (index,)
        return super().reducer_override(value)


def _global_generator(index: int) -> object:
    return global_generators()[index]


def _is_users(file: Path) -> bool:
    return not any(file.is_relative_to(place) for place in (sys.prefix, sys.base_prefix, site.getuserbase()))


def _serialise_each(specs: list[object]) -> tuple[bytes, ...]:
    """A spec that cannot travel is left out, since the run may well not need it."""
    serialised = []
    for spec in specs:
        with suppress(Exception):
            serialised.append(ray.cloudpickle.dumps(spec))
    return tuple(serialised)


def _register(specs: tuple[bytes, ...]) -> None:
    for data in specs:
        with suppress(Exception):
            spec = ray.cloudpickle.loads(data)
            registrations.registry()[spec.id] = spec
