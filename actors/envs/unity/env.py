"""A Unity build, or the Unity editor, as an `Environment`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from actors.envs.interface import Environment, Launch, Step
from actors.envs.settings import EnvSettings
from actors.envs.unity.agent_tracker import AgentTracker, EpisodeRules
from actors.envs.unity.connection import Connection
from actors.envs.unity.discovery import Discovery, discover
from actors.envs.unity.process.player import has_display
from actors.envs.unity.protocol.communicator import Communicator
from actors.envs.unity.protocol.errors import ProtocolError
from actors.envs.unity.protocol.messages import Actions, AgentRows, PlayerState
from actors.envs.unity.samplers import Parameter, Sampler
from actors.envs.unity.sensor_decoder import SensorDecoder
from actors.envs.unity.settings import UnitySettings
from actors.envs.unity.startup import connect, wants_window
from protos.arrays import Floats
from protos.errors import InputError
from protos.spec import ActionSpec, EnvSpec
from protos.statistics import Statistic

logger = logging.getLogger("volley.unity")

_BEHAVIOURS_THAT_END_TOGETHER = ("ReacherBrain", "TennisBrain")
"""Udacity's builds, for which `env.end_together` is on by default."""
_UNFLAGGED_TIME_LIMITS = {"Ball3DBrain": 1000, "GridBrain": 101}
"""The time limit in steps of known builds that report it as an ordinary end of an episode."""
_MAX_IDLE_STATES = 100
"""How many states without agents of the trained behaviour one call skips before it returns an empty step."""


class UnityAdapter(Environment):
    """Presents one behaviour of a connected player as an `Environment`. It owns the connection."""

    def __init__(
        self,
        connection: Connection,
        discovery: Discovery,
        env: EnvSettings,
        unity: UnitySettings,
        launch: Launch,
    ) -> None:
        self._connection = connection
        self._fast = not launch.watch
        communicator, self._behaviour = connection.communicator, discovery.behaviour.name
        rules = _episode_rules(communicator, self._behaviour, env, unity)
        self._tracker = AgentTracker(rules, discovery.ids, discovery.behaviour.discrete_branches)
        self._decoder = SensorDecoder(discovery.behaviour)
        self._no_rows = AgentRows.empty(discovery.behaviour.float_count)
        self._no_actions = np.empty((0, discovery.behaviour.action_size), np.float32)
        self._warned_about_excess = False
        if unity.areas > 1 and not communicator.sends_final_observations:
            logger.warning("unity.areas has no effect on this player: only 1.x builds can replicate areas.")
        self._resets_each_episode, self._warned_about_samplers = rules.end_together, False
        self.set_parameters(unity.parameter_values())
        self.spec = _spec(discovery, communicator.protocol, rules.end_together)
        self._warn_about_untrained_agents()

    def reset(self) -> Step:
        return self._next_step(self._restart())

    def step(self, actions: Floats) -> Step:
        return self._next_step(self._send(actions))

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> bool:
        self._parameters = parameters
        if self._connection.communicator.queue_parameters(parameters):
            return True
        has_samplers = any(isinstance(value, Sampler) for value in parameters.values())
        if has_samplers and not (self._resets_each_episode or self._warned_about_samplers):
            self._warned_about_samplers = True
            logger.warning(
                "This player takes parameters only when its whole scene is reset, so a sampler may seldom "
                "draw a new value. Set env.end_together=true to draw one for each episode."
            )
        return False

    def close(self) -> None:
        self._connection.close()

    def take_statistics(self) -> dict[str, Statistic]:
        return self._connection.communicator.take_statistics()

    def player_pids(self) -> tuple[int, ...]:
        player = self._connection.player
        return (player.pid,) if player and not self._connection.closed else ()

    def _restart(self) -> PlayerState:
        self._tracker.restart()
        return self._connection.reset(self._fast, self._parameters)

    def _send(self, actions: Floats) -> PlayerState:
        return self._connection.step({self._behaviour: Actions(self._tracker.in_wire_order(actions))})

    def _read(self, state: PlayerState) -> Step:
        """Reads a state. If it ends the scene, reads on to the last agent's end, so that all end at once."""
        while True:
            try:
                rows = self._decoder.decode(state.rows.get(self._behaviour, self._no_rows))
            except ProtocolError as error:
                raise self._connection.fail(error) from None
            step = self._tracker.read(rows, state.global_done)
            if not self._tracker.awaits_last_rows:
                return step
            state = self._send(self._no_actions)

    def _next_step(self, state: PlayerState) -> Step:
        """Steps or resets the player until an agent wants an action, and collects the ends on the way."""
        step = self._read(state)
        for _ in range(_MAX_IDLE_STATES):
            if len(step.agents) and not self._tracker.needs_reset:
                break
            step = self._read(self._restart() if self._tracker.needs_reset else self._send(self._no_actions))
        if self._tracker.needs_reset:
            step = self._read(self._restart())
        self._warn_about_untrained_agents()
        ends = self._tracker.take_ends()
        return replace(step, ends=ends) if ends else step

    def _warn_about_untrained_agents(self) -> None:
        """Warns once about each kind of agent that gets zero actions, and adds new behaviours to the spec."""
        behaviours = self._connection.communicator.behaviours
        if len(behaviours) != len(self.spec.behaviours):
            for name, behaviour in behaviours.items():
                if behaviour.external and name != self._behaviour and name not in self.spec.behaviours:
                    logger.warning("Training %s. The agents of %s get zero actions.", self._behaviour, name)
            self.spec = replace(self.spec, behaviours=tuple(sorted(behaviours)))
        if self._tracker.has_excess_agents and not self._warned_about_excess:
            self._warned_about_excess = True
            logger.warning(
                "%s now has more than the %d agents that it started with, and the new ones get zero actions. "
                "Set env.end_together=false to train them too.",
                self._behaviour,
                self.spec.scene_size,
            )


class UnityEnv(UnityAdapter):
    """Starts a player of any supported protocol. Without an executable, it waits for the editor.

    A player needs graphics for its cameras, but shows them only once it runs. Unless the caller knows of them
    and passes `cameras`, such a player is therefore started a second time.
    """

    def __init__(
        self,
        executable: Path | None,
        env: EnvSettings,
        unity: UnitySettings,
        launch: Launch,
        cameras: bool = False,
    ) -> None:
        connection, discovery = _start(executable, unity, launch, cameras)
        headless = executable and not (cameras or wants_window(unity, launch))
        if headless and any(sensor.kind == "image" for sensor in discovery.behaviour.sensors):
            connection.close()
            connection, discovery = _start(executable, unity, launch, cameras=True)
        super().__init__(connection, discovery, env, unity, launch)


def _start(
    executable: Path | None, unity: UnitySettings, launch: Launch, cameras: bool
) -> tuple[Connection, Discovery]:
    try:
        connection = connect(executable, unity, launch, cameras)
        return connection, discover(connection, unity, fast=not launch.watch)
    except InputError as error:
        if not (executable and cameras) or has_display():
            raise
        raise type(error)(
            f"{executable.name} has cameras, which need a display, and there is none. Install Xvfb and put "
            f"`xvfb-run -a` before the command. {error}"
        ) from None


def _episode_rules(
    communicator: Communicator, behaviour: str, env: EnvSettings, unity: UnitySettings
) -> EpisodeRules:
    together_by_default = behaviour in _BEHAVIOURS_THAT_END_TOGETHER
    known_limit = None if communicator.flags_time_limits else _UNFLAGGED_TIME_LIMITS.get(behaviour)
    return EpisodeRules(
        sends_final_observations=communicator.sends_final_observations,
        end_together=together_by_default if env.end_together is None else env.end_together,
        max_steps=env.max_episode_steps,
        time_limit_steps=unity.time_limit_steps or known_limit,
    )


def _spec(discovery: Discovery, protocol: str, end_together: bool) -> EnvSpec:
    agents, out_of_step = len(discovery.ids), None
    if not discovery.decide_together:
        out_of_step = "its agents decide at different ticks (give them one decision period in Unity)"
    elif not end_together:
        out_of_step = "its agents finish on their own (set env.end_together=true to end them together)"
    return EnvSpec(
        name=discovery.behaviour.name,
        kind=f"Unity {protocol}",
        sensors=discovery.behaviour.sensors,
        actions=ActionSpec.unit(
            discovery.behaviour.continuous_actions, discovery.behaviour.discrete_branches
        ),
        scenes=1 if end_together else agents,
        scene_size=agents if end_together else 1,
        out_of_step=out_of_step,
    )
