"""A worker's part for one behaviour: its policy, its transitions and its episodes."""

import logging
import math
import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from actors.adder import NStepAdder
from actors.cameras import CameraCheck
from actors.controller import Controller
from actors.envs.interface import Step
from actors.episodes import Episode
from actors.settings import ExplorationSettings
from volley_core.arrays import Floats
from volley_core.errors import EnvError, InputError
from volley_core.policy.policy import Policy
from volley_core.roles import PolicySource, TransitionSink
from volley_core.spec import EnvSpec, describe_actions, describe_sensors
from volley_core.transitions import TransitionLayout, Transitions, float_columns

log = logging.getLogger("volley.worker")

MOST_UNREPORTED_EPISODES = 50_000
MOST_DROPPED_IN_A_ROW = 2000
PATIENCE_SECONDS = 1.0
"""How long one behaviour's learner may hold up the others."""
SAMPLE_STEPS = 97
"""The policy's actions are looked at once in so many steps. A prime does not keep step with the episodes."""
AT_BOUND = 0.98


@dataclass(frozen=True)
class CollectorTask:
    """What a worker is given once for each behaviour."""

    spec: EnvSpec
    exploration: ExplorationSettings
    layout: TransitionLayout
    n_step: int
    gamma: float
    chunk_rows: int
    chunk_seconds: float
    seed: int
    random_start: bool = True
    """Act at random until the learner has made an update, instead of waiting for a policy."""
    strays_until_updates: int = 0
    """Mix random actions with a policy's until then, so that new critics see more than its old habits."""
    group_gamma: float = 1.0
    """The discount of what a group earns after an agent has left."""


@dataclass(frozen=True)
class CollectorCommand:
    """What the coordinator tells a worker about one behaviour, with each poll."""

    transitions: int = 0
    episodes: int = 0
    """The behaviour's counts over all workers, by which noise decays."""
    allowance: float = math.inf
    """The worker pauses once its own count of the behaviour's transitions reaches this."""
    learns: bool = True
    """Otherwise its agents only play along."""


class Collector:
    """Acts for one behaviour's agents, and sends their transitions to its replay in chunks."""

    def __init__(self, task: CollectorTask, replay: TransitionSink, hub: PolicySource) -> None:
        self.task, self.replay, self.hub, self.command = task, replay, hub, CollectorCommand()
        self.controller = Controller.of(task.spec, None, task.exploration, task.seed)
        self.episodes: deque[Episode] = deque()
        self.transitions = self.dropped = self._dropped_in_a_row = 0
        self.is_active = True
        """Whether any of its agents acted during the last chunk."""
        self.rewarded = False
        """Whether any reward so far was not 0."""
        self.sampled_actions = self.actions_at_bounds = self._steps = 0
        """Counts of single continuous values, without noise."""
        self._is_real = np.array(task.spec.actions.low) < np.array(task.spec.actions.high)
        """[1 or scene_size, act]. It is false for an agent's padding."""
        self._cameras = CameraCheck(task.spec)
        self._full_since = math.inf
        self._collecting, self._chunk_end = False, math.inf
        self._opponent_seeds = np.random.default_rng([task.seed, 1])
        self._adder_seeds = np.random.default_rng([task.seed, 2])
        self.forget_open_steps()

    @property
    def must_pause(self) -> bool:
        return self.transitions >= self.command.allowance or len(self.episodes) > MOST_UNREPORTED_EPISODES

    @property
    def is_behind(self) -> bool:
        """Whether its learner, though it has begun, has kept replay closed for long."""
        return self.controller.policy is not None and time.monotonic() > self._full_since + PATIENCE_SECONDS

    @property
    def chunk_is_full(self) -> bool:
        return self.transitions >= self._chunk_end

    def controller_for(self, found: EnvSpec) -> Controller:
        """Takes the spec that the worker's own environment has."""
        planned = self.task.spec
        if (found.sensors, found.actions) != (planned.sensors, planned.actions):
            had, has = (
                f"{describe_sensors(s.sensors)}; {describe_actions(s.actions)}" for s in (planned, found)
            )
            raise InputError(
                f"{found.name} has {has} in a worker, but the run learns for {had}. Use the environment that "
                "the run began with."
            )
        self.controller = Controller(found, self.controller.explorer, self.controller.policy)
        return self.controller

    def opponent(self, policy: Policy | None) -> Controller:
        """It explores as the learning team does, so that their games are fair."""
        task, chosen_hold = self.task, self.controller.explorer.chosen_hold
        hold = task.exploration.longest_hold or chosen_hold or 1
        exploration = task.exploration.model_copy(update={"longest_hold": hold})
        opponent = Controller.of(task.spec, policy, exploration, int(self._opponent_seeds.integers(2**31)))
        opponent.explorer.set_progress(self.command.transitions, self.command.episodes)
        return opponent

    def has_room(self, timeout_seconds: float) -> bool:
        has_room = self.replay.has_room(timeout_seconds)
        self._full_since = math.inf if has_room else min(self._full_since, time.monotonic())
        return has_room

    def take_policy(self, timeout_seconds: float) -> bool:
        """Returns whether it can act. It waits only if it cannot."""
        controller, random_start = self.controller, self.task.random_start
        data = self.hub.poll(0 if random_start or controller.policy else timeout_seconds)
        if data is not None:
            policy = Policy.decode(data)
            if policy.updates or not random_start:
                controller.policy = policy
        return random_start or controller.policy is not None

    def forget_open_steps(self) -> None:
        """For when the steps that still wait for their successors will get none."""
        task, seed = self.task, int(self._adder_seeds.integers(2**63))
        self._adder = NStepAdder(task.layout, task.n_step, task.gamma, task.group_gamma, seed)

    def begin_chunk(self) -> None:
        """Without room in replay, its agents play on but their transitions are left out."""
        task, command = self.task, self.command
        self.controller.explorer.set_progress(command.transitions, command.episodes)
        policy = self.controller.policy
        self.controller.strays = policy is not None and policy.updates < task.strays_until_updates
        self._collecting = command.learns and self._full_since == math.inf
        self.is_active, self._chunk_end = False, math.inf
        if self._collecting:
            self._chunk_end = min(self.transitions + task.chunk_rows * task.layout.agents, command.allowance)
        else:
            self.forget_open_steps()

    def before_step(self, step: Step, actions: Floats) -> None:
        """Records the current observations, and the actions that were chosen for them."""
        if self._collecting:
            self._adder.note(step, actions, self.controller.version, self.controller.explored)
        self._steps += 1
        if self._steps % SAMPLE_STEPS == 0 and self.controller.policy and self._is_real.size and len(actions):
            values = self.controller.noise_free_values(step)[self._is_real[step.agents % len(self._is_real)]]
            self.sampled_actions += len(values)
            self.actions_at_bounds += int(np.count_nonzero(np.abs(values) >= AT_BOUND))

    def after_step(self, step: Step, acted: int) -> None:
        """Takes the environment's answer to the actions. `acted` is the number of agents that had one."""
        self.controller.explorer.see_rewards(step.agents, step.rewards)
        self._cameras.see(step.frames)
        if not self.rewarded:
            self.rewarded = bool(step.rewards.any() or (step.ends and step.ends.rewards.any()))
        if acted:
            self.is_active = True
            self.transitions += acted * self._collecting

    def end_chunk(self) -> None:
        if len(rows := self._drop_not_finite(self._adder.assemble())):
            self.replay.insert(rows)

    def _drop_not_finite(self, rows: Transitions) -> Transitions:
        if not len(rows):
            return rows
        finite = np.isfinite(float_columns(rows))
        if finite.all():
            self._dropped_in_a_row = 0
            return rows
        kept = rows[finite.all(axis=1)]
        if not self.dropped:
            log.warning(
                "The environment sent NaN or infinity. Such transitions are dropped, and counted, and such "
                "rewards are left out of the scores."
            )
        self.dropped += len(rows) - len(kept)
        self._dropped_in_a_row = 0 if len(kept) else self._dropped_in_a_row + len(rows)
        if self._dropped_in_a_row >= MOST_DROPPED_IN_A_ROW:
            raise EnvError(
                f"The environment sent NaN or infinity in {self._dropped_in_a_row:,} transitions in a row. "
                "Check its observations and rewards; `volley inspect` shows them."
            )
        return kept
