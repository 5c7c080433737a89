"""The learner of a repeatable run."""

import asyncio
from dataclasses import replace
from typing import Protocol

from learner.messages import LearnerReport, LearnerTask
from learner.ray_actor import LearnerActor, LearnerRequest
from volley_core.lockstep import Iteration
from volley_core.loop import Answer
from volley_core.roles import BatchSource, PolicySink


class OrderedSource(BatchSource, Protocol):
    """Replay with at most one request under way."""

    @property
    def is_asking(self) -> bool:
        """False once the learner has had all the fetches that the inserts allow."""

    def has_answer(self) -> bool:
        """Asks if it has not yet, and waits briefly. Only if this is true may `fetch` be called."""


class LockstepLearnerActor(LearnerActor):
    """In each iteration it makes the updates that replay's rows are owed, and then publishes and reports."""

    _replay: OrderedSource

    def __init__(self, task: LearnerTask, replay: OrderedSource, hub: PolicySink) -> None:
        self._iteration = Iteration()
        super().__init__(task, replay, hub)

    async def poll(self, request: LearnerRequest) -> Answer[LearnerReport]:
        self._request = request
        finished = await asyncio.to_thread(self._iteration.run)
        answer = await super().poll(request)
        return answer if finished else replace(answer, report=None)

    def _step(self) -> None:
        is_under_way, learner, replay = self._iteration.is_under_way(), self._learner, self._replay
        assert learner is not None
        learner.replay, learner.hub = replay, self._hub
        if is_under_way:
            self._follow(self._request)
            if not self._paused:
                if replay.has_answer():
                    learner.step()
                if replay.is_asking:
                    return
        learner.publish()
        if is_under_way:
            self._iteration.finish()
