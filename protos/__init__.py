"""What crosses a process boundary. Internal: use the `volley` package."""
