"""A first look at a player: which behaviour to train, whether Volley can, and which agents it has."""

import time
from dataclasses import dataclass

import numpy as np

from actors.envs.unity.connection import Connection
from actors.envs.unity.protocol.communicator import Behaviour, Communicator, Frame
from actors.envs.unity.settings import UnitySettings
from protos.errors import InputError, suggestion

_LOOK_FRAMES = 20
"""Enough to meet agents that decide at different ticks: ML-Agents' longest decision period is 20."""
_SEARCH_FRAMES = 5000
"""How long other behaviours may play before a chosen one that never shows is taken for a typing slip."""


@dataclass(frozen=True)
class Survey:
    behaviour: Behaviour
    ids: tuple[int, ...]
    """The agents present at the start, in the order that they first asked for an action."""
    in_step: bool
    """Whether they always asked together."""


def survey(connection: Connection, unity: UnitySettings, fast: bool) -> Survey:
    """Resets the player, and plays a few frames with zero actions unless the first one shows everything."""
    link = connection.link
    _check_parameters(link, unity)
    if link.behaviours:
        # Old players declare their behaviours in the handshake, so a refusal need not wait for a frame.
        _check_trainable(_choose(link, unity))
    frames = [_first_frame(connection, unity, fast)]
    while not link.lists_everyone and len(frames) <= _LOOK_FRAMES and not frames[-1].global_done:
        frames.append(connection.step({}))
    behaviour = _choose(link, unity)
    _check_trainable(behaviour)
    shown = [rows for frame in frames if (rows := frame.rows.get(behaviour.name)) and rows.ids]
    if not shown:
        raise InputError(f"The behaviour {behaviour.name} has no agents. Give it some in the Unity scene.")
    if not np.isfinite(shown[0].observations).all():
        places = np.flatnonzero(~np.isfinite(shown[0].observations).all(axis=0)).tolist()
        raise InputError(
            f"The first observations of {behaviour.name} hold NaN or infinity, at index {places[:10]}. "
            "Fix the code that collects them in Unity."
        )
    ids: dict[int, None] = {}
    groups: set[frozenset[int]] = set()
    for rows in shown:
        # After the first end, a new id may be a successor and not one more agent.
        if any(rows.done) and ids:
            break
        ids |= dict.fromkeys(rows.ids)
        groups.add(frozenset(rows.ids))
    return Survey(behaviour, tuple(ids), in_step=len(groups) == 1)


def _wanted(link: Communicator, unity: UnitySettings) -> str | None:
    """A team's name stands for its behaviour, unless the team had to be kept apart."""
    name = unity.behaviour
    return name if not name or name in link.behaviours else name.partition("?team=")[0]


def _first_frame(connection: Connection, unity: UnitySettings, fast: bool) -> Frame:
    """The first with an agent of the chosen behaviour, or of any if there is no choice."""
    link = connection.link
    frame = connection.reset(fast, unity.parameters)
    deadline, frames_of_others = time.monotonic() + unity.start_timeout_seconds, 0
    while not link.lists_everyone and frames_of_others < _SEARCH_FRAMES and time.monotonic() < deadline:
        present = [name for name, rows in frame.rows.items() if rows.ids and link.behaviours[name].external]
        wanted = _wanted(link, unity)
        if (wanted in present if wanted else present) or frame.global_done:
            break
        frames_of_others += bool(present)
        frame = connection.step({})
    return frame


def _choose(link: Communicator, unity: UnitySettings) -> Behaviour:
    names = sorted(name for name, behaviour in link.behaviours.items() if behaviour.external)
    wanted, listed = _wanted(link, unity), ", ".join(names)
    if not names:
        raise InputError(
            "The Unity environment has no behaviour that takes actions from Python. In Unity, set the "
            "behaviour's type to Default (a brain's to External) and have its agents request decisions."
        )
    if not wanted and len(names) > 1:
        raise InputError(
            f"The Unity environment has several behaviours: {listed}. "
            f"Choose one, as in --set unity.behaviour={names[0]}; the others get zero actions."
        )
    if wanted and wanted not in names:
        raise InputError(
            f"The Unity environment has no behaviour {wanted!r}. "
            f"Set unity.behaviour to one of: {listed}.{suggestion(wanted, names)}"
        )
    return link.behaviours[wanted or names[0]]


def _check_trainable(behaviour: Behaviour) -> None:
    cameras = [f"{camera.width}×{camera.height}" for camera in behaviour.cameras]
    grids = ["×".join(map(str, shape)) for shape in behaviour.sensors if len(shape) >= 3]
    if behaviour.discrete_branches:
        choices = " and ".join(map(str, behaviour.discrete_branches))
        found, remedy = f"discrete actions ({choices} choices)", "continuous actions only"
    elif cameras or grids:
        found, remedy = f"camera or grid observations ({', '.join(cameras + grids)})", "vector sensors only"
    elif behaviour.discrete_states:
        found, remedy = f"a discrete observation ({behaviour.discrete_states} states)", "continuous ones"
    elif not behaviour.observation_size:
        found, remedy = "no observations", "a vector sensor"
    elif not behaviour.continuous_actions:
        found, remedy = "no actions", "continuous actions"
    else:
        return
    raise InputError(
        f"The behaviour {behaviour.name} has {found}, but Volley trains on vector observations and "
        f"continuous actions. Rebuild it with {remedy}."
    )


def _check_parameters(link: Communicator, unity: UnitySettings) -> None:
    for name in unity.parameters:
        if link.parameters is not None and name not in link.parameters:
            raise InputError(
                f"The Unity environment has no parameter {name!r}; it has "
                f"{', '.join(sorted(link.parameters)) or 'none'}. "
                f"Correct unity.parameters.{suggestion(name, link.parameters)}"
            )
