"""The worker: acts in its environment, and streams each behaviour's transitions to its replay."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from actors.collector import Collector, CollectorCommand
from actors.controller import Controller
from actors.envs.curricula import Lessons
from actors.envs.interface import Environment
from actors.episodes import Episode
from actors.games import Pairing
from actors.rollout import Rollout
from actors.self_play import SelfPlayEnv
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec
from volley_core.statistics import Statistic, merge_statistics

log = logging.getLogger("volley.worker")

WAIT_SECONDS = 0.1


@dataclass(frozen=True)
class WorkerCommand:
    """What the coordinator tells a worker with each poll."""

    behaviours: Mapping[str, CollectorCommand] = field(default_factory=dict)
    allowance: float = math.inf
    """The worker pauses once its own count of all behaviours' transitions reaches this."""
    pause_seconds: float = 0.0
    """Grows with the number of workers. A chunk is given at least this long to fill."""
    lessons: Lessons = field(default_factory=dict)
    """Those to play in."""
    untrained: Collection[str] = ()
    """The behaviours that the run cannot train. They get zero actions."""
    policies: Mapping[str, bytes] = field(default_factory=dict)
    """In a repeatable run, those to act with."""


@dataclass(frozen=True)
class CollectorReport:
    """The counts are totals since the worker started. Episodes and statistics are since the last report."""

    transitions: int
    dropped: int
    waited_seconds: float
    policy_version: int
    episodes: tuple[Episode, ...]
    statistics: dict[str, Statistic]
    clock: float
    """`time.monotonic` here and now."""
    chosen_hold: int | None = None
    """The longest hold of its noise, if it has chosen that itself."""
    rewarded: bool = False
    sampled_actions: int = 0
    actions_at_bounds: int = 0
    """These three are as in `Collector`."""


@dataclass(frozen=True)
class WorkerReport:
    """What a worker has done for each behaviour."""

    behaviours: dict[str, CollectorReport]
    players: tuple[int, ...]
    new_behaviours: tuple[EnvSpec, ...]
    """Those that it has no collector for. It waits for one, so that it misses none of their steps."""


class Worker:
    """Steps one environment, with a `Collector` for each behaviour.

    One thread calls `step`. Any other may call `report`, and replace `command` and `pairing`.
    `collectors` may be added to, by the name of their behaviour. Self-play needs a `pairing` from the start.
    """

    def __init__(
        self, env: Environment, collectors: dict[str, Collector], pairing: Pairing | None = None
    ) -> None:
        self.collectors, self.command, self.pairing = collectors, WorkerCommand(), pairing
        self.steps, self.waited_seconds = 0, 0.0
        self.clock: Callable[[], float] = time.monotonic
        """Times the chunks."""
        self._env = env if pairing is None else SelfPlayEnv(env, pairing, self._opponent_for)
        self._rollout = Rollout(self._env, self._controller_for)
        self._new_behaviours: tuple[EnvSpec, ...] = ()
        self._statistics: dict[str, Statistic] = {}
        self._statistics_lock = threading.Lock()
        self._warned_of: set[str] = set()

    def step(self) -> None:
        """Gathers and inserts one chunk, or waits briefly for the rate limiters."""
        command, collectors = self.command, list(self.collectors.values())
        for each in collectors:
            each.command = command.behaviours.get(each.task.spec.name, each.command)
        learning, began = [each for each in collectors if each.command.learns], time.monotonic()
        has_room = self._wait_for_replay(learning)
        self.waited_seconds += time.monotonic() - began
        if not has_room:
            return
        at_allowance = sum(each.transitions for each in collectors) >= command.allowance
        if at_allowance or not learning or any(each.must_pause for each in learning):
            time.sleep(WAIT_SECONDS / 10)
        elif all(each.take_policy(WAIT_SECONDS) for each in collectors):
            self._follow_lessons()
            if self._has_new_behaviours():
                time.sleep(WAIT_SECONDS / 10)
                return
            if isinstance(self._env, SelfPlayEnv) and self.pairing is not None:
                self._env.pairing = self.pairing
            # Overflow is dealt with where the rows are checked.
            with np.errstate(all="ignore"):
                try:
                    self._gather(collectors, command)
                finally:
                    # An environment that crashes within every chunk must still give the learner something.
                    for each in collectors:
                        each.end_chunk()

    def report(self) -> WorkerReport:
        with self._statistics_lock:
            statistics, self._statistics = self._statistics, {}
        reports = {
            name: CollectorReport(
                transitions=each.transitions,
                dropped=each.dropped,
                waited_seconds=self.waited_seconds,
                policy_version=each.controller.version,
                episodes=tuple(each.episodes.popleft() for _ in range(len(each.episodes))),
                statistics=statistics,
                clock=time.monotonic(),
                chosen_hold=each.controller.explorer.chosen_hold,
                rewarded=each.rewarded,
                sampled_actions=each.sampled_actions,
                actions_at_bounds=each.actions_at_bounds,
            )
            for name, each in list(self.collectors.items())
        }
        return WorkerReport(reports, self._env.player_pids(), self._new_behaviours)

    def _controller_for(self, spec: EnvSpec) -> Controller | None:
        collector = self.collectors.get(spec.name)
        return collector.controller_for(spec) if collector else None

    def _opponent_for(self, spec: EnvSpec, policy: Policy | None) -> Controller:
        return self.collectors[spec.name].opponent(policy)

    def _wait_for_replay(self, learning: Sequence[Collector]) -> bool:
        """Returns whether to go on. That needs room for all, except where a slow learner holds up another."""
        if not (full := [each for each in learning if not each.has_room(0)]):
            return True
        prompt = [each for each in full if not each.is_behind]
        if prompt or not any(each.is_active for each in learning if each not in full):
            return (prompt or full)[0].has_room(WAIT_SECONDS) and len(full) == 1
        for name in {each.task.spec.name for each in full} - self._warned_of:
            self._warned_of.add(name)
            log.warning(
                "The learner of %s is holding up the others, so some of its agents' steps are left out.", name
            )
        return True

    def _has_new_behaviours(self) -> bool:
        new = self._rollout.steps.keys() - self.collectors.keys() - set(self.command.untrained)
        self._new_behaviours = tuple(self._env.specs[name] for name in sorted(new))
        return bool(new)

    def _follow_lessons(self) -> None:
        env, lessons = self._env, self.command.lessons
        if lessons and lessons != env.lessons and env.begin_lessons(lessons):
            for each in self.collectors.values():
                each.forget_open_steps()
            self._rollout = Rollout(env, self._controller_for)

    def _gather(self, collectors: Sequence[Collector], command: WorkerCommand) -> None:
        rollout, behaviours = self._rollout, len(self._rollout.steps)
        for each in collectors:
            each.begin_chunk()
        chunk_seconds = min(each.task.chunk_seconds for each in collectors)
        deadline = self.clock() + max(chunk_seconds, command.pause_seconds)
        transitions, enough = sum(each.transitions for each in collectors), False
        while not enough and len(rollout.steps) == behaviours and self.clock() < deadline:
            actions = rollout.choose()
            for name, chosen in actions.items():
                self.collectors[name].before_step(rollout.steps[name], chosen)
            for episode in rollout.advance(actions):
                self.collectors[episode.behaviour].episodes.append(episode)
            for name, chosen in actions.items():
                (collector := self.collectors[name]).after_step(rollout.steps[name], len(chosen))
                transitions += len(chosen)
                enough = enough or collector.chunk_is_full or transitions >= command.allowance
            self.steps += 1
        with self._statistics_lock:
            merge_statistics(self._statistics, self._env.take_statistics())
