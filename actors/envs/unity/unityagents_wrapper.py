"""Any object with the interface of `unityagents.UnityEnvironment`, as an environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.adapter import Adapter
from actors.envs.unity.connection import Connection
from actors.envs.unity.protocol.communicator import (
    Actions,
    Behaviour,
    Camera,
    Communicator,
    Frame,
    ProtocolError,
    Rows,
    vector_shapes,
)
from actors.envs.unity.settings import UnitySettings


def is_unityagents_style(obj: object) -> bool:
    return all(hasattr(obj, name) for name in ("brain_names", "brains", "reset", "step"))


class UnityAgentsEnv(Adapter):
    """Takes the object over, and closes it."""

    def __init__(self, obj: Any, env: EnvSettings, unity: UnitySettings, launch: Launch) -> None:
        self._object = obj
        super().__init__(Connection(_ObjectLink(obj)), env, unity, launch)

    def player_pids(self) -> tuple[int, ...]:
        process = getattr(self._object, "proc1", None)
        return (process.pid,) if process and not self._connection.closed else ()


class _ObjectLink(Communicator):
    """Asks of the object only what Udacity's notebooks do, and uses the rest where it is there."""

    protocol = "(unityagents-style object)"
    academy = ""
    flags_time_limits = False
    lists_everyone = True

    def __init__(self, obj: Any) -> None:
        self._object = obj
        self.behaviours = {}
        self._last = Frame({})
        self._at_start: dict[str, list[int]] = {}
        self._settings: dict[str, Any] = {}
        self._fresh = False

    def reset(self, fast: bool, parameters: Mapping[str, float]) -> Frame:
        settings = {"train_mode": fast} | ({"config": dict(parameters)} if parameters else {})
        if not (self._fresh and settings == self._settings):
            self._settings = settings
            self._restart()
        return self._last

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        given = {}
        for name, behaviour in self.behaviours.items():
            if behaviour.external:
                shape = (
                    len(self._last.rows[name].ids) if name in self._last.rows else 0,
                    behaviour.action_size,
                )
                given[name] = actions[name].values if name in actions else np.zeros(shape, np.float32)
        self._fresh = False
        with _blamed("step"):
            rows = self._read(self._object.step(given if len(given) > 1 else next(iter(given.values()))))
            frame = self._last = Frame(rows, bool(getattr(self._object, "global_done", False)))
        if frame.global_done or not all(all(listed.done) for listed in rows.values()) or not self._everyone():
            return frame
        # Notebooks reset once everyone is done, so an object need not restart its agents by itself.
        self._restart()
        firsts = self._last.rows
        if {name: listed.ids for name, listed in rows.items()} != self._at_start:
            return replace(frame, global_done=True)
        return Frame({name: replace(rows[name], observations=firsts[name].observations) for name in rows})

    def close(self) -> None:
        # The genuine class raises if it is already closed, and a broken object may raise anything.
        with suppress(Exception):
            self._object.close()

    def _restart(self) -> None:
        with _blamed("reset"):
            rows = self._read(self._object.reset(**self._settings))
        self._last = Frame({name: listed.as_first() for name, listed in rows.items()})
        self._at_start = {name: listed.ids for name, listed in rows.items()}
        self._fresh = True

    def _everyone(self) -> bool:
        return {name: listed.ids for name, listed in self._last.rows.items()} == self._at_start

    def _read(self, infos: Mapping[str, Any]) -> dict[str, Rows]:
        rows = {}
        external = getattr(self._object, "external_brain_names", self._object.brain_names)
        for name in external:
            info = infos.get(name)
            if info is None or not (count := len(info.rewards)):
                continue
            # A copy, because the object may write to its array again.
            observations = np.array(info.vector_observations, np.float32).reshape(count, -1)
            if name not in self.behaviours:
                self.behaviours[name] = _behaviour(name, self._object.brains[name], observations.shape[1])
            rows[name] = Rows(
                ids=list(_or_default(info, "agents", range(count))),
                observations=observations,
                rewards=list(map(float, info.rewards)),
                done=list(map(bool, info.local_done)),
                timed_out=list(map(bool, _or_default(info, "max_reached", [False] * count))),
            )
            _check(rows[name], self.behaviours[name])
        return rows


def _or_default(info: Any, field: str, default: Any) -> Any:
    value = getattr(info, field, None)
    return default if value is None else value


def _check(rows: Rows, behaviour: Behaviour) -> None:
    counts = [len(column) for column in (rows.ids, rows.rewards, rows.done, rows.timed_out)]
    if len(set(counts)) > 1:
        raise ValueError(f"agents, rewards, local_done and max_reached have lengths {counts}")
    if (size := rows.observations.shape[1]) != behaviour.observation_size:
        raise ValueError(f"observations changed in size from {behaviour.observation_size} to {size}")


def _behaviour(name: str, brain: Any, observation_size: int) -> Behaviour:
    size = int(brain.vector_action_space_size)
    discrete = getattr(brain, "vector_action_space_type", "continuous") == "discrete"
    return Behaviour(
        name,
        sensors=vector_shapes(observation_size),
        continuous_actions=0 if discrete else size,
        discrete_branches=(size,) if discrete else (),
        cameras=tuple(Camera(c["height"], c["width"]) for c in getattr(brain, "camera_resolutions", ())),
    )


@contextmanager
def _blamed(method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ProtocolError(
            f"failed in {method}() with {type(error).__name__}: {str(error).rstrip('.')}"
        ) from error
