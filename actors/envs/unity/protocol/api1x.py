"""Protocol 1.x, which current versions of ML-Agents speak.

The player sends each team of a behaviour separately. This module joins them, in the order of their names.
"""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from actors.envs.interface import Affiliations
from actors.envs.samplers import Parameter
from actors.envs.unity.protocol import side_channels
from actors.envs.unity.protocol.api1x_sensors import sends_channels_first, sensor_formats
from actors.envs.unity.protocol.communicator import Communicator
from actors.envs.unity.protocol.errors import ProtocolError, VersionError
from actors.envs.unity.protocol.grpc_server import PlayerServer, parse
from actors.envs.unity.protocol.messages import (
    Actions,
    AgentRows,
    Behaviour,
    PlayerState,
    pack_rows,
    unpack_observations,
)
from actors.envs.unity.settings import UnitySettings
from protos.generated import unity_api1x_pb2 as wire
from volley_core.arrays import Bools, Floats
from volley_core.spec import without_team
from volley_core.statistics import Statistic

_VERSION = "1.5.0"
_CAPABILITIES = dict.fromkeys(wire.Capabilities.DESCRIPTOR.fields_by_name, True)
_TEAM_ID = re.compile(r"\?team=(-?\d{1,10})$")


class Api1xCommunicator(Communicator):
    """Talks to a 1.x player over gRPC."""

    METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
    protocol = "1.x"
    sends_final_observations = True

    def __init__(self, server: PlayerServer, first_request: bytes, seed: int, unity: UnitySettings) -> None:
        hello = parse(wire.Message, first_request).output.hello
        if not hello.version.startswith("1."):
            raise VersionError(hello.version)
        self.academy = hello.academy
        self.sends_channels_first = sends_channels_first(hello.package_version)
        self._server = server
        self._decoder = Decoder(hello.package_version)
        self.behaviours = self._decoder.behaviours
        self._statistics = side_channels.StatisticsReader()
        self._unity = unity
        self._fast: bool | None = None
        self._parameters: dict[str, Parameter] = {}
        self._sampler_seeds = random.Random(seed)
        self._queued = b""
        """Side channel messages for the next command."""
        welcome = wire.Welcome(
            seed=seed,
            version=_VERSION,
            package_version=_trainer_version(hello.package_version),
            capabilities=_CAPABILITIES,
            areas=unity.areas,
        )
        self._exchange(wire.Message(input={"welcome": welcome}))

    def queue_parameters(self, parameters: Mapping[str, Parameter]) -> bool:
        changed = {name: value for name, value in parameters.items() if self._parameters.get(name) != value}
        self._queued += side_channels.parameter_messages(changed, self._sampler_seeds)
        self._parameters |= changed
        return True

    def _reset(self, fast: bool, parameters: Mapping[str, float]) -> PlayerState:
        self.queue_parameters(parameters)
        side_messages, self._queued = self._queued, b""
        if fast != self._fast:
            side_messages = side_channels.engine_messages(self._unity, fast) + side_messages
        self._fast = fast
        return self._exchange(
            wire.Message(input={"command": {"kind": wire.Command.RESET, "side_channels": side_messages}})
        )

    def _step(self, actions: Mapping[str, Actions]) -> PlayerState:
        message = wire.Message()
        command = message.input.command
        command.SetInParent()
        if self._queued:
            command.side_channels, self._queued = self._queued, b""
        for name, teams in self._decoder.decision_counts.items():
            behaviour, values, start = self.behaviours[name], actions[name].values, 0
            for team, count in teams.items():
                _encode_actions(values[start : start + count], behaviour, command.teams[team])
                start += count
        return self._exchange(message)

    def close(self) -> None:
        self._server.close()

    def take_statistics(self) -> dict[str, Statistic]:
        return self._statistics.take()

    def divert_statistics(self, receivers: Mapping[str, side_channels.Receiver]) -> None:
        self._statistics.receivers = receivers

    def _exchange(self, message: wire.Message) -> PlayerState:
        output = self._server.exchange(message).output
        self._statistics.read(output.state.side_channels)
        return self._decoder.decode(output)


def _trainer_version(player_package: str) -> str:
    """The version of Unity's Python package that Volley reports as its own.

    Unity's packages 1.0.x support trainers from 0.16.1 to 0.20.0, and 1.0.8 never answers one above 0.25.
    """
    return "0.20.0" if player_package.startswith("1.0.") else "1.1.0"


@dataclass(frozen=True, slots=True)
class _Team:
    """A team's id in Unity, and the name of the behaviour that its agents are joined into."""

    behaviour: str
    id: int


class Decoder:
    """Decodes a player's messages. It learns each behaviour from its spec and from its first agent."""

    def __init__(self, package_version: str = "") -> None:
        self._package_version = package_version
        self.behaviours: dict[str, Behaviour] = {}
        self.decision_counts: dict[str, dict[str, int]] = {}
        """How many agents of the last message want an action, by behaviour and then by team."""
        self._specs: dict[str, wire.Behaviour] = {}
        self._teams: dict[str, _Team] = {}

    def decode(self, output: wire.Output) -> PlayerState:
        for spec in output.hello.behaviours:
            self._specs[spec.name] = spec
        joined: dict[str, list[wire.Agent]] = {}
        team_ids: dict[str, list[int]] = {}
        self.decision_counts = {}
        teams = output.state.teams
        for key in sorted(teams):
            if agents := list(teams[key].agents):
                team = self._teams.get(key) or self._register_team(key, agents[0])
                joined.setdefault(team.behaviour, []).extend(agents)
                team_ids.setdefault(team.behaviour, []).extend([team.id] * len(agents))
                if count := sum(not agent.done for agent in agents):
                    self.decision_counts.setdefault(team.behaviour, {})[key] = count
        return PlayerState(
            {name: decode_rows(joined[name], team_ids[name], self.behaviours[name]) for name in joined}
        )

    def _register_team(self, key: str, agent: wire.Agent) -> _Team:
        """Records a team that appears for the first time. Its key has the form `Name?team=N`."""
        if key not in self._specs:
            raise ProtocolError(f"sent agents of {key!r} without describing that behaviour")
        behaviour = decode_behaviour(self._specs[key], agent, self._package_version)
        if not _can_share_policy(self.behaviours.setdefault(behaviour.name, behaviour), behaviour):
            behaviour = self.behaviours[key] = replace(behaviour, name=key)
        team_id = _TEAM_ID.search(key)
        self._teams[key] = _Team(behaviour.name, int(team_id[1]) if team_id else 0)
        return self._teams[key]


def _can_share_policy(first: Behaviour, second: Behaviour) -> bool:
    """Whether two teams are alike. Their sensors may differ only in their names."""

    def unnamed(behaviour: Behaviour) -> Behaviour:
        formats = tuple(replace(form, sensor=replace(form.sensor, name="")) for form in behaviour.formats)
        return replace(behaviour, formats=formats)

    return unnamed(first) == unnamed(second)


def decode_rows(agents: Sequence[wire.Agent], team_ids: list[int], behaviour: Behaviour) -> AgentRows:
    packed = [b"".join([sensor.floats.values for sensor in agent.observations]) for agent in agents]
    group_ids, affiliations = [agent.group for agent in agents], None
    if any(team_ids) or any(group_ids):
        affiliations = Affiliations(np.array(team_ids, np.int64), np.array(group_ids, np.int64))
    return AgentRows(
        ids=[agent.id for agent in agents],
        observations=unpack_observations(packed, behaviour),
        rewards=[agent.reward + agent.group_reward for agent in agents],
        done=[agent.done for agent in agents],
        timed_out=[agent.timed_out for agent in agents],
        affiliations=affiliations,
        group_rewards=[agent.group_reward for agent in agents] if affiliations else (),
        masks=_masks(agents, behaviour) if behaviour.discrete_branches else None,
        images=[_images(agent) for agent in agents] if behaviour.compressed_sensors else (),
    )


def _images(agent: wire.Agent) -> list[bytes]:
    return [sensor.image for sensor in agent.observations if sensor.compression]


def _masks(agents: Sequence[wire.Agent], behaviour: Behaviour) -> Bools | None:
    """The allowed choices. The player sends the forbidden ones, or nothing if it forbids none."""
    if not any(agent.forbidden for agent in agents):
        return None
    size = sum(behaviour.discrete_branches)
    for agent in agents:
        if len(agent.forbidden) not in (0, size):
            raise ProtocolError(
                f"sent an action mask of {len(agent.forbidden)} values for an agent of {behaviour.name}, "
                f"whose branches have {size} choices in all. Give all of its agents the same branches"
            )
    return ~np.array([agent.forbidden[:] or [False] * size for agent in agents], bool)


def _encode_actions(values: Floats, behaviour: Behaviour, into: wire.Actions) -> None:
    add, split = into.actions.add, behaviour.continuous_actions
    for row in pack_rows(values):
        add(old_values=row, continuous=row[: 4 * split])
    if behaviour.discrete_branches:
        for action, choices in zip(into.actions, values[:, split:].astype(int).tolist(), strict=True):
            action.discrete.extend(choices)


def decode_behaviour(spec: wire.Behaviour, agent: wire.Agent, package_version: str) -> Behaviour:
    continuous, branches = spec.actions.continuous, tuple(spec.actions.branches)
    if not continuous and not branches:
        if spec.old_action_space == wire.Behaviour.CONTINUOUS:
            continuous = sum(spec.old_action_sizes)
        else:
            branches = tuple(spec.old_action_sizes)
    if min((continuous, *branches)) < 0:
        raise ProtocolError(f"declared an impossible size for its behaviour {spec.name!r}")
    return Behaviour(
        without_team(spec.name) or spec.name,
        formats=sensor_formats(agent.observations, package_version),
        continuous_actions=continuous,
        discrete_branches=branches,
        action_descriptions=tuple(spec.actions.descriptions or spec.old_action_descriptions),
    )
