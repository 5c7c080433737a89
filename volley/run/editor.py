"""The editor connects once for each press of Play, so the worker that trains in it also describes it."""

import logging
import time
from dataclasses import replace
from typing import Any

import ray

from actors.envs.interface import Launch
from actors.envs.source import EnvSource
from actors.ray_actors import WorkerActor
from protos.spec import EnvSpec
from volley.run.casting import opener_for
from volley.run.cluster import Cluster

log = logging.getLogger("volley")


def open_editor(source: EnvSource, cluster: Cluster, seed: int) -> tuple[Any, EnvSpec]:
    """The worker's actor, and what it found."""
    opener = replace(opener_for(source, cluster), launch=Launch(seed))
    worker: Any = ray.remote(WorkerActor).options(**cluster.options("worker", at_home=True)).remote(opener)
    while True:
        vitals, spec = ray.get(worker.describe.remote())
        for notice in vitals.notices:
            log.warning("%s", notice)
        if vitals.failure is not None:
            raise vitals.failure
        if spec is not None:
            return worker, spec
        time.sleep(0.1)
