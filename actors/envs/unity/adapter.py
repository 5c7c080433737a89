"""The environment interface over a connection, whatever its protocol."""

import logging
from dataclasses import replace

import numpy as np

from actors.envs.interface import Environment, Launch, Step
from actors.envs.settings import EnvSettings
from actors.envs.unity.agent_tracker import Episodes, Rules
from actors.envs.unity.connection import Connection, refusal
from actors.envs.unity.discovery import Survey, survey
from actors.envs.unity.protocol.communicator import Actions, Frame, Rows
from actors.envs.unity.settings import UnitySettings
from protos.arrays import Floats
from protos.errors import EnvError
from protos.spec import ActionSpec, EnvSpec, vector_sensors
from protos.statistics import Statistic

logger = logging.getLogger("volley.unity")

_END_TOGETHER = ("ReacherBrain", "TennisBrain")
_UNFLAGGED_TIME_LIMITS = {"Ball3DBrain": 1000}
_IDLE_FRAMES = 100
"""Frames without our agents that one call plays through, before it gives the caller an empty step."""


class Adapter(Environment):
    """Trains one behaviour. It owns the connection, and closes it if it cannot be used."""

    def __init__(
        self, connection: Connection, env: EnvSettings, unity: UnitySettings, launch: Launch
    ) -> None:
        self._connection = connection
        self._fast = not launch.watch
        self._parameters = unity.parameters
        try:
            found = survey(connection, unity, self._fast)
        except BaseException as error:
            connection.close()
            if isinstance(error, EnvError):
                raise refusal(error) from error.__cause__
            raise
        link, self._name = connection.link, found.behaviour.name
        together = self._name in _END_TOGETHER if env.end_together is None else env.end_together
        known_limit = None if link.flags_time_limits else _UNFLAGGED_TIME_LIMITS.get(self._name)
        time_limit = unity.time_limit_steps or known_limit
        rules = Rules(link.sends_final_observations, together, env.max_episode_steps, time_limit)
        self._episodes = Episodes(rules, found.ids)
        self._no_rows = Rows.none(found.behaviour.observation_size)
        self._no_actions = np.empty((0, found.behaviour.action_size), np.float32)
        self._told_left_out = False
        if unity.areas > 1 and not link.sends_final_observations:
            logger.warning("unity.areas has no effect on this player: only 1.x builds can replicate areas.")
        self.spec = _spec(found, link.protocol, together)
        self._give_notices()

    def reset(self) -> Step:
        return self._next_step(self._restart())

    def step(self, actions: Floats) -> Step:
        return self._next_step(self._send(actions))

    def close(self) -> None:
        self._connection.close()

    def take_statistics(self) -> dict[str, Statistic]:
        return self._connection.link.take_statistics()

    def player_pids(self) -> tuple[int, ...]:
        player = self._connection.player
        return (player.pid,) if player and not self._connection.closed else ()

    def _restart(self) -> Frame:
        self._episodes.restart()
        return self._connection.reset(self._fast, self._parameters)

    def _send(self, actions: Floats) -> Frame:
        return self._connection.step({self._name: Actions(self._episodes.in_wire_order(actions))})

    def _read(self, frame: Frame) -> Step:
        return self._episodes.read(frame.rows.get(self._name, self._no_rows), frame.global_done)

    def _next_step(self, frame: Frame) -> Step:
        step = self._read(frame)
        for _ in range(_IDLE_FRAMES):
            if len(step.agents) and not self._episodes.over:
                break
            step = self._read(self._restart() if self._episodes.over else self._send(self._no_actions))
        if self._episodes.over:
            step = self._read(self._restart())
        self._give_notices()
        ends = self._episodes.take_ends()
        return Step(step.agents, step.observations, step.rewards, ends) if ends else step

    def _give_notices(self) -> None:
        behaviours = self._connection.link.behaviours
        if len(behaviours) != len(self.spec.behaviours):
            for name, behaviour in behaviours.items():
                if behaviour.external and name != self._name and name not in self.spec.behaviours:
                    logger.warning("Training %s. The agents of %s get zero actions.", self._name, name)
            self.spec = replace(self.spec, behaviours=tuple(sorted(behaviours)))
        if self._episodes.left_out and not self._told_left_out:
            self._told_left_out = True
            logger.warning(
                "%s now has more than the %d agents that it started with, and the new ones get zero actions. "
                "Set env.end_together=false to train them too.",
                self._name,
                self.spec.scene_size,
            )


def _spec(found: Survey, protocol: str, together: bool) -> EnvSpec:
    agents, out_of_step = len(found.ids), None
    if not found.in_step:
        out_of_step = "its agents decide at different ticks (give them one decision period in Unity)"
    elif not together:
        out_of_step = "its agents finish on their own (set env.end_together=true to end them together)"
    return EnvSpec(
        name=found.behaviour.name,
        kind=f"Unity {protocol}",
        sensors=vector_sensors(found.behaviour.sensors),
        actions=ActionSpec.unit(found.behaviour.continuous_actions),
        scenes=1 if together else agents,
        scene_size=agents if together else 1,
        out_of_step=out_of_step,
    )
