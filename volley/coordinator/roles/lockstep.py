"""The roles of a repeatable run, which go in lockstep."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from replay_server.lockstep import EndIteration
from volley.coordinator.roles.behaviour_roles import BehaviourRoles
from volley.coordinator.roles.clock import awake_seconds
from volley.coordinator.roles.poller import Poll
from volley.coordinator.roles.shared_roles import PollResult, SharedRoles
from volley_core.lockstep import ITERATION_SECONDS
from volley_core.loop import StatusRequest

log = logging.getLogger("volley")


class LockstepRoles(SharedRoles):
    """Has the roles work in iterations, so that nothing depends on which of them is faster.

    In an iteration each worker gathers a chunk with the last one's policies, while the learners make the
    updates that the earlier chunks are owed. Then the shards insert the new chunks. Only the poll that ends
    an iteration has a result, and the next one begins with the next poll that is not `held`.
    """

    held = False
    _finished = 0

    def clock(self) -> float:
        """The iterations so far, as seconds."""
        return self._finished * ITERATION_SECONDS

    def poll(self) -> PollResult | None:
        return next(self._polls)

    @cached_property
    def _polls(self) -> Iterator[PollResult | None]:
        supervisor = self._poller.supervisor
        restarts, repeats = supervisor.restarts, True
        while True:
            while self.held:
                self._ask([])
                yield None
            yield from self._iterate()
            if repeats and supervisor.restarts > restarts:
                repeats = False
                log.warning("A process had to be replaced, so from here on the run cannot be repeated.")
            self._finished += 1
            polled, now = self._take_reports(), awake_seconds()
            for finished in polled.episodes.values():
                # Episodes that finish together are scored in the workers' order.
                finished[:] = [replace(each, finished_at=now) for each in finished]
            yield polled

    def _iterate(self) -> Iterator[None]:
        behaviours = self._behaviours.values()
        policies = {each.name: each.policy.data for each in behaviours if each.policy}
        work: list[Poll[Any, Any]] = [each.learner_poll() for each in behaviours]
        for index, worker in enumerate(self.workers):
            work.append(Poll(worker, replace(self._command(index), policies=policies)))
        yield from self._await(work)
        yield from self._await([Poll(shard, EndIteration()) for each in behaviours for shard in each.shards])
        while not self.hub.lost and any(_awaits_policy(each) for each in behaviours):
            self._ask([self._hub_poll()])
            yield

    def _await(self, polls: Sequence[Poll[Any, Any]]) -> Iterator[None]:
        """Repeats each poll until its role has reported, or is lost. The report stays with its handle."""
        while polls:
            self._ask(polls)
            polls = [poll for poll in polls if poll.handle.report is None and not poll.handle.lost]
            yield

    def _ask(self, urgent: Sequence[Poll[Any, Any]]) -> None:
        """Beside these polls, the hub and the shards get their usual ones."""
        shards = (shard for each in self._behaviours.values() for shard in each.shards)
        usual: list[Poll[Any, Any]] = [self._hub_poll(), *(Poll(shard, StatusRequest()) for shard in shards)]
        polls = {poll.handle: poll for poll in (*usual, *(replace(each, at_once=True) for each in urgent))}
        self._poller.poll([poll for handle, poll in polls.items() if not handle.lost])
        self._take_policies()

    def _admitted_workers(self) -> int:
        return self.workers_wanted


def _awaits_policy(behaviour: BehaviourRoles) -> bool:
    """Whether its learner has published one that has yet to come from the hub."""
    return (report := behaviour.learner.report) is not None and report.version > behaviour.version
