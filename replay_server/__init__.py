"""Sharded replay and its flow control. Internal: use the `volley` package."""
