"""Sweeps: a run for each combination of settings and each seed, on Ray Tune. Start reading at `api.py`."""
