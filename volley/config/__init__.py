"""Settings: their schema, presets, and how files and flags combine."""
