"""Polls the roles' Ray actors without blocking, and passes what it hears to the supervisor."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from volley.cluster import ray_compat
from volley.cluster.location import Location, locate
from volley.coordinator.roles.clock import awake_seconds
from volley.coordinator.roles.supervisor import RoleLostError, RoleState, Supervisor
from volley.store.records import Process
from volley_core.loop import Answer

ANSWER_WAIT_SECONDS = 0.03
STOP_SECONDS = 8.0

RequestT = TypeVar("RequestT")
ReportT = TypeVar("ReportT")

log = logging.getLogger("volley")


class RoleHandle(Generic[RequestT, ReportT]):
    """One process of a role. The `poll` method of its Ray actor takes a request and returns an `Answer`."""

    def __init__(self, actor: Any, state: RoleState, shows_progress: Callable[[ReportT], object]) -> None:
        self.actor, self.state = actor, state
        self.shows_progress = shows_progress
        """Whether a report shows that this process has done useful work."""
        self.report: ReportT | None = None
        """What arrived in the latest round of polling, if anything did."""
        self.lost = False
        """Its process has been ended, and its owner should replace it."""
        self.pending: ray.ObjectRef[Any] | None = ray_compat.call_in_actor(actor, locate)
        """The call that it has yet to answer. The first one asks where it runs."""
        state.note_request(awake_seconds())


@dataclass(frozen=True)
class Poll(Generic[RequestT, ReportT]):
    """A role, and the request to send it if it is due."""

    handle: RoleHandle[RequestT, ReportT]
    request: RequestT
    at_once: bool = False
    """It is due whatever the role's period."""


class Poller:
    """Keeps at most one request open to each role, and ends the processes of lost and stopped roles."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self._stopping: dict[ray.ObjectRef[None], tuple[Any, float]] = {}
        """The Ray actor and its deadline, for each call to `stop` that is under way."""

    def poll(self, polls: Sequence[Poll[Any, Any]]) -> None:
        """Does one round, and sets `report` and `lost` of each handle. Raises to give up on a role."""
        now, handles = awake_seconds(), [poll.handle for poll in polls]
        for poll in polls:
            if poll.handle.pending is None and (poll.at_once or poll.handle.state.is_due(now)):
                poll.handle.pending = poll.handle.actor.poll.remote(poll.request)
                poll.handle.state.note_request(now)
        calls = [handle.pending for handle in handles if handle.pending is not None]
        ready = set(ray.wait(calls, num_returns=len(calls), timeout=ANSWER_WAIT_SECONDS)[0] if calls else ())
        for handle in handles:
            handle.report = None
            try:
                if handle.pending in ready:
                    self._receive(handle, now)
                elif handle.pending is not None:
                    self.supervisor.check_silence(handle.state, now)
            except RoleLostError as loss:
                ray.kill(handle.actor)
                handle.lost = True
                self.supervisor.count_loss(handle.state, str(loss))
        self._reap(0)

    def stop(self, handle: RoleHandle[Any, Any]) -> None:
        """Lets a role close its environment or its server. Its process is ended afterwards."""
        if handle.state.process is None:
            ray.kill(handle.actor)
        else:
            self._stopping[handle.actor.stop.remote()] = handle.actor, awake_seconds() + STOP_SECONDS

    def close(self) -> None:
        """Waits for the roles that are stopping."""
        self._reap(STOP_SECONDS)

    def _receive(self, handle: RoleHandle[Any, Any], now: float) -> None:
        call, handle.pending, state = handle.pending, None, handle.state
        assert call is not None
        try:
            answer: Location | Answer[Any] = ray.get(call)
        except RayTaskError as error:
            raise RoleLostError(f"it raised {error.cause!r}") from None
        except RayError as error:
            log.debug("Ray on %s: %s", state, error)
            raise RoleLostError(_cause(error, state)) from None
        if isinstance(answer, Location):
            state.process = Process(state.role, answer.node, answer.pid)
        else:
            # The report that comes with a failure counts too: it has what the role did before it failed.
            handle.report = answer.report
            if answer.report is not None and handle.shows_progress(answer.report):
                state.made_progress = True
            self.supervisor.check_vitals(state, answer.vitals, now)

    def _reap(self, wait_seconds: float) -> None:
        if not self._stopping:
            return
        done, _ = ray.wait(list(self._stopping), num_returns=len(self._stopping), timeout=wait_seconds)
        for call, (actor, deadline) in list(self._stopping.items()):
            if call in done or awake_seconds() >= deadline:
                ray.kill(actor)
                del self._stopping[call]


def _cause(error: RayError, state: RoleState) -> str:
    """The cause in words, for people only. Ray tells some causes apart only in its message."""
    text = str(error).strip()
    if isinstance(error, OutOfMemoryError) or "running low on memory" in text:
        return "its node ran out of memory"
    if isinstance(error, ActorUnavailableError) or "node has died" in text or "node was terminated" in text:
        return "it or its node is out of reach"
    return "its process died" if isinstance(error, RayActorError) and state.started else text.splitlines()[-1]
