"""The player's side of 1.x."""

import atexit
import json
import struct
import sys
import time
from itertools import count
from pathlib import Path
from uuid import UUID

import numpy as np

from protos.generated import unity_api1x_pb2 as wire

from .game import CAMERA_HEIGHT, CAMERA_WIDTH, CHOICES, png_image
from .grpc_client import connect

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
UNKNOWN_CHANNEL = UUID("00000000-1111-2222-3333-444444444444")
GROUP_SHARE = 0.25
"""The part of each reward that is sent as the group's."""
EMPTY_MESSAGE_PERIOD = 50


def play(game, port):
    call = connect(game, port, METHOD, wire.Message)
    version = game.options.version or ("1.0.0" if game.options.old_actions else "1.5.0")
    hello = wire.Hello(
        academy="Academy", version=version, package_version=game.options.package, capabilities={"base": True}
    )
    atexit.register(write_timers)
    welcome = call(wire.Message(output={"hello": hello})).welcome
    if game.options.package == "1.0.8" and tuple(map(int, welcome.package_version.split("."))) > (0, 25, 999):
        game.log(f"Incompatible trainer version {welcome.package_version}")
        time.sleep(3600)
    game.seed(welcome.seed)
    command, rows, described = call().command, [], set()
    assert command.kind == wire.Command.RESET
    for number in count(1):
        if command.kind == wire.Command.RESET:
            rows = game.reset()
        else:
            rows = game.step(read_actions(game, rows, command))
            if number % EMPTY_MESSAGE_PERIOD == 0:
                command = call(wire.Message(output={"state": {"side_channels": statistics(number)}})).command
                assert not command.teams
                rows = game.reset() if command.kind == wire.Command.RESET else rows
        command = call(state(game, rows, described)).command


def write_timers():
    """On every clean exit, a player rewrites this file inside its own build."""
    executable = Path(sys.argv[0])
    folder = executable.with_name(f"{executable.stem}_Data") / "ML-Agents" / "Timers"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "Scene_timers.json").write_text(json.dumps({"end_time": time.time_ns()}), encoding="utf-8")


def team(row):
    return f"{row.brain}?team={row.team}"


def state(game, rows, described):
    """The observation goes as two sensors: all but its last three values, then those."""
    message = wire.Message()
    teams = message.output.state.teams
    message.output.state.SetInParent()
    group, share = (1, GROUP_SHARE) if game.options.grouped else (0, 0.0)
    for row in rows:
        name = team(row)
        if name not in described:
            described.add(name)
            message.output.hello.behaviours.append(behaviour(game, name))
        agent = teams[name].agents.add(
            id=row.id,
            reward=row.reward * (1 - share),
            group=group,
            group_reward=row.reward * share,
            done=row.done,
            timed_out=row.timed_out,
        )
        if game.options.cameras:
            agent.observations.add(shape=[3, CAMERA_HEIGHT, CAMERA_WIDTH], compression=1, image=png_image())
        values = row.observation.tobytes()
        for part in (values[:-12], values[-12:]):
            sensor = agent.observations.add()
            sensor.shape.append(len(part) // 4)
            sensor.floats.values = part
    return message


def behaviour(game, name):
    options, size = game.options, game.world.action_size
    if options.old_actions:
        space = wire.Behaviour.DISCRETE if options.discrete else wire.Behaviour.CONTINUOUS
        sizes = [CHOICES if options.discrete else size]
        return wire.Behaviour(name=name, training=True, old_action_sizes=sizes, old_action_space=space)
    actions = {"discrete": 1, "branches": [CHOICES]} if options.discrete else {"continuous": size}
    return wire.Behaviour(name=name, training=True, actions=actions)


def read_actions(game, rows, command):
    """By position, for the rows that are not done."""
    options, deciding, actions = game.options, {}, {}
    for row in rows:
        if not row.done:
            deciding.setdefault(team(row), []).append(row.id)
    assert set(command.teams) == set(deciding)
    for name, ids in deciding.items():
        for id_, action in zip(ids, command.teams[name].actions, strict=True):
            values = np.frombuffer(action.old_values if options.old_actions else action.continuous, "<f4")
            actions[id_] = list(action.discrete) if options.discrete and not options.old_actions else values
            assert len(actions[id_]) == (1 if options.discrete else game.world.action_size)
    return actions


def statistics(messages):
    key = b"Stand-in/Messages"
    payloads = {
        UNKNOWN_CHANNEL: b"noise",
        STATISTICS: struct.pack(f"<i{len(key)}sfi", len(key), key, messages, 1),
    }
    return b"".join(
        uuid.bytes_le + struct.pack("<i", len(payload)) + payload for uuid, payload in payloads.items()
    )
