"""The adapter, on recordings of what Unity's own C# package sent to Unity's own client."""

import base64
import gzip
import json

import numpy as np
import pytest

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.connection import Connection
from actors.envs.unity.env import UnityAdapter
from actors.envs.unity.protocol.api1x import Api1xCommunicator
from actors.envs.unity.protocol.grpc_server import parse
from actors.envs.unity.settings import UnitySettings
from protos.errors import InputError
from protos.generated import unity_api1x_pb2 as wire
from protos.spec import Sensor


class RecordedServer:
    """Plays back a player's requests whatever the actions are. A reset goes back to the first state."""

    def __init__(self, file):
        with gzip.open(file) as lines:
            self.hello, *self._requests = (base64.b64decode(json.loads(line)["player"]) for line in lines)
        self._position = -1

    def exchange(self, response):
        self._position = 1 if response.input.command.kind == wire.Command.RESET else self._position + 1
        return parse(wire.Message, self._requests[self._position])

    def close(self):
        self._requests.clear()


@pytest.fixture
def open_recording(data):
    def open_(name, behaviour=None):
        server = RecordedServer(data / "conversations" / f"{name}.jsonl.gz")
        unity = UnitySettings(behaviour=behaviour)
        connection = Connection(Api1xCommunicator(server, server.hello, 0, unity))
        return UnityAdapter(connection, EnvSettings(), unity, Launch(seed=0))

    return open_


def play(env, steps=20):
    played = [env.reset()]
    for _ in range(steps):
        played.append(env.step(np.zeros((len(played[-1].agents), env.spec.action_size), np.float32)))
    return played


def affiliations_seen(played):
    """Each agent of the recordings observes its own number first. This gives (number, team, group)."""
    seen = set()
    for step in played:
        zeros = [0] * len(step.agents)
        teams, groups = (found.teams, found.groups) if (found := step.affiliations) else (zeros, zeros)
        seen |= set(zip(step.observations[:, 0].tolist(), teams, groups, strict=True))
    return seen


def test_sensors_have_their_names_and_kinds(open_recording):
    env = open_recording("2.3-sensors")
    assert env.spec.sensors == (
        Sensor("BufferSensor", (5, 3), kind="entities"),
        Sensor("RayPerceptionSensor", (21,)),
        Sensor("StackingSensor_size3_VectorSensor_size4", (12,)),
        Sensor("VectorSensor", (2,)),
    )
    assert {step.observations.shape[1] for step in play(env)} == {15 + 21 + 12 + 2}


@pytest.mark.parametrize(
    ("name", "behaviour"), [("2.3-periods", None), ("2.3-churn", None), ("2.3-two", "B")]
)
def test_team_zero_without_groups_has_no_affiliations(open_recording, name, behaviour):
    assert all(step.affiliations is None for step in play(open_recording(name, behaviour)))


def test_teams_and_groups(open_recording):
    played = play(open_recording("2.3-groups"), 40)
    assert any(step.ends for step in played)
    assert all(step.affiliations.behaviours == ("Probe",) * len(step.agents) for step in played)
    seen = affiliations_seen(played)
    assert {(team, group) for _, team, group in seen} == {(0, 1), (1, 2)}
    assert len(seen) == len({number for number, _, _ in seen}) == 12


@pytest.mark.parametrize(("name", "behaviour"), [("2.3-turns", None), ("2.3-two", "A")])
def test_teams_without_groups(open_recording, name, behaviour):
    played = play(open_recording(name, behaviour))
    assert affiliations_seen(played) == {(0, 0, 0), (1, 1, 0)}
    for step in played:
        assert (step.affiliations is None) == (1 not in step.observations[:, 0])


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("2.3-camera", r"camera or grid observations \(32×24\)"),
        ("2.3-grid", "camera or grid observations"),
        ("2.3-discrete", r"discrete actions \(3 and 2 choices\)"),
        ("1.0.8-discrete", r"discrete actions \(3 and 2 choices\)"),
        ("2.3-hybrid", r"discrete actions \(3 choices\)"),
    ],
)
def test_images_and_discrete_actions_are_refused(open_recording, name, reason):
    with pytest.raises(InputError, match=reason):
        open_recording(name)
