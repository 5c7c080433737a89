"""The gRPC client of a stand-in player."""

import sys

import grpc


def connect(game, port, method, message_type):
    """Returns a function that sends a message and returns the answer. It exits when the trainer leaves."""
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    exchange = channel.unary_unary(method)

    def call(message=None):
        message = message or message_type()
        message.header.status = 200
        request = (
            b"\xff\xff\xff" if game.fault_is_due(game.options.garbage_after) else message.SerializeToString()
        )
        try:
            response = message_type.FromString(exchange(request))
        except grpc.RpcError:
            sys.exit(0)
        if game.options.record:
            # Fields that the schema lacks survive this, so two trainers cannot differ unseen.
            game.record(response.SerializeToString(deterministic=True).hex())
        if response.header.status != 200:
            game.log("Quit in good order")
            sys.exit(0)
        return response.input

    return call
