"""The hub, which distributes policies, with its gRPC service and client."""
