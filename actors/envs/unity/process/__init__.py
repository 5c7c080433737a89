"""Finding a Unity build, and starting and ending its player."""
