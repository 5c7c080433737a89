"""Environments that a user's function makes: `module:callable`, `file.py:callable`, or a function."""

import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from actors.envs.interface import Environment, Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.settings import UnitySettings
from protos.errors import InputError, VolleyError, suggestion


def names_callable(text: str) -> bool:
    """Gymnasium's own `module:Name-v0` does not."""
    return re.fullmatch(r".+:[A-Za-z_][\w.]*", text) is not None


def name_of(factory: Callable[..., Any]) -> str:
    return f"{getattr(factory, '__module__', '__main__')}:{getattr(factory, '__qualname__', '<object>')}"


def anchored(text: str) -> str:
    """Names a file, or a module that is a file in the current folder, by its full path."""
    module, _, attribute = text.rpartition(":")
    file = Path(os.path.expanduser(module if module.endswith(".py") else f"{module}.py"))  # noqa: PTH111
    return f"{file.resolve()}:{attribute}" if module.endswith(".py") or file.is_file() else text


def load(text: str) -> Callable[..., Any]:
    where, _, attribute = text.rpartition(":")
    try:
        found: Any = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"Importing {where} failed: {type(error).__name__}: {error}") from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise InputError(f"{where} has no {attribute!r}.{suggestion(part, dir(found))}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{text} is a {type(found).__name__}. Name a function that returns an environment.")
    return found


def adapt(
    factory: Callable[..., Any], name: str, env: EnvSettings, unity: UnitySettings, launch: Launch
) -> Environment:
    """Calls the function, and puts the right adapter around what it returns."""
    import gymnasium

    from actors.envs.gymnasium_env import GymnasiumEnv
    from actors.envs.pettingzoo_env import PettingZooEnv, is_parallel_env
    from actors.envs.unity.unityagents_wrapper import UnityAgentsEnv, is_unityagents_style

    make = functools.partial(factory, **(_offered(factory, launch) | env.kwargs))
    try:
        made = make()
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"Calling {name} failed: {type(error).__name__}: {error}") from error
    if launch.watch and getattr(made, "render_mode", "human") != "human":
        made.close()
        raise InputError(
            f"{name} opens no window. Give the function a `render_mode` parameter, or pass one on with "
            "--set env.kwargs.render_mode=human."
        )
    if isinstance(made, gymnasium.Env):
        return GymnasiumEnv(make, env, launch, made)
    if is_parallel_env(made) or hasattr(made, "possible_agents"):
        return PettingZooEnv(make, env, launch, made)
    if is_unityagents_style(made):
        return UnityAgentsEnv(made, env, unity, launch)
    raise InputError(
        f"{name} returned a {type(made).__name__}. It must return a Gymnasium environment, a PettingZoo "
        "parallel environment, or an object in the style of unityagents."
    )


def _offered(factory: Callable[..., Any], launch: Launch) -> dict[str, Any]:
    """The seed and the render mode, for a function that has parameters of those names."""
    offers: dict[str, Any] = {"seed": launch.seed}
    if launch.record or launch.watch:
        offers["render_mode"] = "rgb_array" if launch.record else "human"
    try:
        return {name: offers[name] for name in offers.keys() & inspect.signature(factory).parameters}
    except ValueError:  # Some compiled callables show no signature.
        return {}


def _import_module(name: str) -> ModuleType:
    _search_last(Path.cwd())
    return importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise InputError(
            f"{file} does not exist.{suggestion(file.name, (p.name for p in file.parent.glob('*.py')))}"
        )
    _search_last(file.parent)
    # A name of its own, because the file may be called learner.py.
    spec = importlib.util.spec_from_file_location(f"volley_env_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_last(folder: Path) -> None:
    """Last, so that the user's files cannot hide installed packages."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
