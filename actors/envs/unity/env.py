"""A Unity build, or the Unity editor, as an `Environment`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from actors.envs.interface import Launch, MultiBehaviourEnvironment, Step
from actors.envs.samplers import Parameter, Sampler
from actors.envs.settings import EnvSettings
from actors.envs.unity.behaviour_reader import BehaviourReader
from actors.envs.unity.connection import Connection
from actors.envs.unity.discovery import Discovery, discover, find_agents, why_untrainable
from actors.envs.unity.episode_statistics import EpisodeStatistics
from actors.envs.unity.process.player import has_display
from actors.envs.unity.protocol.errors import ProtocolError
from actors.envs.unity.protocol.messages import Actions, PlayerState
from actors.envs.unity.settings import UnitySettings
from actors.envs.unity.startup import connect, wants_window
from volley_core.arrays import Floats
from volley_core.errors import EnvError, InputError
from volley_core.spec import EnvSpec
from volley_core.statistics import Statistic

logger = logging.getLogger("volley.unity")

_MAX_IDLE_STATES = 100
"""How many states in which no agent wants an action one call skips before it returns empty steps."""


class UnityAdapter(MultiBehaviourEnvironment):
    """Presents a connected player as an `Environment`. It owns the connection.

    It has the behaviour that `unity.behaviour` names, or else each one from when its first agent appears.
    """

    def __init__(
        self,
        connection: Connection,
        discoveries: Sequence[Discovery],
        env: EnvSettings,
        unity: UnitySettings,
        launch: Launch,
    ) -> None:
        self._connection, self._env, self._unity = connection, env, unity
        self._fast, self.limits_episodes = not launch.watch, env.max_episode_steps is not None
        communicator = connection.communicator
        self._readers = {
            each.behaviour.name: BehaviourReader(each, communicator, env, unity) for each in discoveries
        }
        self.spec = self._readers[discoveries[0].behaviour.name].spec
        self._scored = EpisodeStatistics(self._readers)
        communicator.divert_statistics(dict.fromkeys(launch.scored, self._scored.add))
        if unity.areas > 1 and not communicator.sends_final_observations:
            logger.warning("unity.areas has no effect on this player: only 1.x builds can replicate areas.")
        self._warned_about_samplers = False
        self.set_parameters(unity.parameter_values())
        self._note_behaviours()

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        shown = self.spec.behaviours
        return {name: replace(reader.spec, behaviours=shown) for name, reader in self._readers.items()}

    def reset_all(self) -> dict[str, Step]:
        state = self._restart()
        self._scored.forget()
        return self._next_steps(state)

    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]:
        readers = self._readers
        sent = {name: Actions(readers[name].tracker.in_wire_order(rows)) for name, rows in actions.items()}
        return self._next_steps(self._connection.step(sent))

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> bool:
        self._parameters = parameters
        if self._connection.communicator.queue_parameters(parameters):
            return True
        has_samplers = any(isinstance(value, Sampler) for value in parameters.values())
        resets_each_episode = any(reader.rules.end_together for reader in self._readers.values())
        if has_samplers and not (resets_each_episode or self._warned_about_samplers):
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
        for reader in self._readers.values():
            reader.tracker.restart()
        return self._connection.reset(self._fast, self._parameters)

    def _next_steps(self, state: PlayerState) -> dict[str, Step]:
        """Steps or resets the player until an agent wants an action, and collects the ends on the way."""
        steps = self._read(state)
        for _ in range(_MAX_IDLE_STATES):
            needs_reset = self._needs_reset()
            if not needs_reset and any(len(step.agents) for step in steps.values()):
                break
            steps = self._read(self._restart() if needs_reset else self._connection.step({}))
        else:
            if self._needs_reset():
                steps = self._read(self._restart())
        for name, reader in self._readers.items():
            reader.warn_about_excess_agents()
            if ends := reader.tracker.take_ends():
                if metrics := self._scored.share(name, len(ends.agents), reader.tracker.held_ends):
                    ends = replace(ends, metrics=metrics)
                steps[name] = replace(steps[name], ends=ends)
        return steps

    def _needs_reset(self) -> bool:
        """A reset restarts every behaviour, so one that needs it waits for the others' episodes to end."""
        trackers = [reader.tracker for reader in self._readers.values()]
        if not any(tracker.needs_reset for tracker in trackers):
            return False
        for tracker in trackers:
            tracker.prepare_reset()
        return all(tracker.needs_reset for tracker in trackers)

    def _read(self, state: PlayerState) -> dict[str, Step]:
        """Reads a state. If it ends the scene, reads on to the last agent's end, so that all end at once."""
        while True:
            if len(self._connection.communicator.behaviours) > 1:
                state = self._follow_behaviours(state)
            try:
                rows = {reader: reader.rows(state) for reader in self._readers.values()}
            except ProtocolError as error:
                raise self._connection.fail(error) from None
            if len(rows) > 1 and any(reader.tracker.ends_scene(own) for reader, own in rows.items()):
                for reader in rows:
                    reader.tracker.end_scene()
            steps = {each.spec.name: each.tracker.read(own, state.global_done) for each, own in rows.items()}
            if not any(reader.tracker.awaits_last_rows for reader in rows):
                return steps
            state = self._connection.step({})

    def _follow_behaviours(self, state: PlayerState) -> PlayerState:
        """Takes on the behaviours that appear, and notices agents that switch without a done row.

        Returns the state without the rewards that those agents earned in the behaviours that they left.
        """
        communicator, readers, remaining = self._connection.communicator, self._readers, dict(state.rows)
        self._note_behaviours()
        for name, rows in state.rows.items():
            behaviour = communicator.behaviours[name]
            is_new = name not in readers and not self._unity.behaviour
            is_trainable = is_new and behaviour.external and why_untrainable(behaviour) is None
            if is_trainable and (found := find_agents(behaviour, [state], communicator)):
                readers[name] = BehaviourReader(found, communicator, self._env, self._unity)
            own = readers.get(name)
            if arrived := {id_ for id_ in rows.ids if not (own and own.tracker.is_running(id_))}:
                for other in readers.keys() - {name}:
                    stayed = state.rows[other].ids if other in state.rows else ()
                    remaining[name] = readers[other].tracker.end_switched(
                        remaining[name], arrived - set(stayed)
                    )
        return replace(state, rows=remaining)

    def _note_behaviours(self) -> None:
        """Adds new behaviours to the spec, and warns of those that will get zero actions."""
        behaviours = self._connection.communicator.behaviours
        if len(behaviours) == len(self.spec.behaviours):
            return
        for name, behaviour in behaviours.items():
            if not behaviour.external or name in self._readers or name in self.spec.behaviours:
                continue
            if self._unity.behaviour:
                logger.warning("Training %s. The agents of %s get zero actions.", self.spec.name, name)
            elif reason := why_untrainable(behaviour):
                logger.warning("%s Until then its agents get zero actions.", reason)
        self.spec = replace(self.spec, behaviours=tuple(sorted(behaviours)))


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
        connection, discoveries = _start(executable, unity, launch, cameras)
        headless = executable and not (cameras or wants_window(unity, launch))
        if headless and any(
            sensor.kind == "image" for each in discoveries for sensor in each.behaviour.sensors
        ):
            connection.close()
            connection, discoveries = _start(executable, unity, launch, cameras=True)
        super().__init__(connection, discoveries, env, unity, launch)


def _start(
    executable: Path | None, unity: UnitySettings, launch: Launch, cameras: bool
) -> tuple[Connection, list[Discovery]]:
    try:
        connection = connect(executable, unity, launch, cameras)
        return connection, discover(connection, unity, fast=not launch.watch)
    except (EnvError, InputError) as error:
        message = str(error)
        if executable and cameras and not has_display():
            message = (
                f"{executable.name} has cameras, which need a display, and there is none. Install Xvfb and "
                f"put `xvfb-run -a` before the command. {message}"
            )
        # A player that fails this early cannot be used, and starting it again would not help.
        raise (type(error) if isinstance(error, InputError) else InputError)(message) from None
