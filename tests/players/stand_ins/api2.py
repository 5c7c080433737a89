"""The player's side of API-2."""

import json
import os
import socket
import time

import numpy as np

from .game import BYSTANDER, CAMERA_HEIGHT, CAMERA_WIDTH, CHOICES, PARAMETERS, png_image

READ_BYTES = 12000
"""The real player takes each message in one read of this size."""


def play(game, port):
    options = game.options
    game.seed(os.getpid() if options.seed is None else options.seed)
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    brains = [*game.world.brains, *([BYSTANDER] if options.bystander else [])]
    width = 1 if options.discrete else game.world.action_size

    def send(message):
        if options.dribble:
            connection.sendall(message[:3])
            time.sleep(0.002)
        connection.sendall(message[3:] if options.dribble else message)

    def send_framed(message):
        send(len(message).to_bytes(4, "little") + message)
        assert connection.recv(READ_BYTES) == b"RECEIVED"

    def ask(word):
        send(word)
        answer = json.loads(connection.recv(READ_BYTES))
        game.record(answer)
        return answer

    send(json.dumps(handshake(game, brains), indent=2).encode())
    rows = []
    while (command := connection.recv(READ_BYTES)) not in (b"", b"EXIT"):
        if command == b"RESET":
            ask(b"CONFIG_REQUEST")
            rows = game.old_reset()
        else:
            assert command == b"STEP"
            answer, actions = ask(b"STEPPING"), {}
            for brain in game.world.brains:
                ids = [row.id for row in rows if row.brain == brain]
                assert len(answer["value"][brain]) == len(ids)
                assert answer["memory"][brain] == []
                values = np.array(answer["action"][brain], np.float32).reshape(len(ids), width)
                actions |= zip(ids, values, strict=True)
            rows = game.old_step(actions)
        for brain in brains:
            own = [row for row in rows if row.brain == brain]
            send_framed(b"\xff{" if game.fault_is_due(options.garbage_after) else state(brain, own, width))
            for _ in own if options.cameras else ():
                send_framed(png_image()[:50] if options.damaged_pictures else png_image())
        send(str(game.global_done).encode())
    game.log("Quit in good order")


def handshake(game, brains):
    options, world = game.options, game.world
    camera = {"height": CAMERA_HEIGHT, "width": CAMERA_WIDTH, "blackAndWhite": False}
    parameters = {
        "stateSize": world.observation_size,
        "actionSize": CHOICES if options.discrete else world.action_size,
        "memorySize": 0,
        "cameraResolutions": [camera] if options.cameras else [],
        "actionDescriptions": [""] * world.action_size,
        "actionSpaceType": int(not options.discrete),
        "stateSpaceType": 1,
    }
    return {
        "AcademyName": "Academy",
        "apiNumber": options.version or "API-2",
        "logPath": "unity-environment.log",
        "resetParameters": PARAMETERS,
        "brainNames": brains,
        "brainParameters": [parameters] * len(brains),
        "externalBrainNames": world.brains,
    }


def state(brain, rows, width):
    """Like the real player, this writes nine digits at most, and NaN as a string."""
    values = tuple(np.ravel([row.observation for row in rows]).tolist())
    states = (("%.9g," * len(values))[:-1] % values).replace("nan", '"NaN"')
    rest = {
        "brain_name": brain,
        "agents": [row.id for row in rows],
        "rewards": [row.reward for row in rows],
        "actions": [0] * (len(rows) * width),
        "memories": [],
        "dones": [row.done for row in rows],
    }
    return f'{{"states": [{states}], {json.dumps(rest)[1:]}'.encode()
