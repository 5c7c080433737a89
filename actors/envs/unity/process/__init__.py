"""Finds a Unity build, and starts and stops its player's process."""
