"""The weight hub, with its gRPC service and client."""
