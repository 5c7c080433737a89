"""The Ray cluster that a run is connected to: measures its resources, and places Ray actors on it."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from volley.cluster import ray_compat
from volley.cluster.resources import ClusterResources, Machine, Resources
from volley.config.schema import ClusterSettings

RELEASE_SECONDS = 5.0
"""How long Ray may go on counting the resources of a run that has just ended as taken."""

Placement = Mapping[str, Any]
"""The options of a Ray actor that say where it runs and what it reserves."""


class Cluster:
    """A connection to Ray. Its home node is the one on which the coordinator runs."""

    def __init__(self, settings: ClusterSettings, logs: Path | None) -> None:
        self.logs = logs
        """Embedded Ray's own logs."""
        self.embedded = logs is not None
        self.home_node: str = ray.get_runtime_context().get_node_id()
        self._settings = settings
        self._autoscales = (
            settings.wait_for_nodes is None and not self.embedded and ray_compat.has_autoscaler()
        )

    def resources(self, needed: Resources | None = None) -> ClusterResources:
        """If what is `needed` exists but is taken, this first waits briefly for Ray to release it."""
        deadline = time.monotonic() + RELEASE_SECONDS
        while True:
            nodes = tuple(_amounts(node["Resources"]) for node in ray.nodes() if node["Alive"])
            free = _amounts(ray.available_resources())
            found = ClusterResources(self._settings, nodes, free, self.embedded, self._autoscales)
            taken = needed is not None and found.total.covers(needed) and not free.covers(needed)
            if not taken or time.monotonic() >= deadline:
                return found
            time.sleep(0.1)

    def check_growth(self, workers: int, learner_gpus: int) -> None:
        """Refuses a number of workers that a live run would have no room for."""
        if self.embedded:
            measure_machine().check_workers(workers)
        else:
            self.resources().check_workers(workers, learner_gpus, running=True)

    def at_home(self) -> Placement:
        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(self.home_node, soft=False)}

    def anywhere(self, *, cpus: float = 0, memory_bytes: int = 0) -> Placement:
        if self.embedded:
            return {}
        return {"scheduling_strategy": "SPREAD", "num_cpus": cpus, "memory": memory_bytes}

    def for_learner(self, gpus: int, *, replacement: bool) -> Placement:
        # After the loss of a node, workers may hold every CPU that is left.
        return {"num_gpus": gpus, "num_cpus": 0 if self.embedded or replacement else 1}

    def start_actor(self, actor_class: type, placement: Placement, *arguments: object) -> Any:
        """Returns the handle of a new Ray actor, which Ray itself will never restart."""
        # Ray would record every call for its dashboard, at a cost in time and in the head's memory.
        options = {"num_cpus": 0, "max_restarts": 0, "max_task_retries": 0, "enable_task_events": False}
        return ray.remote(actor_class).options(**{**options, **placement}).remote(*arguments)


def measure_machine() -> Machine:
    cpus, memory = ray_compat.cpu_count(), psutil.virtual_memory()
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    available_bytes = min(memory.available, ray_compat.memory_limit_bytes())
    return Machine(cpus=cpus, total_bytes=memory.total, available_bytes=available_bytes)


def _amounts(resources: Mapping[str, float]) -> Resources:
    return Resources(
        cpus=resources.get("CPU", 0), gpus=resources.get("GPU", 0), memory_bytes=resources.get("memory", 0)
    )
