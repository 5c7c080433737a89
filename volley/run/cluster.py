"""The Ray cluster that a run uses: what it can hold, and where each role goes."""

import time
from pathlib import Path
from typing import Any

import ray
from ray._private import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from protos.errors import InputError
from volley.config.schema import Config
from volley.run.machine import MOST_DEFAULT_WORKERS, check_local_room, local_workers, replay_too_big

RELEASE_SECONDS = 5.0
"""How long Ray may go on counting the resources of a run that has just ended as taken."""


class Cluster:
    def __init__(self, config: Config, logs: Path | None) -> None:
        self.logs = logs
        """Embedded Ray's own logs."""
        self.embedded = logs is not None
        self.home_node = ray.get_runtime_context().get_node_id()
        self._settings = config.cluster
        self._waits = config.cluster.wait_for_nodes
        if self._waits is None:
            self._waits = not self.embedded and bool(state.state.get_max_resources_from_cluster_config())
        device, has_gpu = config.learner.device, ray.cluster_resources().get("GPU", 0) >= 1
        if device == "cuda" and not (has_gpu or self._waits):
            where = "this machine" if self.embedded else "the cluster"
            raise InputError(f"--device cuda was given, but Ray finds no GPU on {where}. Use --device auto.")
        self.gpus = int(device == "cuda" or (device == "auto" and has_gpu))

    def default_workers(self) -> int:
        if self.embedded:
            return local_workers(self._settings)
        cpus = self._settings.cpus or ray.available_resources().get("CPU", 0)
        return max(1, min(MOST_DEFAULT_WORKERS, int((cpus - 1) / (self._settings.cpus_per_worker or 1))))

    def check_room(self, workers: int, *, running: bool = False) -> None:
        """Refuses what Ray would wait for in silence. Before the run starts, only free resources count."""
        if self.embedded:
            return check_local_room(workers)
        if self._waits:
            return None
        each = self._settings.cpus_per_worker
        by_node = [node.get("CPU", 0) for node in _nodes()]
        needed = 1 + workers * each
        resources = ray.cluster_resources() if running else _free_resources({"CPU": needed, "GPU": self.gpus})
        free = resources.get("CPU", 0)
        if needed > free or (each and workers > sum(cpus // each for cpus in by_node)):
            raise InputError(
                f"{workers} workers at {each:g} CPU each and the learner need {needed:g} CPUs, but the "
                f"cluster has {free:g} to give, on nodes of {', '.join(f'{cpus:g}' for cpus in by_node)}. "
                "Use fewer workers, lower cluster.cpus_per_worker, or set cluster.wait_for_nodes=true."
            )
        if self.gpus > resources.get("GPU", 0):
            raise InputError(
                "The learner needs 1 GPU, and the cluster has 0 free. Free one, or use --device cpu."
            )
        if self.gpus and not any(node.get("GPU", 0) >= 1 and node.get("CPU", 0) >= 1 for node in _nodes()):
            raise InputError(
                "The learner needs 1 GPU and 1 CPU on one node, but the nodes that have a GPU offer 0 CPUs. "
                "Raise --num-cpus of `ray start` there, or use --device cpu."
            )
        return None

    def check_memory(self, shard_bytes: int, shards: int) -> None:
        if not (self.embedded or self._waits):
            by_node = [node.get("memory", 0) for node in _nodes()]
            if shards > sum(memory // shard_bytes for memory in by_node):
                raise replay_too_big(
                    shard_bytes * shards, sum(by_node), f"the cluster's {len(by_node)} nodes have"
                )

    def options(
        self, role: str, *, at_home: bool = False, memory: int = 0, again: bool = False
    ) -> dict[str, Any]:
        """For a Ray actor. `again` marks a replacement."""
        options: dict[str, Any] = {"num_cpus": 0, "max_restarts": 0, "max_task_retries": 0}
        # Ray would record every call for its dashboard, at a cost in time and in the head's memory.
        options["enable_task_events"] = False
        if role == "learner":
            # After the loss of a node, workers may hold every CPU that is left.
            options |= {"num_gpus": self.gpus, "num_cpus": 0 if self.embedded or again else 1}
        elif at_home:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(self.home_node, soft=False)
        elif not self.embedded:
            options["scheduling_strategy"] = "SPREAD"
            options |= {
                "num_cpus": self._settings.cpus_per_worker if role == "worker" else 0,
                "memory": memory,
            }
        return options


def _nodes() -> list[dict[str, float]]:
    """Each one's resources."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _free_resources(needed: dict[str, float]) -> dict[str, float]:
    """Waits a moment for what is needed, if the cluster has that much."""

    def suffice(resources: dict[str, float]) -> bool:
        return all(resources.get(name, 0) >= amount for name, amount in needed.items())

    deadline = time.monotonic() + RELEASE_SECONDS * suffice(ray.cluster_resources())
    while not suffice(free := ray.available_resources()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return free
