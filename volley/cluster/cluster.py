"""The Ray cluster that a run is connected to: measures its resources, and places Ray actors on it."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from volley.cluster import ray_compat
from volley.cluster.location import Location, locate
from volley.cluster.reservation import Placement, Reservation
from volley.cluster.resources import ClusterResources, Machine, Resources
from volley.config.schema import ClusterSettings
from volley_core.cores import usable_cores

RELEASE_SECONDS = 5.0
"""How long Ray may go on counting the resources of a run that has just ended as taken."""
ASK_SECONDS = 60.0


class Cluster:
    """A connection to Ray. Its home node is the one on which the coordinator runs."""

    def __init__(
        self, settings: ClusterSettings, logs: Path | None, reservation: Reservation | None = None
    ) -> None:
        self.logs = logs
        """Embedded Ray's own logs."""
        self.embedded = logs is not None
        self.home_node: str = ray.get_runtime_context().get_node_id()
        self._settings, self._reservation = settings, reservation
        self._locations: list[ray.ObjectRef[Location]] = []
        """Of each Ray actor, where other runs share embedded Ray's logs."""
        self._has_cuda: dict[str, bool] = {}
        """For each node on which Ray counts a GPU, whether the learner can use it."""
        may_wait = settings.wait_for_nodes is None and not self.embedded and reservation is None
        self._autoscales = may_wait and self._has_autoscaler()

    def resources(self, needed: Resources | None = None) -> ClusterResources:
        """If what is `needed` exists but is taken, this first waits briefly for Ray to release it."""
        deadline = time.monotonic() + RELEASE_SECONDS
        while True:
            nodes = self._measure_nodes()
            free = Resources.of(ray.available_resources())
            found = ClusterResources(self._settings, nodes, free, self.embedded, self._autoscales)
            if self._reservation is not None:
                return replace(found, reserved=self._reservation.total)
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
        return _on(self.home_node)

    def anywhere(self, *, cpus: float = 0, memory_bytes: int = 0) -> Placement:
        if self._reservation is not None:
            return self._reservation.beside_learner()
        if self.embedded:
            return {}
        return {"scheduling_strategy": "SPREAD", "num_cpus": cpus, "memory": memory_bytes}

    def for_worker(self, index: int) -> Placement:
        if self._reservation is not None:
            return self._reservation.for_worker(index)
        return self.anywhere(cpus=self._settings.cpus_per_worker)

    def for_learner(self, gpus: float, *, reserves_cpu: bool) -> Placement:
        if self._reservation is not None:
            return self._reservation.for_learner(gpus)
        placement: dict[str, Any] = {"num_gpus": gpus, "num_cpus": int(reserves_cpu and not self.embedded)}
        if gpus and (unfit := [node for node, has_cuda in self._has_cuda.items() if not has_cuda]):
            placement["label_selector"] = {"ray.io/node-id": f"!in({','.join(unfit)})"}
        return placement

    def start_actor(self, actor_class: type, placement: Placement, *arguments: object) -> Any:
        """Returns the handle of a new Ray actor, which Ray itself will never restart."""
        # Ray would record every call for its dashboard, at a cost in time and in the head's memory.
        options = {"num_cpus": 0, "max_restarts": 0, "max_task_retries": 0, "enable_task_events": False}
        actor: Any = ray.remote(actor_class).options(**{**options, **placement}).remote(*arguments)
        if self.embedded and self._reservation is not None:
            self._locations.append(ray_compat.call_in_actor(actor, locate))
        return actor

    def output_files(self) -> list[Path]:
        """What this run's roles have printed, among embedded Ray's logs."""
        if self.logs is None:
            return []
        if self._reservation is None:
            return list(self.logs.glob("worker-*"))
        files: list[Path] = []
        for location in self._locations:
            with suppress(RayError):
                files += self.logs.glob(f"worker-*-{ray.get(location, timeout=0).pid}.*")
        return files

    def _has_autoscaler(self) -> bool:
        heads = [node for node, resources in _live_nodes().items() if ray_compat.is_head(resources)]
        return any(self._ask(heads, ray_compat.has_autoscaler).values())

    def _measure_nodes(self) -> tuple[Resources, ...]:
        """A node has no GPUs here unless the learner can use them."""
        nodes = {node: Resources.of(resources) for node, resources in _live_nodes().items()}
        new = [node for node, amounts in nodes.items() if amounts.gpus and node not in self._has_cuda]
        self._has_cuda = self._has_cuda | self._ask(new, gpus_are_cuda)
        return tuple(
            amounts if self._has_cuda.get(node) else replace(amounts, gpus=0)
            for node, amounts in nodes.items()
        )

    def _ask(self, nodes: Sequence[str], question: Callable[[], bool]) -> dict[str, bool]:
        """The answer on each of the nodes. A node that is lost meanwhile, or too slow, is left out."""
        task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(question)
        calls = {node: task.options(**_on(node)).remote() for node in nodes if node != self.home_node}
        answers = {self.home_node: question()} if self.home_node in nodes else {}
        deadline = time.monotonic() + ASK_SECONDS
        for node, call in calls.items():
            with suppress(RayError):
                answers[node] = ray.get(call, timeout=max(0, deadline - time.monotonic()))
        return answers


def gpus_are_cuda() -> bool:
    """Whether the GPUs that Ray counts on this node are of the kind that torch calls cuda."""
    if (maker := ray_compat.gpu_maker()) != "other":
        return maker == "nvidia"
    # Only torch can tell. Its ROCm build calls AMD's devices cuda, and there may be an NVIDIA card too.
    import torch

    return torch.cuda.is_available()


def measure_machine() -> Machine:
    cpus, memory = min(ray_compat.cpu_count(), len(usable_cores())), psutil.virtual_memory()
    available_bytes = min(memory.available, ray_compat.memory_limit_bytes())
    return Machine(cpus=cpus, total_bytes=memory.total, available_bytes=available_bytes)


def _on(node: str) -> Placement:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _live_nodes() -> dict[str, Mapping[str, float]]:
    """Each node's resources, by its id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
