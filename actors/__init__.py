"""Rollout workers and their environments. Internal: use the `volley` package."""
