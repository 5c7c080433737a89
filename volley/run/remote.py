"""The form in which the benchmarks use `volley.cluster.location`."""

from volley.cluster.location import locate


def whereabouts(actor: object) -> tuple[str, int]:
    location = locate(actor)
    return location.node, location.pid
