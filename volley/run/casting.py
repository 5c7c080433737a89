"""Makes each role's Ray actor, with its task, its seed and its clients for the other roles."""

import os
import site
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray

from actors.envs.interface import Launch
from actors.envs.source import EnvSource
from actors.ray_actors import EvaluatorActor, WorkerActor
from actors.worker import WorkerTask
from learner.messages import LearnerTask
from learner.ray_actor import LearnerActor
from protos.errors import InputError
from replay_server.clients import ReplayReader
from replay_server.ray_actor import ShardActor
from volley.planning import Plan
from volley.rpc.access import Access
from volley.run.cluster import Cluster
from volley.run.remote import Film, Opener
from volley.run.shipping import parcel_for
from volley.run.supervision import Member
from volley.store.folder import RunFolder
from volley.store.records import Role
from volley.weights.ray_actor import HubActor, HubWriter

MOST_CHUNK_ROWS = 8192
PORT_WAIT_SECONDS = 30.0
_STREAMS = ("worker", "evaluator", "shard", "learner", "noise", "sampler")


class Seeds:
    """A different seed for every life of every role, all following from the run's."""

    def __init__(self, seed: int, resumed_at: int = 0) -> None:
        self._seed, self._resumed_at = seed, resumed_at
        self._drawn: Counter[tuple[str, int]] = Counter()

    def draw(self, stream: str, index: int = 0) -> int:
        key = (_STREAMS.index(stream), index, self._drawn[stream, index], self._resumed_at)
        self._drawn[stream, index] += 1
        return int(np.random.SeedSequence(self._seed, spawn_key=key).generate_state(1)[0]) >> 1


class Casting:
    def __init__(self, plan: Plan, cluster: Cluster, folder: RunFolder, seeds: Seeds) -> None:
        self._plan, self._config, self._cluster = plan, plan.config, cluster
        self._folder, self._seeds = folder, seeds
        self._opener = opener_for(plan.source, cluster)
        self.has_gpu = bool(cluster.gpus)
        self.learner_first = not cluster.embedded
        """Workers wait until the learner has a node, or they might take every CPU beside its GPU."""
        is_unity = plan.source.kind in ("build", "editor")
        self._patience_seconds = plan.config.unity.step_timeout_seconds if is_unity else 0.0

    def hub(self, run_id: str, access: Access, addresses: Sequence[str], *, again: bool) -> Member:
        member = self._member("hub", 0, HubActor, (run_id, access), 0.5, at_home=True)
        member.handle.start.remote(addresses, PORT_WAIT_SECONDS if again else 0.0)
        return member

    def shard(self, index: int) -> Member:
        arguments = (self._config.replay, self._plan.layout.width, self._seeds.draw("shard", index))
        return self._member("shard", index, ShardActor, arguments, 1.0, memory=self._plan.shard_bytes)

    def learner(self, task: LearnerTask, shards: Sequence[Member], hub: Member, *, again: bool) -> Member:
        if not self.has_gpu:
            # Ray does not hide a GPU from an actor that it did not grant one.
            task = replace(task, settings=task.settings.model_copy(update={"device": "cpu"}))
        arguments = (
            replace(task, seed=self._seeds.draw("learner")),
            self.reader(shards),
            HubWriter(hub.handle),
        )
        return self._member("learner", 0, LearnerActor, arguments, 0.2, again=again)

    def reader(self, shards: Sequence[Member]) -> ReplayReader:
        handles = [shard.handle for shard in shards]
        return ReplayReader(handles, self._config.replay, self._plan.fetch_rows, self._seeds.draw("sampler"))

    def worker(self, index: int, opened: Any = None) -> Member:
        """`opened` is a worker's actor that already holds its environment."""
        if opened is not None:
            return Member("worker", index, opened, 0.0, self._patience_seconds)
        launch = Launch(self._seeds.draw("worker", index), log_file=self._log(f"worker-{index}"))
        arguments = (replace(self._opener, launch=launch),)
        return self._member(
            "worker", index, WorkerActor, arguments, 0.0, at_home=self._plan.source.kind == "editor"
        )

    def worker_task(self, index: int, *, random_start: bool) -> WorkerTask:
        config, floor = self._config, self._config.replay.min_samples_per_insert
        # What one fetch entitles the workers to, so that they never run far ahead on an old policy.
        chunk_rows = (
            min(MOST_CHUNK_ROWS, max(1, int(self._plan.fetch_rows / floor))) if floor else MOST_CHUNK_ROWS
        )
        return WorkerTask(
            config.exploration,
            self._plan.layout,
            config.learner.n_step,
            config.learner.gamma,
            config.worker.chunk_rows or chunk_rows,
            config.worker.chunk_seconds,
            self._seeds.draw("noise", index),
            random_start,
        )

    def evaluator(self) -> Member:
        settings, plan = self._config.evaluation, self._plan
        seed = self._seeds.draw("evaluator")
        launch = Launch(seed, settings.watch, settings.video is not None, self._log("evaluator-0"))
        source = plan.source.for_episodes(1 if settings.watch else settings.episodes)
        opener = replace(self._opener, source=_serialise(source), launch=launch)
        film = (
            Film(self._folder.videos.resolve(), settings.video, plan.spec.step_seconds)
            if settings.video
            else None
        )
        arguments = (opener, settings.episodes, film)
        return self._member(
            "evaluator", 0, EvaluatorActor, arguments, 0.1, at_home=bool(film or settings.watch)
        )

    def _member(
        self, role: Role, index: int, actor: type, arguments: tuple[Any, ...], period: float, **placing: Any
    ) -> Member:
        handle: Any = ray.remote(actor).options(**self._cluster.options(role, **placing)).remote(*arguments)
        return Member(
            role, index, handle, period, self._patience_seconds if role in ("worker", "evaluator") else 0
        )

    def _log(self, name: str) -> Path:
        return self._folder.logs.resolve() / f"{name}.log"


def opener_for(source: EnvSource, cluster: Cluster) -> Opener:
    parcel = None if cluster.embedded else parcel_for(source, cluster.home_node)
    # Embedded Ray runs under a scratch HOME, but an environment should see the real one.
    homes = {name: os.environ[name] for name in ("HOME", "USERPROFILE") if name in os.environ}
    path = tuple(str(Path(entry).resolve()) for entry in sys.path)
    return Opener(
        _serialise(source),
        cluster.home_node,
        str(Path.cwd()),
        path,
        homes if cluster.embedded else {},
        parcel,
    )


def _serialise(source: EnvSource) -> bytes:
    """A function from one of the user's own modules travels whole, because other nodes cannot import it."""
    module = sys.modules.get(getattr(source.factory, "__module__", ""))
    file = getattr(module, "__file__", None)
    installed = (sys.prefix, sys.base_prefix, site.getuserbase())
    own = file is not None and not any(Path(file).is_relative_to(place) for place in installed)
    if own:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        return ray.cloudpickle.dumps(source)
    except Exception as error:
        raise InputError(
            f"{source.name} cannot be sent to the workers: {error}. Give a function that makes the "
            "environment itself, and does not refer to an open one."
        ) from None
    finally:
        if own:
            ray.cloudpickle.unregister_pickle_by_value(module)
