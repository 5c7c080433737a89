"""Learning curves, as images and in Jupyter."""
