"""Finds out where a Ray actor runs. Every role's process imports this module, so it imports little."""

import os
from dataclasses import dataclass

import ray


@dataclass(frozen=True)
class Location:
    """A process, by its node's IP address and its pid."""

    node: str
    pid: int


def locate(_actor: object) -> Location:
    return Location(ray.util.get_node_ip_address(), os.getpid())
