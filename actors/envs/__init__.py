"""One environment interface, and an adapter for each kind of environment."""
