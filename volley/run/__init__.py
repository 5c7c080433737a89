"""A training run: its plan, its launch and its coordinator."""
