"""Resources that Ray holds for one run in a placement group, as Ray Tune does for each trial.

The first bundle is the coordinator's. The second takes the learners, the shards and the evaluators, and each
further one a worker. Where there are fewer bundles, the roles share the last. They reserve no CPU or memory
of their own, since the group has done that for them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import ray
from ray.util.placement_group import PlacementGroup, get_current_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from volley.cluster.resources import Resources, sum_of

Placement = Mapping[str, Any]
"""The options of a Ray actor that say where it runs and what it reserves."""


def bundles_for(learner: Resources, worker_cpus: Sequence[float]) -> list[dict[str, float]]:
    """The bundles to ask for. The coordinator stays on this node, which has the run folder."""
    return [
        {f"node:{ray.util.get_node_ip_address()}": 0.001},
        {"CPU": learner.cpus, "GPU": learner.gpus, "memory": learner.memory_bytes},
        *({"CPU": cpus} for cpus in worker_cpus if cpus),
    ]


@dataclass(frozen=True)
class Reservation:
    """Places a run's roles in the group that its coordinator runs in."""

    group: PlacementGroup
    bundles: tuple[Resources, ...]
    held_gpus: tuple[str, ...] = ()
    """The ids of those that Ray has granted to the coordinator's own process."""

    @classmethod
    def current(cls) -> Self | None:
        """None unless this process is in a group that is also meant for what it starts."""
        group = get_current_placement_group()
        if group is None or not ray.get_runtime_context().should_capture_child_tasks_in_placement_group:
            return None
        return cls(group, tuple(map(Resources.of, group.bundle_specs)), tuple(map(str, ray.get_gpu_ids())))

    @property
    def total(self) -> Resources:
        return sum_of(self.bundles)

    def for_learner(self, gpus: float) -> Placement:
        if not gpus:
            return self.beside_learner()
        if self.held_gpus:
            # Ray will not grant them a second time, so the learner borrows the coordinator's.
            variables = {"CUDA_VISIBLE_DEVICES": ",".join(self.held_gpus)}
            return {**self._in_bundle(0), "runtime_env": {"env_vars": variables}}
        index = next(index for index, bundle in enumerate(self.bundles) if bundle.gpus)
        return {**self._in_bundle(index), "num_gpus": gpus * min(1, self.bundles[index].gpus)}

    def beside_learner(self) -> Placement:
        return self._in_bundle(min(1, len(self.bundles) - 1))

    def for_worker(self, index: int) -> Placement:
        own = len(self.bundles) - 2
        return self._in_bundle(2 + index % own) if own > 0 else self.beside_learner()

    def _in_bundle(self, index: int) -> Placement:
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(self.group, index)}
