"""Watching and steering a live run: the control service, its client and the admin token."""
