"""The name under which the benchmarks import `volley.cluster.embedded`."""

from volley.cluster.embedded import embedded_ray

__all__ = ["embedded_ray"]
