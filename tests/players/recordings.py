"""Plays back a recording of a real gRPC player, and reads its episodes without Volley's adapter."""

import base64
import gzip
import json
from dataclasses import dataclass, replace

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from protos.generated import unity_api1x_pb2, unity_api4_pb2

FIRST_STATE = 2
"""The two calls before it are the handshake, and the one that the first reset answers."""
DEMO_SPEC_OFFSET = 33


@dataclass(frozen=True)
class RecordedRow:
    """What one agent sent, and the action that answered it, if any did."""

    id: int
    observation: tuple[float, ...]
    reward: float
    done: bool
    timed_out: bool
    action: tuple[float, ...] | None


class RecordedServer:
    """Stands in for `PlayerServer`. It plays back the player's requests, whatever the actions are."""

    def __init__(self, file):
        self.is_api4 = file.name.startswith("api4")
        self._has_old_actions = file.name.startswith("1.0.")
        self._wire = unity_api4_pb2 if self.is_api4 else unity_api1x_pb2
        with gzip.open(file) as lines:
            calls = [json.loads(line) for line in lines]
        self.hello = base64.b64decode(calls[0]["player"])
        self._requests, self._responses = (
            [self._wire.Message.FromString(base64.b64decode(call[side])) for call in calls]
            for side in ("player", "python")
        )
        self.recorded_welcome, self.welcome = self._responses[0].input.welcome, None
        self.rewind()

    @property
    def has_ended(self):
        return self.position >= len(self._requests) - 1

    def rewind(self):
        """Makes the next reset go back to the first state."""
        self.position = FIRST_STATE - 1
        self.answered = {}
        """Volley's actions, by the position of the request that they answer."""

    def exchange(self, response):
        if response.input.HasField("welcome"):
            self.welcome = response.input.welcome
        elif response.input.command.kind == self._wire.Command.RESET:
            # The recordings hold no later reset. An API-4 done row already shows the next episode's start,
            # with the stale reward and flag that a reset's answer can have, so it is sent again.
            self.position = max(self.position, FIRST_STATE) if self.is_api4 else FIRST_STATE
        else:
            if not self.has_ended:
                self.answered[self.position] = response
            self.position += 1
        return self._request(self.position)

    def close(self):
        self._requests.clear()

    def rows(self, position, behaviour, response=None):
        """A request's rows, with the actions of `response` or else the recorded ones.

        The last request was answered with a goodbye, so its rows have empty actions.
        """
        state = self._request(position).output.state
        command = (response or self._responses[min(position, len(self._responses) - 1)]).input.command
        listed, answers = (state.brains, command.brains) if self.is_api4 else (state.teams, command.teams)
        rows = []
        for key in sorted(key for key in listed if key.partition("?")[0] == behaviour):
            actions = list(answers[key].actions) if key in answers else []
            for agent in listed[key].agents:
                if self.is_api4:
                    seen = agent.observation
                else:
                    seen = b"".join(sensor.floats.values for sensor in agent.observations)
                action = None
                if self.is_api4 or not agent.done:
                    action = self._action(actions.pop(0)) if actions else ()
                rows.append(
                    RecordedRow(agent.id, _floats(seen), agent.reward, agent.done, agent.timed_out, action)
                )
            assert not actions
        return rows

    def outputs(self):
        """Everything that the player sent, from its handshake on."""
        return [request.output for request in self._requests]

    def episodes(self, behaviour):
        """The rows of each agent's episodes, in the order in which they end, and then the unfinished ones."""
        running = {}
        for position in range(FIRST_STATE, len(self._requests)):
            for row in self.rows(position, behaviour):
                if row.done:
                    rows = running.pop(row.id)
                    # API-4 never sends the final observation, so Volley repeats the last one.
                    yield [*rows, replace(row, observation=rows[-1].observation) if self.is_api4 else row]
                if row.action is not None:
                    running.setdefault(row.id, []).append(replace(row, done=False))
        yield from running.values()

    def _request(self, position):
        """After the recording's end, the player has no agents."""
        return self._requests[position] if position < len(self._requests) else self._wire.Message()

    def _action(self, action):
        if self.is_api4:
            return _floats(action.values)
        return (
            _floats(action.old_values)
            if self._has_old_actions
            else (*_floats(action.continuous), *action.discrete)
        )


def demo_outputs(file):
    """Each step of a demonstration file, as the message in which a player would have sent it."""
    data = file.read_bytes()
    # The description's third field is the number of steps.
    description = UnknownFieldSet(Empty.FromString(_delimited(data, 0)[0]))
    (steps,) = (field.data for field in description if field.field_number == 3)
    spec, at = _delimited(data, DEMO_SPEC_OFFSET)
    spec = unity_api1x_pb2.Behaviour.FromString(spec)
    for _ in range(steps):
        pair, at = _delimited(data, at)
        agent = unity_api1x_pb2.Agent.FromString(_delimited(pair, 1)[0])
        yield unity_api1x_pb2.Output(
            hello={"behaviours": [spec]}, state={"teams": {spec.name: {"agents": [agent]}}}
        )


def _delimited(data, at):
    """The bytes after the varint length at `at`, and where they end."""
    length = shift = 0
    while True:
        length, shift, at = length | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return data[at : at + length], at + length


def _floats(packed):
    return tuple(np.frombuffer(packed, "<f4").tolist())
