"""Polls the roles' Ray actors, and decides when one is lost."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from protos.errors import RunError
from protos.loop import Vitals
from volley.config.schema import ClusterSettings
from volley.reports.formatting import count
from volley.run.remote import whereabouts
from volley.store.records import Process, Role

ANSWER_WAIT_SECONDS = 0.03
LONGEST_TICK_SECONDS = 2.0
RESTART_WINDOW_SECONDS = 600.0
UNPLACED_NOTICE_SECONDS = 15.0
STOP_SECONDS = 8.0

log = logging.getLogger("volley")


class _LostError(Exception):
    pass


@dataclass(eq=False)
class Member:
    """One life of one role. Its actor's `poll` returns its vitals and a report."""

    role: Role
    index: int
    handle: Any
    period_seconds: float
    patience_seconds: float = 0.0
    """How much longer than usual its loop may stall, because its player has a timeout of its own."""
    started: bool = False
    process: Process | None = None
    players: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.asked_at = self.missed_at = time.monotonic()
        self.silent_seconds = 0.0
        self.answer: ray.ObjectRef[Any] | None = self.handle.__ray_call__.remote(whereabouts)

    def __str__(self) -> str:
        return f"{self.role} {self.index}" if self.role in ("worker", "shard") else f"the {self.role}"

    def processes(self) -> list[Process]:
        if self.process is None:
            return []
        return [self.process, *(Process("player", self.process.node, pid) for pid in self.players)]


class Supervisor:
    def __init__(self, settings: ClusterSettings, restarts: int = 0) -> None:
        self.restarts = restarts
        self._settings = settings
        self._losses: dict[str, deque[float]] = defaultdict(deque)
        self._ever_started: set[Role] = set()
        self._noticed: deque[str] = deque(maxlen=100)
        self._leaving: dict[ray.ObjectRef[Any], tuple[Member, float]] = {}

    def poll(self, questions: Mapping[Member, tuple[Any, ...]]) -> tuple[dict[Member, Any], list[Member]]:
        """Asks those that are due. Returns the reports that have come, and the members to replace.

        Raises when a replacement would not help.
        """
        now = time.monotonic()
        for member, arguments in questions.items():
            period = member.period_seconds if member.started else min(member.period_seconds, 0.05)
            # By a common clock, so that all workers report together, and their episodes can be put in order.
            if member.answer is None and (not period or now // period > member.asked_at // period):
                member.answer = member.handle.poll.remote(*arguments)
                member.asked_at, member.missed_at, member.silent_seconds = now, now, 0.0
        waiting = [member.answer for member in questions if member.answer is not None]
        ready = set(
            ray.wait(waiting, num_returns=len(waiting), timeout=ANSWER_WAIT_SECONDS)[0] if waiting else ()
        )
        reports, lost = {}, []
        for member in questions:
            try:
                if member.answer not in ready:
                    self._check_silence(member, now)
                elif (report := self._read(member)) is not None:
                    reports[member] = report
            except _LostError as loss:
                self._count_loss(member, str(loss))
                lost.append(member)
        self._see_off(0)
        return reports, lost

    def retire(self, member: Member) -> None:
        """Lets a worker close its environment, then ends its process."""
        if member.process is None:
            ray.kill(member.handle)
        else:
            self._leaving[member.handle.stop.remote()] = member, time.monotonic() + STOP_SECONDS

    def close(self) -> None:
        self._see_off(STOP_SECONDS)

    def _read(self, member: Member) -> Any:
        answer, member.answer = member.answer, None
        assert answer is not None
        try:
            reply = ray.get(answer)
        except RayTaskError as error:
            raise _LostError(f"it raised {error.cause!r}") from None
        except RayError as error:
            log.debug("Ray on %s: %s", member, error)
            raise _LostError(_cause(error, member)) from None
        if member.process is None:
            member.process = Process(member.role, *reply)
            return None
        self._examine(member, reply[0])
        return reply[1]

    def _examine(self, member: Member, vitals: Vitals) -> None:
        for notice in vitals.notices:
            self._notice(notice)
        if vitals.failure is not None:
            # Once one of its kind has started, a failure to start cannot be the user's mistake.
            if vitals.fatal and (vitals.started or member.role not in self._ever_started):
                raise vitals.failure
            raise _LostError(str(vitals.failure))
        member.started = vitals.started
        if member.started:
            self._ever_started.add(member.role)
        limit = self._settings.hang_seconds if member.started else self._settings.start_seconds
        if vitals.stalled_seconds > limit + member.patience_seconds:
            raise _LostError(
                f"it made no progress for {vitals.stalled_seconds:.0f} s (see cluster.hang_seconds)"
            )

    def _check_silence(self, member: Member, now: float) -> None:
        # Time in which this process was itself held up, by Ctrl-Z or a slow disk, is not the member's fault.
        member.silent_seconds += min(now - member.missed_at, LONGEST_TICK_SECONDS)
        member.missed_at, silence = now, member.silent_seconds
        if member.process is None:
            if silence > UNPLACED_NOTICE_SECONDS:
                self._notice(f"Waiting for Ray to find room for {member} and start it.")
        elif member.answer is not None:
            limit = self._settings.hang_seconds if member.started else self._settings.start_seconds
            if silence > limit:
                raise _LostError(f"it gave no answer for {silence:.0f} s (see cluster.hang_seconds)")

    def _count_loss(self, member: Member, cause: str) -> None:
        ray.kill(member.handle)
        now, losses = time.monotonic(), self._losses[str(member)]
        losses.append(now)
        # One that never starts is not forgiven, however long each try takes.
        while member.started and losses[0] < now - RESTART_WINDOW_SECONDS:
            losses.popleft()
        if len(losses) > self._settings.max_restarts:
            raise RunError(
                f"Gave up after {member} failed {count(len(losses), 'time')}. The last cause: {cause}"
            )
        log.warning("Replacing %s: %s", member, cause)
        self.restarts += 1

    def _notice(self, text: str) -> None:
        if text not in self._noticed:
            self._noticed.append(text)
            log.warning("%s", text)

    def _see_off(self, wait_seconds: float) -> None:
        if not self._leaving:
            return
        done, _ = ray.wait(list(self._leaving), num_returns=len(self._leaving), timeout=wait_seconds)
        for answer, (member, deadline) in list(self._leaving.items()):
            if answer in done or time.monotonic() >= deadline:
                ray.kill(member.handle)
                del self._leaving[answer]


def _cause(error: RayError, member: Member) -> str:
    text = str(error).strip()
    if isinstance(error, OutOfMemoryError) or "running low on memory" in text:
        return "its node ran out of memory"
    if isinstance(error, ActorUnavailableError) or "node has died" in text or "node was terminated" in text:
        return "it or its node is out of reach"
    return (
        "its process died" if isinstance(error, RayActorError) and member.started else text.splitlines()[-1]
    )
