"""Gymnasium environments. Each copy is a scene of one agent."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from actors.envs.copies import Copies, missing_dependency, step_seconds
from actors.envs.interface import End, Ends, Launch, Step
from actors.envs.settings import EnvSettings
from actors.envs.spaces import ActionFormat, ImageFormat, ObservationFormat
from actors.envs.tasks import TASKS
from protos.arrays import Bytes, Floats
from protos.errors import InputError, suggestion
from protos.spec import ActionSpec, EnvSpec


class GymnasiumEnv(Copies):
    """`make` builds one copy. `first`, if given, is one that is already built, and becomes scene 0."""

    def _describe(self, first: gymnasium.Env[Any, Any]) -> EnvSpec:
        if not isinstance(first, gymnasium.Env):
            raise InputError(
                f"Expected one Gymnasium environment, but found a {type(first).__name__}. "
                "Return a gymnasium.Env, and set env.scenes for more copies."
            )
        name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self._actions = ActionFormat(getattr(first, "action_space", None), name)
        space: Any = getattr(first, "observation_space", None)
        self._observations = ImageFormat(space) if ImageFormat.fits(space) else ObservationFormat(space, name)
        self._agents = np.arange(self._settings.scenes, dtype=np.int64)
        return EnvSpec(
            name=name,
            kind="Gymnasium",
            sensors=(self._observations.sensor,),
            actions=ActionSpec((tuple(self._actions.low.tolist()),), (tuple(self._actions.high.tolist()),)),
            scenes=self._settings.scenes,
            step_seconds=step_seconds(first),
        )

    def reset(self) -> Step:
        observations = np.empty((len(self._agents), self._observations.size), self._observations.sensor.dtype)
        self._restart(self._agents.tolist(), observations)
        return self._step(observations, np.zeros(len(self._agents), np.float32))

    def step(self, actions: Floats) -> Step:
        scaled = self._actions.scale(actions)
        observations = np.empty((len(self._agents), self._observations.size), self._observations.sensor.dtype)
        rewards = np.empty(len(self._agents), np.float32)
        kinds: dict[int, End] = {}
        try:
            for scene, copy in enumerate(self._copies):
                observation, reward, terminated, truncated, _ = copy.step(scaled[scene])
                observations[scene] = self._observations.flatten(observation)
                # Through a slice, because some environments give their reward as an array of one.
                rewards[scene : scene + 1] = reward
                if self._count_step(scene) or terminated or truncated:
                    kinds[scene] = End.TERMINATED if terminated else End.TRUNCATED
        except Exception as error:
            raise self._failure("step", error) from error
        if not kinds:
            return self._step(observations, rewards)
        ended = np.array(list(kinds), np.int64)
        last, frames = _by_dtype(observations[ended])
        ends = Ends(ended, last, rewards[ended], np.array(list(kinds.values()), np.int64), frames)
        rewards[ended] = 0
        self._restart(list(kinds), observations)
        return self._step(observations, rewards, ends)

    def _step(self, values: NDArray[Any], rewards: Floats, ends: Ends | None = None) -> Step:
        observations, frames = _by_dtype(values)
        return Step(self._agents, observations, rewards, ends, frames)

    def _restart(self, scenes: list[int], observations: NDArray[Any]) -> None:
        with self._blaming("reset"):
            for scene in scenes:
                observations[scene] = self._observations.flatten(self._reset_scene(scene))


def _by_dtype(values: NDArray[Any]) -> tuple[Floats, Bytes | None]:
    """The one sensor's values as observations and frames."""
    return (np.empty((len(values), 0), np.float32), values) if values.dtype == np.uint8 else (values, None)


def open_gymnasium_id(id: str, env: EnvSettings, launch: Launch) -> GymnasiumEnv:
    """Only the first scene is drawn."""
    mode = "rgb_array" if launch.record else "human" if launch.watch else None
    first = _make(id, env.kwargs | ({"render_mode": mode} if mode else {}))
    return GymnasiumEnv(lambda: _make(id, env.kwargs), env, launch, first)


def _make(id: str, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(id, **{"disable_env_checker": True} | kwargs)
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise missing_dependency(id, error) from None
    except gymnasium.error.DeprecatedEnv as error:
        raise InputError(str(error)) from None
    except Exception as error:
        if isinstance(error, gymnasium.error.Error) and id not in gymnasium.registry:
            raise InputError(
                f"There is no environment called {id!r}.{suggestion(id, [*gymnasium.registry, *TASKS])} "
                f"Give a built-in task ({', '.join(TASKS)}), the path of a Unity build, a Gymnasium id, "
                "or module:callable."
            ) from None
        remedy = " Check env.kwargs." if kwargs else ""
        raise InputError(
            f"Gymnasium could not make {id}: {type(error).__name__}: {str(error).rstrip('.')}.{remedy}"
        ) from error
