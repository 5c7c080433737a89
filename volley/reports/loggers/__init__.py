"""Metrics for other programs: TensorBoard and Prometheus."""
