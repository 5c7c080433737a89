"""The player's side of API-4."""

import numpy as np

from protos.generated import unity_api4_pb2 as wire

from .game import BYSTANDER, CAMERA_HEIGHT, CAMERA_WIDTH, CHOICES, PARAMETERS, png_image
from .grpc_client import connect

METHOD = "/communicator_objects.UnityToExternal/Exchange"


def play(game, port):
    call = connect(game, port, METHOD, wire.Message)
    game.seed(call(wire.Message(output={"hello": hello(game)})).welcome.seed)
    command = call().command
    assert command.kind == wire.Command.RESET
    parameters, rows = dict(PARAMETERS), game.old_reset()
    given = {}
    message = state(game, rows, given)
    while game.options.instant:
        call(message)
    while True:
        command = call(state(game, rows, given)).command
        if command.kind == wire.Command.RESET:
            # Only here: the real player drops the parameters of its first reset.
            parameters |= command.parameters.values
            game.log(f"Reset with goal_size {parameters['goal_size']}")
            rows, given = game.old_reset(), {}
        else:
            given = read_actions(game, rows, command)
            rows = game.old_step({id_: np.frombuffer(action.values, "<f4") for id_, action in given.items()})


def hello(game):
    options, world = game.options, game.world
    brains = [
        wire.Brain(
            name=name,
            kind=wire.Brain.HEURISTIC if name == BYSTANDER else wire.Brain.EXTERNAL,
            observation_size=world.observation_size // world.stacks,
            stacks=world.stacks,
            observation_space=wire.Brain.CONTINUOUS,
            action_size=CHOICES if options.discrete else world.action_size,
            action_space=wire.Brain.DISCRETE if options.discrete else wire.Brain.CONTINUOUS,
            action_descriptions=[""] * world.action_size,
            cameras=[wire.Camera(height=CAMERA_HEIGHT, width=CAMERA_WIDTH)] if options.cameras else [],
        )
        for name in [*world.brains, *([BYSTANDER] if options.bystander else [])]
    ]
    version = options.version or "API-4"
    return wire.Hello(academy="Academy", version=version, brains=brains, parameters={"values": PARAMETERS})


def state(game, rows, given):
    message = wire.Message()
    message.output.state.global_done = game.global_done
    lists = {brain: message.output.state.brains[brain].agents for brain in {row.brain for row in rows}}
    for row in rows:
        agent = lists[row.brain].add(
            id=row.id,
            observation=row.observation.tobytes(),
            reward=row.reward,
            done=row.done,
            timed_out=row.timed_out,
        )
        if game.options.cameras:
            agent.images.append(png_image())
        if game.options.task == "clock" and (action := given.get(row.id)):
            agent.previous_action.extend(np.frombuffer(action.values, "<f4"))
            agent.memories.extend(np.frombuffer(action.memories, "<f4"))
            agent.previous_text = action.text
    return message


def read_actions(game, rows, command):
    """By position, for every row of every external brain."""
    assert BYSTANDER not in command.brains
    width = 1 if game.options.discrete else game.world.action_size
    given = {}
    for brain in game.world.brains:
        given |= zip(
            [row.id for row in rows if row.brain == brain], command.brains[brain].actions, strict=True
        )
    assert all(len(action.values) == 4 * width for action in given.values())
    return given
