"""The learner: fetches samples, updates the networks and publishes the policy."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from learner.backends.device import prepare_device
from learner.backends.updater import Updater
from learner.demonstrations import DemonstrationMixer
from learner.messages import LearnerReport, LearnerTask
from learner.mlp_policies import mlp_networks
from learner.networks.policy import PolicyModule
from learner.pipeline import Outcome, Pipeline
from learner.replay_copy.allocation import allocate_copy
from learner.replay_copy.device_replay import DeviceSample
from learner.reward_scale import endless_returns, reward_unit
from learner.starting import hold_networks, start
from learner.state import LearnerState, encode_state
from volley_core.errors import RunError
from volley_core.policy import policy_format
from volley_core.policy.contents import Networks
from volley_core.policy.policy import Policy
from volley_core.roles import BatchSource, PolicySink, Sample
from volley_core.transitions import Transitions

SLOW_FETCH_SECONDS = 2.0
"""After a fetch that took longer, the learner keeps a copy of its state for anyone who asks in the next."""


class Learner:
    """One thread calls `step`. Any other may call the rest, and replace the public attributes."""

    def __init__(self, task: LearnerTask, replay: BatchSource, hub: PolicySink) -> None:
        self.replay, self.hub = replay, hub
        self.last_version = task.versions.stop - 1
        self.longest_episode = 0
        self.samples = task.samples
        """As in `Policy`."""
        self._task, self._settings = task, task.settings
        self._version, self._updates = task.versions.start - 1, task.updates
        self._published: tuple[PolicySink, int] | None = None
        self._outcome: Outcome | None = None
        self._next_publish = 0.0
        self._lock = threading.Lock()
        began = start(task, prepare_device(task.settings))
        self._rule, self._held_networks = began.rule, began.held_networks
        self._reward_unit, self._schedule = began.reward_unit, began.schedule
        self._horizon = began.horizon
        recorded, window = task.demonstrations, task.settings.window(task.layout)
        self._mixer = None if recorded is None else DemonstrationMixer(recorded, task.seed, window)
        self._copy_networks = _network_copier(self._rule.policy, task)
        self._updater = Updater(self._rule, task)
        self._pipeline = Pipeline(self._rule, self._learn_fetch)
        self.replay_copy = allocate_copy(task, self._rule.device)
        self._first_step = int(self._rule.critic.adam.steps)
        self._kept_state: bytes | None = self._encode_state()
        self.publish()

    @property
    def updates_made(self) -> int:
        """This learner's own updates. On the CPU they include those of the fetch that is under way."""
        finished = self._updates - self._task.updates
        if self._rule.device.type != "cpu":
            return finished  # Reading a value from a GPU would wait for all the work in its queue.
        return max(finished, int(self._rule.critic.adam.steps) - self._first_step)

    @property
    def in_first_updates(self) -> bool:
        """Whether it is learning, and has yet to get through one whole policy delay."""
        return self._lock.locked() and self.updates_made <= self._rule.hyper.policy_delay

    @property
    def _gamma(self) -> float:
        return self._horizon.gamma if self._settings.gamma is None else self._settings.gamma

    def step(self) -> None:
        """Learns from one fetch, if one comes soon."""
        if not self._updater.ready():
            time.sleep(0.1)
            return
        replay = self.replay
        sample = self._fetch(replay)
        began = time.monotonic()
        self._learn(sample, replay)
        if time.monotonic() >= self._next_publish:
            self.publish()
        if sample is not None:
            with self._lock:
                slow = time.monotonic() - began > SLOW_FETCH_SECONDS
                self._kept_state = self._encode_state() if slow else None

    def publish(self) -> None:
        """Sends the policy under a new version, unless this hub already has it."""
        task, spec, hub = self._task, self._task.spec, self.hub
        if self._published == (hub, self._updates):
            return  # This is checked without the lock too, which a slow fetch may hold for minutes.
        with self._lock:
            if self._published == (hub, self._updates) or self._version >= self.last_version:
                return
            self._check_finite()
            policy = replace(
                Policy.for_environment(self._copy_networks(), spec),
                run_id=task.run_id,
                version=self._version + 1,
                updates=self._updates,
                samples=self.samples,
            )
            hub.publish(policy.version, policy_format.encode(policy))
            self._version, self._published = policy.version, (hub, self._updates)
            self._next_publish = time.monotonic() + self._settings.publish_seconds

    def report(self) -> LearnerReport:
        outcome = self._outcome
        return LearnerReport(
            self._updates,
            self._version,
            self.replay.flow,
            self._rule.device.type,
            critic_loss=outcome.critic_loss if outcome else None,
            actor_loss=outcome.actor_loss if outcome else None,
            gamma=self._gamma,
            compiled=self._updater.compiled,
            notes=self._updater.notes,
        )

    def state(self) -> bytes:
        """The state after a whole fetch. A slow learner gives the one from before the fetch under way."""
        while not self._lock.acquire(timeout=0.1):
            if (kept := self._kept_state) is not None:
                return kept
        try:
            return self._encode_state()
        finally:
            self._lock.release()

    def close(self) -> None:
        """Ends a compilation that is under way, and removes its files."""
        self._updater.close()

    def _fetch(self, replay: BatchSource) -> Sample | DeviceSample | None:
        """With the demonstrations mixed in."""
        if (copy := self.replay_copy) is not None:
            return copy.draw(self._updates, replay.flow.size) if replay.supply(copy) else None
        sample = replay.fetch(self._updates)
        return sample if sample is None or self._mixer is None else self._mixer.mix(sample, replay.flow.size)

    def _learn(self, sample: Sample | DeviceSample | None, replay: BatchSource) -> None:
        with self._lock:
            if sample is None:
                outcome = self._pipeline.drain()
            else:
                self._adapt(sample.rewards if isinstance(sample, DeviceSample) else sample.rows)
                critic_only = self._schedule.critic_only_updates > 0
                outcome = self._pipeline.submit(sample, not critic_only)
                self._updates += self._rule.hyper.batches
                self._schedule = self._schedule.after(self._rule.hyper.batches)
                if critic_only and self._held_networks:
                    hold_networks(self._rule, self._held_networks)
                self._drop_finished_auxiliaries()
            if outcome is not None:
                if not math.isfinite(outcome.critic_loss):
                    raise self._divergence()
                self._outcome = outcome
                self._reprioritise(outcome, replay)

    def _learn_fetch(self, train_actor: bool) -> None:
        if train_actor:
            for auxiliary in self._rule.auxiliaries.values():
                auxiliary.prepare(self._rule)
        self._updater.learn(train_actor)

    def _drop_finished_auxiliaries(self) -> None:
        for name, auxiliary in list(self._rule.auxiliaries.items()):
            if auxiliary.is_done(self._updates):
                del self._rule.auxiliaries[name]
                self._updater.rebuild()

    def _reprioritise(self, outcome: Outcome, replay: BatchSource) -> None:
        if self.replay_copy is not None:
            self.replay_copy.finish(outcome.ticket)
        elif (errors := outcome.errors) is not None:
            replay.reprioritise(
                outcome.ticket, errors if self._mixer is None else self._mixer.own_errors(errors)
            )

    def _adapt(self, rows: Transitions) -> None:
        settings, rule, schedule = self._settings, self._rule, self._schedule
        decay = schedule.decay if settings.lr_decay else 1.0
        # A critic that trains the memory changes the policy too, so it starts as slowly.
        moves_policy = settings.memory and not schedule.critic_only_updates
        rule.set_rates(decay * schedule.actor_share, decay * schedule.actor_share if moves_policy else decay)
        self._horizon, power = self._horizon.after(rows, self.longest_episode), 1.0
        if settings.gamma is None:
            power = math.log(self._horizon.gamma, settings.workers_gamma)
        rule.set_discount_power(power)
        if self._task.imitation.enabled and not self._task.imitation.task_rewards:
            rule.set_returns(math.inf, 0.0, 0.0)  # In this unit, every reward of the task's is 0.
            return
        returns = endless_returns(rows, power)
        unit = self._reward_unit = reward_unit(self._reward_unit, returns)
        if not (settings.normalise_rewards and unit):
            unit = 1 / settings.reward_scale
        rule.set_returns(unit, float(returns.min()), float(returns.max()))

    def _encode_state(self) -> bytes:
        self._check_finite()
        rule, hyper = self._rule, self._rule.hyper
        state = LearnerState(
            agents=rule.layout.agents,
            mode=hyper.agents,
            actor=hyper.actor,
            critic_layer_norm=hyper.critic_layer_norm,
            updates=self._updates,
            schedule=self._schedule,
            horizon=self._horizon,
            tensors={name: tensor.cpu().numpy() for name, tensor in rule.state_dict().items()},
            reward_unit=self._reward_unit,
            branches=hyper.branches,
        )
        return encode_state(state)

    def _check_finite(self) -> None:
        policy, critic = self._rule.policy, self._rule.critic.online
        tensors = (
            *policy.parameters(),
            *critic.parameters(),
            policy.normaliser.mean,
            policy.normaliser.scale,
        )
        if not torch.stack([tensor.detach().sum() for tensor in tensors]).sum().isfinite():
            raise self._divergence()

    def _divergence(self) -> RunError:
        also = " or learner.reward_scale, or set learner.layer_norm"
        return RunError(
            f"The learner diverged: its values stopped being finite by update {self._updates:,}. The last "
            f"good policy is kept. Lower learner.critic_lr{'' if self._settings.algo == 'sac' else also}."
        )


def _network_copier(policy: PolicyModule, task: LearnerTask) -> Callable[[], Networks]:
    """Gives the policy's networks in format 1 wherever that can express them."""
    shared = task.settings.agents == "shared"
    if not policy.needs_graph:
        return partial(mlp_networks, policy, shared=shared)
    from learner.graph_policies import GraphExporter  # Loading onnx would slow every other run's start.

    return GraphExporter(policy, shared=shared).networks
