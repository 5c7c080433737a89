"""The learner as a Ray actor. Torch loads only in the actor's own process."""

import asyncio
import os
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from learner.messages import LearnerReport, LearnerTask
from volley_core.loop import Answer, Loop
from volley_core.roles import BatchSource, PolicySink

if TYPE_CHECKING:
    from learner.learner import Learner


@dataclass(frozen=True)
class LearnerRequest:
    """Polls the learner."""

    last_version: int
    """The highest policy version that has been reserved for it."""
    longest_episode: int = 0
    """The steps of the longest training episode so far."""
    samples: bool = False
    """As in `Policy`."""
    paused: bool = False
    """Its behaviour has met a stop rule, while others go on."""


class LearnerActor:
    """Runs the learner on a thread, and answers the coordinator meanwhile.

    It is asynchronous, so that polls are answered while `state` or `stop` waits for the end of a fetch.
    """

    def __init__(self, task: LearnerTask, replay: BatchSource, hub: PolicySink) -> None:
        # Ray would warn of a blocked event loop, although only the learner's own thread waits for replay.
        os.environ["RAY_WARN_BLOCKING_GET_INSIDE_ASYNC"] = "0"
        self._task, self._replay, self._hub = task, replay, hub
        self._learner: Learner | None = None
        self._paused = False
        self._loop = Loop(self._set_up, self._step)
        self._loop.start()

    async def poll(self, request: LearnerRequest) -> Answer[LearnerReport]:
        self._follow(request)
        if (learner := self._learner) is None:
            return Answer(self._loop.vitals(), None)
        vitals = self._loop.vitals(learner.updates_made, first_time=learner.in_first_updates)
        return Answer(vitals, learner.report())

    async def use_replay(self, replay: BatchSource) -> None:
        self._replay = replay

    async def use_hub(self, hub: PolicySink) -> None:
        self._hub = hub

    async def state(self) -> bytes | None:
        return await asyncio.to_thread(self._learner.state) if self._learner else None

    async def stop(self) -> LearnerReport | None:
        """Publishes the last policy, without a fetch that does not end soon. `state` still works."""
        if self._learner is None:
            return None
        await asyncio.to_thread(self._loop.stop, timeout_seconds=5)
        await asyncio.to_thread(self._learner.publish)
        await asyncio.to_thread(self._learner.close)
        return self._learner.report()

    def _follow(self, request: LearnerRequest) -> None:
        self._paused = request.paused
        if (learner := self._learner) is not None:
            learner.last_version = request.last_version
            learner.longest_episode, learner.samples = request.longest_episode, request.samples

    def _set_up(self) -> None:
        import torch

        from learner.learner import Learner

        # Adam's averages for dead units decay into denormals, which are many times slower to compute with.
        # This changes all arithmetic on the thread, so it is for the thread's owner to do.
        torch.set_flush_denormal(True)
        self._learner = Learner(self._task, self._replay, self._hub)

    def _step(self) -> None:
        assert self._learner is not None
        self._learner.replay, self._learner.hub = self._replay, self._hub
        if self._paused:
            self._learner.publish()
            time.sleep(0.1)
        else:
            self._learner.step()
