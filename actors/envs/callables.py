"""Environments that a user's function makes: `module:callable`, `file.py:callable`, or a function."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium

from actors.envs.copies import render_arguments
from actors.envs.gymnasium_env import GymnasiumEnv
from actors.envs.interface import Environment, Launch
from actors.envs.pettingzoo_env import PettingZooEnv, is_parallel_env
from actors.envs.settings import EnvSettings
from actors.envs.unity.settings import UnitySettings
from actors.envs.unity.unityagents_wrapper import UnityAgentsEnv, is_unityagents_style
from actors.envs.vector.env import GymnasiumVectorEnv
from actors.envs.wrappers import Wrappers
from volley_core import user_code
from volley_core.errors import InputError, VolleyError, explain_error


def adapt(
    given: Callable[..., Any] | None,
    name: str,
    env: EnvSettings,
    unity: UnitySettings,
    launch: Launch,
    behaviour: str | None = None,
) -> Environment:
    """Calls the function, and puts the right adapter around what it returns.

    Unless the function is `given`, it is imported by its `name`. `behaviour` is `EnvSource.only_behaviour`.
    """
    imported: dict[str, ModuleType] = {}
    factory = given or user_code.load(name, "an environment", imported)
    wrappers, kwargs = Wrappers(env.wrappers, imported), _offered(factory, launch) | env.kwargs

    def make() -> Any:
        return wrappers.around(factory(**kwargs))

    def make_sendable() -> Any:
        with _sent_by_value(imported):
            return make()

    try:
        made = make_sendable()
        if unheard := _unheard_render_mode(factory, made, launch, kwargs):
            made.close()
            kwargs |= unheard
            made = make_sendable()
    except VolleyError:
        raise
    except Exception as error:
        raise InputError(f"Calling {name} failed: {explain_error(error)}") from error
    if launch.watch and getattr(made, "render_mode", "human") != "human":
        made.close()
        raise InputError(
            f"{name} opens no window. Give the function a `render_mode` parameter, or pass one on with "
            "--set env.kwargs.render_mode=human."
        )
    # EnvPool's are also instances of gymnasium.Env.
    if isinstance(made, gymnasium.vector.VectorEnv):
        return GymnasiumVectorEnv(make_sendable, env, launch, made, behaviour)
    if isinstance(made, gymnasium.Env) and not is_parallel_env(made):
        return GymnasiumEnv(make, env, launch, made, behaviour)
    if is_parallel_env(made) or hasattr(made, "possible_agents"):
        return PettingZooEnv(make, env, launch, made, behaviour)
    if is_unityagents_style(made):
        return UnityAgentsEnv(made, env, unity, launch)
    found = "nothing" if made is None else f"a {type(made).__name__}"
    raise InputError(f"{name} returned {found}. {_remedy(made)}")


@contextmanager
def _sent_by_value(imported: dict[str, ModuleType]) -> Iterator[None]:
    """The processes that an AsyncVectorEnv spawns cannot import a file by the name that it was run under.

    It must not last: an environment that pickles its own state would get copies of its file's globals.
    """
    with ExitStack() as stack:
        for where, module in imported.items():
            if where.endswith(".py") and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _remedy(made: Any) -> str:
    """For an object that is no environment that Volley takes."""
    if hasattr(made, "num_envs"):
        return (
            "Volley takes only vectors that derive from gymnasium.vector.VectorEnv. Return one of those, or "
            f"a single environment with --set env.scenes={made.num_envs} for that many in each worker."
        )
    if callable(made):
        return "Call that, and return the environment that it makes."
    if hasattr(made, "reset") and hasattr(made, "step"):
        return (
            "Derive its class from gymnasium.Env, or from PettingZoo's ParallelEnv or AECEnv. The package "
            "shimmy converts the environments of the old Gym and of dm_env."
        )
    return "It must return a Gymnasium or PettingZoo environment, or an object in the style of unityagents."


def _offered(factory: Callable[..., Any], launch: Launch) -> dict[str, Any]:
    """The seed and the render mode, for a function that has parameters of those names."""
    offers = {"seed": launch.seed, **render_arguments(launch)}
    try:
        return {name: offers[name] for name in offers.keys() & inspect.signature(factory).parameters}
    except ValueError:  # Some compiled callables show no signature.
        return {}


def _unheard_render_mode(
    factory: Callable[..., Any], made: Any, launch: Launch, given: dict[str, Any]
) -> dict[str, str]:
    """The mode for a function that takes any keywords, as PettingZoo's do, unless it has chosen one."""
    wanted = render_arguments(launch)
    if not wanted or "render_mode" in given or getattr(made, "render_mode", "") is not None:
        return {}
    return wanted if inspect.getfullargspec(factory).varkw else {}
