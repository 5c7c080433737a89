"""What an ENV names, and how to open it in any process."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from actors.envs import pettingzoo_names, registrations
from actors.envs.curricula import Curriculum, Lessons, values_in
from actors.envs.curriculum_env import CurriculumEnv
from actors.envs.interface import Environment, Launch
from actors.envs.settings import EnvSettings
from actors.envs.tasks import TASKS, open_task
from actors.envs.unity.process.builds import find_build, looks_like_build
from actors.envs.unity.settings import UnitySettings
from volley_core import user_code
from volley_core.errors import InputError
from volley_core.spec import EnvSpec

EnvArgument = str | os.PathLike[str] | Callable[..., Any]


@dataclass(frozen=True)
class EnvSource:
    """Where an environment comes from, with the settings that it is opened with."""

    kind: Literal["task", "build", "editor", "gymnasium", "callable"]
    name: str
    """An ENV that means the same from any folder, where there is one."""
    env: EnvSettings
    unity: UnitySettings
    factory: Callable[..., Any] | None = None
    """Given from Python, in place of a name to import."""
    cameras: bool = False
    """Whether the environment is known to have cameras."""
    follows_curricula: bool = True
    """False once the settings hold the values of lessons, which are used as they are."""
    only_behaviour: str | None = None
    """The name of its behaviour, where it is known to have just one, whatever each copy calls itself."""
    scored: tuple[str, ...] = ()
    """As in `Launch`."""

    @property
    def curricula(self) -> dict[str, Curriculum]:
        return self.env.curricula | self.unity.curricula

    def in_lessons(self, lessons: Lessons) -> "EnvSource":
        """With each curriculum replaced by its value in that lesson, or in its last if none is named."""
        kwargs = values_in(self.env.kwargs, "env.kwargs", lessons)
        parameters = values_in(self.unity.parameters, "unity.parameters", lessons)
        return replace(
            self,
            env=self.env.model_copy(update={"kwargs": kwargs}),
            unity=self.unity.model_copy(update={"parameters": parameters}),
            follows_curricula=False,
        )

    def open(self, launch: Launch) -> Environment:
        launch = replace(launch, scored=self.scored)
        if self.follows_curricula and self.curricula:
            return CurriculumEnv(self.env, self.unity, self._open_in_lessons, launch)
        # Each adapter's libraries load only in the processes that need them.
        if self.kind == "task":
            return open_task(self.name, self.env, launch)
        if self.kind == "gymnasium":
            from actors.envs.gymnasium_ids import open_gymnasium_id

            return open_gymnasium_id(self.name, self.env, launch, self.only_behaviour)
        if self.kind == "callable":
            from actors.envs.callables import adapt

            return adapt(self.factory, self.name, self.env, self.unity, launch, self.only_behaviour)
        from actors.envs.unity.env import UnityEnv

        executable = Path(self.name) if self.kind == "build" else None
        return UnityEnv(executable, self.env, self.unity, launch, self.cameras)

    def _open_in_lessons(self, launch: Launch) -> Environment:
        return self.in_lessons(launch.lessons).open(launch)

    def for_specs(self, specs: Iterable[EnvSpec]) -> "EnvSource":
        """With what a first look has shown, so that a Unity player with cameras need not be started twice."""
        return replace(self, cameras=any(spec.has_cameras for spec in specs))

    @property
    def allows_copies(self) -> bool:
        """Gymnasium's own environments do. A user's may not, and a vector environment has its own."""
        if self.kind != "gymnasium" or self.env.wrappers or "render_mode" in self.env.kwargs:
            return False
        return registrations.is_gymnasiums(self.name) and not registrations.asks_for_vector(
            self.name, self.env.kwargs
        )

    def with_scenes(self, scenes: int) -> "EnvSource":
        return replace(self, env=self.env.model_copy(update={"scenes": scenes}))

    def for_episodes(self, episodes: int, *, hurry: bool = False) -> "EnvSource":
        """With as many scenes as suit an evaluation of that length. In a `hurry` it makes copies."""
        most = 10 if hurry and self.allows_copies else 1
        return self.with_scenes(min(episodes, 100 if self.kind == "task" else max(most, self.env.scenes)))


def identify(given: EnvArgument, env: EnvSettings, unity: UnitySettings) -> EnvSource:
    """Files get their full paths, also in env.wrappers."""
    env = env.model_copy(update={"wrappers": tuple(map(user_code.anchored, env.wrappers))})
    source = _source_of(given, env, unity)
    if env.wrappers and source.kind not in ("gymnasium", "callable"):
        raise InputError(
            f"env.wrappers is for Gymnasium and PettingZoo environments, and {source.name} is neither. "
            "Remove that setting."
        )
    return source


def _source_of(given: EnvArgument, env: EnvSettings, unity: UnitySettings) -> EnvSource:
    if isinstance(given, ModuleType):
        given = given.__name__
    if isinstance(given, str):
        given = pettingzoo_names.maker_named(given) or given
    elif hasattr(given, "possible_agents") and not callable(given):
        given = pettingzoo_names.copier_of(given)
    if callable(given):
        name = f"{getattr(given, '__module__', '__main__')}:{getattr(given, '__qualname__', '<object>')}"
        return EnvSource("callable", name, env, unity, given)
    if hasattr(given, "reset") and hasattr(given, "step"):
        raise InputError(
            f"The environment is an open {type(given).__name__}, but each worker needs a copy of its own. "
            "Pass a function that makes one, such as `lambda: gymnasium.make(...)`, or its class."
        )
    if not isinstance(given, str | os.PathLike) or not os.fspath(given).strip():
        raise InputError(
            f"The environment cannot be {given!r}. Give a built-in task ({', '.join(TASKS)}), a Unity "
            "build, a Gymnasium id, or a function that makes an environment."
        )
    text = os.fspath(given)
    if isinstance(given, str) and text in TASKS:
        return EnvSource("task", text, env, unity)
    if given == "editor":
        return EnvSource("editor", text, env, unity)
    if isinstance(given, os.PathLike) or (looks_like_build(text) and ".py:" not in text):
        return EnvSource("build", str(find_build(text).executable), env, unity)
    name = user_code.anchored(text) if ":" in text else text
    return EnvSource("callable" if user_code.names_callable(text) else "gymnasium", name, env, unity)
