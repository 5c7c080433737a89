"""Decides when to poll a role, when it is lost, and when to give up. It makes no call to Ray."""

import logging
from collections import defaultdict, deque
from dataclasses import dataclass

from protos.errors import RunError
from protos.loop import Vitals
from volley.config.schema import ClusterSettings
from volley.reports.formatting import count
from volley.store.records import Process, Role

STARTING_PERIOD_SECONDS = 0.05
LONGEST_TICK_SECONDS = 2.0
RESTART_WINDOW_SECONDS = 600.0
UNPLACED_NOTICE_SECONDS = 15.0

log = logging.getLogger("volley")


class RoleLostError(Exception):
    """A role has to be replaced. The message gives the cause."""


@dataclass(eq=False)
class RoleState:
    """What the coordinator knows about one process of a role. Times are on the coordinator's clock."""

    role: Role
    index: int | None = None
    """Only workers and shards are numbered."""
    period_seconds: float = 0.0
    """The time between two polls."""
    patience_seconds: float = 0.0
    """How much longer than usual its loop may stall, because its player has a timeout of its own."""
    process: Process | None = None
    """None until Ray has placed it on a node."""
    started: bool = False
    players: tuple[int, ...] = ()
    asked_at: float = 0.0
    checked_at: float = 0.0
    silent_seconds: float = 0.0
    """How long the last request has gone unanswered."""

    def __str__(self) -> str:
        return f"the {self.role}" if self.index is None else f"{self.role} {self.index}"

    def is_due(self, now: float) -> bool:
        period = self.period_seconds if self.started else min(self.period_seconds, STARTING_PERIOD_SECONDS)
        # Periods share their boundaries, so all workers report together and their episodes can be sorted.
        return not period or now // period > self.asked_at // period

    def note_request(self, now: float) -> None:
        self.asked_at = self.checked_at = now
        self.silent_seconds = 0.0

    def processes(self) -> list[Process]:
        if self.process is None:
            return []
        return [self.process, *(Process("player", self.process.node, pid) for pid in self.players)]


class Supervisor:
    """Judges the roles. It raises RoleLostError to have one replaced, and a VolleyError to end the run."""

    def __init__(self, settings: ClusterSettings, restarts: int = 0) -> None:
        self.restarts = restarts
        self._settings = settings
        self._losses: dict[str, deque[float]] = defaultdict(deque)
        self._ever_started: set[Role] = set()
        self._warnings: deque[str] = deque(maxlen=100)

    def check_vitals(self, state: RoleState, vitals: Vitals) -> None:
        """Judges a role that has answered."""
        for notice in vitals.notices:
            self._warn_once(notice)
        if vitals.failure is not None:
            # Once one of its kind has started, a failure to start cannot be the user's mistake.
            if vitals.fatal and (vitals.started or state.role not in self._ever_started):
                raise vitals.failure
            raise RoleLostError(str(vitals.failure))
        state.started = vitals.started
        if state.started:
            self._ever_started.add(state.role)
        if vitals.stalled_seconds > self._limit_seconds(state) + state.patience_seconds:
            raise RoleLostError(
                f"it made no progress for {vitals.stalled_seconds:.0f} s (see cluster.hang_seconds)"
            )

    def check_silence(self, state: RoleState, now: float) -> None:
        """Judges a role that has not answered its last request yet."""
        # Time in which this process was itself held up, by Ctrl-Z or a slow disk, is not the role's fault.
        state.silent_seconds += min(now - state.checked_at, LONGEST_TICK_SECONDS)
        state.checked_at = now
        if state.process is None:
            if state.silent_seconds > UNPLACED_NOTICE_SECONDS:
                self._warn_once(f"Waiting for Ray to find room for {state} and start it.")
        elif state.silent_seconds > self._limit_seconds(state):
            raise RoleLostError(
                f"it gave no answer for {state.silent_seconds:.0f} s (see cluster.hang_seconds)"
            )

    def count_loss(self, state: RoleState, cause: str, now: float) -> None:
        """Allows a restart, or raises RunError if the role has had too many."""
        losses = self._losses[str(state)]
        losses.append(now)
        # Old losses still count against a role that never starts, however long each try takes.
        while state.started and losses[0] < now - RESTART_WINDOW_SECONDS:
            losses.popleft()
        if len(losses) > self._settings.max_restarts:
            raise RunError(
                f"Gave up after {state} failed {count(len(losses), 'time')}. The last cause: {cause}"
            )
        log.warning("Replacing %s: %s", state, cause)
        self.restarts += 1

    def _limit_seconds(self, state: RoleState) -> float:
        return self._settings.hang_seconds if state.started else self._settings.start_seconds

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)
            log.warning("%s", text)
