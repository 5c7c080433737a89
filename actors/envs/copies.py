"""What the Gymnasium and PettingZoo adapters share: each scene is a copy of someone else's environment."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from actors.envs.info_metrics import InfoMetrics
from actors.envs.interface import Environment, Launch
from actors.envs.results import failure
from actors.envs.settings import EnvSettings
from actors.envs.wrappers import layers, statistics_warning
from volley_core.errors import InputError, VolleyError, user_traceback
from volley_core.spec import EnvSpec


class Copies(Environment):
    """The base of those adapters. It makes and seeds a copy of the environment for each scene.

    `make` builds one copy. `first`, if given, is one that is already built, and becomes scene 0. `name`
    replaces the copies' own, since a user's function may make another class for each seed or lesson.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        env: EnvSettings,
        launch: Launch,
        first: Any = None,
        name: str | None = None,
    ) -> None:
        self._settings, self.limits_episodes = env, env.max_episode_steps is not None
        self._is_recorded = launch.record
        self._steps, self._metrics = [0] * env.scenes, InfoMetrics(env.metrics, launch.scored)
        # Not seed + scene, which would repeat the scenes of a worker with a neighbouring seed.
        seeds = np.random.SeedSequence(launch.seed).generate_state(env.scenes) >> 1
        self._unused_seeds: dict[int, int] = dict(enumerate(seeds.tolist()))
        self._copies = [make() if first is None else first]
        try:
            self.spec = self._describe(self._copies[0], name)
            self.warning = self._warning()
            self._copies.extend(make() for _ in range(env.scenes - 1))
            if len(set(map(id, self._copies))) < env.scenes:
                raise InputError(
                    f"env.scenes is {env.scenes}, but the callable for {self.spec.name} returns the same "
                    "object each time. Make it build a new environment on every call."
                )
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _describe(self, first: Any, name: str | None) -> EnvSpec:
        """Checks the first copy, and prepares for its spaces."""

    @abstractmethod
    def _left_out(self) -> list[str]:
        """The names of the observations' parts that are text."""

    def _warning(self) -> str | None:
        name, texts = self.spec.name, ", ".join(dict.fromkeys(self._left_out()))
        lines = [statistics_warning(self._layers(), name)]
        if texts:
            lines.append(f"Warning: Volley reads no text, so it leaves out {texts} of {name}.")
        return "\n".join(filter(None, lines)) or None

    def _layers(self) -> list[Any]:
        """The first copy's wrappers, and what they wrap."""
        return list(layers(self._copies[0]))

    def close(self) -> None:
        copies, self._copies = self._copies, []
        for copy in copies:
            # One that fails to close must not keep the others open, or hide the error that led here.
            with suppress(Exception):
                copy.close()

    def render(self) -> NDArray[np.uint8] | None:
        first = self._copies[0]
        if getattr(first, "render_mode", None) != "rgb_array":
            return None
        with self._blaming("render"):
            frame = self._draw(first)
            if frame is None:
                return None
            pixels = np.asarray(frame)
            is_scaled = pixels.dtype.kind == "f" and pixels.max() <= 1
            return np.array(np.rint(pixels * 255) if is_scaled else pixels, np.uint8)

    def _draw(self, first: Any) -> Any:
        return first.render()

    def _reset_scene(self, scene: int) -> Any:
        """What the copy's `reset` returns."""
        self._steps[scene] = 0
        return self._copies[scene].reset(seed=self._unused_seeds.pop(scene, None))

    def _count_step(self, scene: int) -> bool:
        """Whether this step reaches the cap on episode length."""
        self._steps[scene] += 1
        return self._steps[scene] == self._settings.max_episode_steps

    @contextmanager
    def _blaming(self, call: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._failure(call, error) from error

    def _failure(self, call: str, error: Exception) -> VolleyError:
        if isinstance(error, gymnasium.error.DependencyNotInstalled):
            return missing_dependency(self.spec.name, error)
        return failure(self.spec.name, call, error)


def render_arguments(launch: Launch) -> dict[str, str]:
    """The keyword argument that makes an environment draw, where it must."""
    if launch.record:
        return {"render_mode": "rgb_array"}
    return {"render_mode": "human"} if launch.watch else {}


def step_seconds(environment: Any) -> float | None:
    seconds = getattr(getattr(environment, "unwrapped", environment), "dt", None)
    if isinstance(seconds, float) and seconds > 0:
        return float(seconds)
    rate = getattr(environment, "metadata", {}).get("render_fps")
    return 1 / rate if rate else None


def missing_dependency(name: str, error: Exception) -> InputError:
    extras = {"box2d": "gymnasium[box2d]", "mujoco": "volley-rl[mujoco]", "pygame": "volley-rl[video]"}
    for package, extra in extras.items():
        if package in str(error).lower():
            return InputError(f'{name} needs {package}, which is missing. Run: pip install "{extra}"')
    return InputError(
        f"{name} needs a package that is missing: {error}. Install it beside Volley.{user_traceback(error)}"
    )
