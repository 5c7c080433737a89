"""The worker: acts in its environment, and streams transitions to replay."""

import logging
import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from actors.cameras import CameraCheck
from actors.envs.curricula import Lessons
from actors.envs.interface import Environment
from actors.exploration import Explorer
from actors.nstep import NStepAssembler
from actors.rollout import Episode, Rollout
from actors.settings import ExplorationSettings
from protos import policy_format
from protos.errors import EnvError
from protos.roles import PolicySource, TransitionSink
from protos.statistics import Statistic, merge_statistics
from protos.transitions import TransitionLayout, Transitions, float_columns

log = logging.getLogger("volley.worker")

WAIT_SECONDS = 0.1
MOST_UNREPORTED_EPISODES = 50_000
MOST_DROPPED_IN_A_ROW = 2000


@dataclass(frozen=True)
class WorkerTask:
    """What a worker is given once, when it starts."""

    exploration: ExplorationSettings
    layout: TransitionLayout
    n_step: int
    gamma: float
    chunk_rows: int
    chunk_seconds: float
    seed: int
    random_start: bool = True
    """Act at random until the learner has made an update, instead of waiting for a policy."""
    group_gamma: float = 1.0
    """The discount of what a group earns after an agent has left."""


@dataclass(frozen=True)
class WorkerCommand:
    """What the coordinator tells a worker with each poll."""

    transitions: int = 0
    episodes: int = 0
    """The whole run's counts, by which noise decays."""
    allowance: float = math.inf
    """The worker pauses once its own count of transitions reaches this."""
    pause_seconds: float = 0.0
    """Grows with the number of workers. A chunk is given at least this long to fill."""
    lessons: Lessons = field(default_factory=dict)
    """Those to play in."""


@dataclass(frozen=True)
class WorkerReport:
    """The counts are totals since the worker started. Episodes and statistics are since the last report."""

    transitions: int
    dropped: int
    waited_seconds: float
    policy_version: int
    episodes: tuple[Episode, ...]
    statistics: dict[str, Statistic]
    players: tuple[int, ...]
    clock: float
    """`time.monotonic` here and now."""
    chosen_hold: int | None = None
    """The longest hold of its noise, if it has chosen that itself."""


class Worker:
    """One thread calls `step`. Any other may call `report`, and replace `replay`, `hub` or `command`."""

    def __init__(self, task: WorkerTask, env: Environment, replay: TransitionSink, hub: PolicySource) -> None:
        self.replay, self.hub, self.command = replay, hub, WorkerCommand()
        self._task = task
        actions = env.spec.actions
        explorer = Explorer(task.exploration, actions.continuous_size, task.seed, actions.mask_size)
        self._rollout, self._cameras = Rollout(env, explorer), CameraCheck(env.spec)
        self._assembler = NStepAssembler(task.layout, task.n_step, task.gamma, task.group_gamma)
        self._episodes: deque[Episode] = deque()
        self._statistics: dict[str, Statistic] = {}
        self._statistics_lock = threading.Lock()
        self.transitions = self._dropped = self._dropped_in_a_row = 0
        self._waited_seconds = 0.0

    def step(self) -> None:
        """Gathers and inserts one chunk, or waits briefly for the rate limiter."""
        replay, began = self.replay, time.monotonic()
        has_room = replay.has_room(WAIT_SECONDS)
        self._waited_seconds += time.monotonic() - began
        if not has_room:
            return
        if self.transitions >= self.command.allowance or len(self._episodes) > MOST_UNREPORTED_EPISODES:
            time.sleep(WAIT_SECONDS / 10)
        elif self._take_policy():
            self._follow_lessons()
            # Overflow is dealt with where the rows are checked.
            with np.errstate(all="ignore"):
                try:
                    self._gather()
                finally:
                    # An environment that crashes within every chunk must still give the learner something.
                    if len(rows := self._drop_not_finite(self._assembler.assemble())):
                        replay.insert(rows)

    def report(self) -> WorkerReport:
        episodes = tuple(self._episodes.popleft() for _ in range(len(self._episodes)))
        with self._statistics_lock:
            statistics, self._statistics = self._statistics, {}
        return WorkerReport(
            self.transitions,
            self._dropped,
            self._waited_seconds,
            self._rollout.version,
            episodes,
            statistics,
            self._rollout.env.player_pids(),
            time.monotonic(),
            self._rollout.explorer.chosen_hold,
        )

    def _take_policy(self) -> bool:
        """Returns whether the worker can act."""
        rollout, random_start = self._rollout, self._task.random_start
        data = self.hub.poll(0 if random_start or rollout.policy else WAIT_SECONDS)
        if data is not None:
            policy = policy_format.decode(data)
            if policy.updates or not random_start:
                rollout.policy = policy
        return random_start or rollout.policy is not None

    def _follow_lessons(self) -> None:
        task, rollout, lessons = self._task, self._rollout, self.command.lessons
        if lessons and lessons != rollout.env.lessons and rollout.env.begin_lessons(lessons):
            # The steps that still wait for their successors will get none.
            self._assembler = NStepAssembler(task.layout, task.n_step, task.gamma)
            self._rollout = Rollout(rollout.env, rollout.explorer, rollout.policy)

    def _gather(self) -> None:
        task, rollout, command = self._task, self._rollout, self.command
        rollout.explorer.set_progress(command.transitions, command.episodes)
        enough = min(self.transitions + task.chunk_rows * task.layout.agents, command.allowance)
        deadline = time.monotonic() + max(task.chunk_seconds, command.pause_seconds)
        while self.transitions < enough and time.monotonic() < deadline:
            actions = rollout.choose()
            self._assembler.note(rollout.step, actions, rollout.version)
            finished = rollout.advance(actions)
            rollout.explorer.see_rewards(rollout.step.agents, rollout.step.rewards)
            self._cameras.see(rollout.step.frames)
            self.transitions += len(actions)
            self._episodes.extend(finished)
        with self._statistics_lock:
            merge_statistics(self._statistics, rollout.env.take_statistics())

    def _drop_not_finite(self, rows: Transitions) -> Transitions:
        if not len(rows):
            return rows
        finite = np.isfinite(float_columns(rows))
        if finite.all():
            self._dropped_in_a_row = 0
            return rows
        kept = rows[finite.all(axis=1)]
        if not self._dropped:
            log.warning("The environment sent NaN or infinity. Such transitions are dropped, and counted.")
        self._dropped += len(rows) - len(kept)
        self._dropped_in_a_row = 0 if len(kept) else self._dropped_in_a_row + len(rows)
        if self._dropped_in_a_row >= MOST_DROPPED_IN_A_ROW:
            raise EnvError(
                f"The environment sent NaN or infinity in {self._dropped_in_a_row:,} transitions in a row. "
                "Check its observations and rewards; `volley inspect` shows them."
            )
        return kept
