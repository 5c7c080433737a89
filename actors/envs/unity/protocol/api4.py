"""API-4, of ML-Agents 0.4 and Udacity's builds."""

from collections.abc import Mapping, Sequence

import numpy as np

from actors.envs.unity.protocol.communicator import (
    Actions,
    Behaviour,
    Camera,
    Communicator,
    Extras,
    Frame,
    ProtocolError,
    Rows,
    VersionError,
    pack_rows,
    unpack_observations,
    vector_shapes,
)
from actors.envs.unity.protocol.grpc_server import Exchange, parse
from protos.generated import unity_api4_pb2 as wire


class Api4Communicator(Communicator):
    METHOD = "/communicator_objects.UnityToExternal/Exchange"
    protocol = "API-4"

    def __init__(self, exchange: Exchange, first_request: bytes, seed: int) -> None:
        hello = parse(wire.Message, first_request).output.hello
        if hello.version != self.protocol:
            raise VersionError(hello.version)
        self.academy = hello.academy
        self.parameters = dict(hello.parameters.values)
        self.behaviours = {brain.name: _behaviour(brain) for brain in hello.brains}
        self._exchange = exchange
        self._counts: dict[str, int] = {}
        self._was_reset = False
        exchange.trade(wire.Message(input={"welcome": {"seed": seed}}))

    def reset(self, fast: bool, parameters: Mapping[str, float]) -> Frame:
        command = wire.Command(kind=wire.Command.RESET, training=fast, parameters={"values": parameters})
        message = wire.Message(input={"command": command})
        if parameters and not self._was_reset:
            # The player drops the parameters of its first reset.
            self._trade(message)
        self._was_reset = True
        return Frame({name: rows.as_first() for name, rows in self._trade(message).rows.items()})

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        message = wire.Message()
        command = message.input.command
        command.SetInParent()
        for name, count in self._counts.items():
            given = actions.get(name) or Actions(
                np.zeros((count, self.behaviours[name].action_size), np.float32)
            )
            _encode(given, command.brains[name])
        return self._trade(message)

    def close(self) -> None:
        self._exchange.close()

    def _trade(self, message: wire.Message) -> Frame:
        frame = decode(self._exchange.trade(message).output.state, self.behaviours)
        self._counts = {
            name: len(rows.ids)
            for name, rows in frame.rows.items()
            if rows.ids and self.behaviours[name].external
        }
        return frame


def decode(state: wire.State, behaviours: Mapping[str, Behaviour]) -> Frame:
    rows = {}
    for name, listed in state.brains.items():
        if name not in behaviours:
            raise ProtocolError(f"sent agents of a brain {name!r} that its handshake did not list")
        rows[name] = _rows(list(listed.agents), behaviours[name])
    return Frame(rows, state.global_done)


def _rows(agents: Sequence[wire.Agent], behaviour: Behaviour) -> Rows:
    def extras() -> Extras:
        return Extras(
            images=[agent.images for agent in agents] if behaviour.cameras else (),
            texts=[agent.text for agent in agents],
            memories=[agent.memories for agent in agents],
            previous_actions=[agent.previous_action[:] for agent in agents],
            previous_texts=[agent.previous_text for agent in agents],
        )

    return Rows(
        ids=[agent.id for agent in agents],
        observations=unpack_observations([agent.observation for agent in agents], behaviour),
        rewards=[agent.reward for agent in agents],
        done=[agent.done for agent in agents],
        timed_out=[agent.timed_out for agent in agents],
        extras=extras,
    )


def _encode(given: Actions, into: wire.Actions) -> None:
    add = into.actions.add
    for values in pack_rows(given.values):
        add(values=values)
    if given.memories is not None:
        for action, memories in zip(into.actions, pack_rows(given.memories), strict=True):
            action.memories = memories
    for row, text in enumerate(given.texts):
        into.actions[row].text = text


def _behaviour(brain: wire.Brain) -> Behaviour:
    if min(brain.observation_size, brain.stacks, brain.action_size) < 0:
        raise ProtocolError(f"declared a negative size for its brain {brain.name!r}")
    continuous_states = brain.observation_space == wire.Brain.CONTINUOUS
    continuous_actions = brain.action_space == wire.Brain.CONTINUOUS
    stacks = brain.stacks or 1
    return Behaviour(
        brain.name,
        sensors=vector_shapes((brain.observation_size if continuous_states else 1) * stacks),
        continuous_actions=brain.action_size if continuous_actions else 0,
        discrete_branches=() if continuous_actions else (brain.action_size,),
        cameras=tuple(Camera(camera.height, camera.width, camera.grey) for camera in brain.cameras),
        stacks=stacks,
        discrete_states=0 if continuous_states else brain.observation_size,
        external=brain.kind == wire.Brain.EXTERNAL,
        action_descriptions=tuple(brain.action_descriptions),
    )
