"""Reports on a run: console progress, plots, videos, and metrics for other programs."""
