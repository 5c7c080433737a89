"""The learner: fetches samples, updates the networks and publishes the policy."""

import logging
import math
import threading
import time
from dataclasses import fields, replace
from typing import Any

import torch

from learner import exchange
from learner.messages import LearnerReport, LearnerTask
from learner.pipeline import Outcome, Pipeline
from learner.settings import LearnerSettings
from learner.update import Recipe, UpdateRule
from protos import policy_format
from protos.critic import STATE_FORMAT, STATE_FORMAT_VERSION
from protos.errors import InputError, RunError
from protos.policy import Network, Policy
from protos.roles import BatchSource, PolicySink
from protos.tensors import unpack

log = logging.getLogger("volley.learner")


class Learner:
    """One thread calls `step`. Any other may call the rest, and replace `replay`, `hub` or `last_version`."""

    def __init__(self, task: LearnerTask, replay: BatchSource, hub: PolicySink) -> None:
        self.replay, self.hub = replay, hub
        self.last_version = task.versions.stop - 1
        self._task, self._settings = task, task.settings
        self._version, self._updates = task.versions.start - 1, task.updates
        self._critic_only_updates = 0
        self._published: tuple[PolicySink, int] | None = None
        self._kept_networks: tuple[Network, ...] = ()
        self._outcome: Outcome | None = None
        self._next_publish = 0.0
        self._lock = threading.Lock()
        self._rule = self._make_rule()
        graph = self._settings.cuda_graph and self._rule.device.type == "cuda"
        self._pipeline = Pipeline(self._rule, graph=graph)
        self.publish()

    def step(self) -> None:
        """Learns from one fetch, if one comes soon."""
        replay = self.replay
        sample = replay.fetch(self._updates)
        with self._lock:
            if sample is None:
                outcome = self._pipeline.drain()
            else:
                outcome = self._pipeline.submit(sample, train_actor=not self._critic_only_updates)
                self._updates += self._rule.recipe.batches
                if self._critic_only_updates:
                    self._critic_only_updates = max(0, self._critic_only_updates - self._rule.recipe.batches)
                    # The normalisation has moved, and the policy must not move with it.
                    exchange.adopt_networks(self._rule, self._kept_networks)
            if outcome is not None:
                if not math.isfinite(outcome.critic_loss):
                    raise self._divergence()
                self._outcome = outcome
                replay.reprioritise(outcome.ticket, outcome.errors)
        if time.monotonic() >= self._next_publish:
            self.publish()

    def publish(self) -> None:
        """Sends the policy under a new version, unless this hub already has it."""
        task, spec, hub = self._task, self._task.spec, self.hub
        with self._lock:
            if self._published == (hub, self._updates) or self._version >= self.last_version:
                return
            self._check_finite()
            policy = Policy(
                exchange.actor_networks(self._rule),
                spec.shapes,
                spec.actions.low,
                spec.actions.high,
                environment=spec.name,
                run_id=task.run_id,
                version=self._version + 1,
                updates=self._updates,
            )
            hub.publish(policy.version, policy_format.encode(policy))
            self._version, self._published = policy.version, (hub, self._updates)
            self._next_publish = time.monotonic() + self._settings.publish_seconds

    def report(self) -> LearnerReport:
        outcome = self._outcome
        losses = (outcome.critic_loss, outcome.actor_loss) if outcome else (None, None)
        return LearnerReport(self._updates, self._version, self.replay.flow, self._rule.device.type, *losses)

    def state(self) -> bytes:
        with self._lock:
            self._check_finite()
            return exchange.encode_state(self._rule, self._updates, self._critic_only_updates)

    def _make_rule(self) -> UpdateRule:
        task = self._task
        if task.state is not None:
            description, tensors = unpack(task.state, STATE_FORMAT, STATE_FORMAT_VERSION)
            rule = self._rule_with(exchange.actor_shape_in(description))
            if not exchange.load_tensors(rule, tensors):
                raise InputError(
                    "The checkpoint's networks do not fit these learner settings. Keep the run's algorithm "
                    "and layers, or start a new run from this one with --init."
                )
            self._critic_only_updates = description["critic_only_updates"]
            self._kept_networks = exchange.actor_networks(rule)
        elif task.policy is not None:
            self._kept_networks = policy_format.decode(task.policy).networks
            rule = self._rule_with(exchange.actor_shape_of(self._kept_networks))
            if task.critics is not None:
                _, tensors = unpack(task.critics, STATE_FORMAT, STATE_FORMAT_VERSION)
                if not exchange.load_tensors(rule, tensors, ("critic", "head", "normaliser")):
                    log.warning("The critics of --init do not fit these learner settings, so new ones start.")
            exchange.adopt_networks(rule, self._kept_networks)
            self._critic_only_updates = self._settings.init_critic_updates
        else:
            rule = self._rule_with({})
        return rule

    def _rule_with(self, actor_shape: dict[str, Any]) -> UpdateRule:
        task, settings = self._task, self._settings
        recipe = replace(recipe_for(settings), prioritised=task.prioritised, **actor_shape)
        if task.fine_tune:
            # Many trained networks live in tanh's tails, and the penalty would drag them out.
            actor_lr = recipe.actor_lr * settings.init_actor_lr_scale
            recipe = replace(recipe, actor_lr=actor_lr, saturation_penalty=0.0)
        return UpdateRule(recipe, task.layout, _prepare_device(settings), task.seed)

    def _check_finite(self) -> None:
        rule = self._rule
        normaliser = rule.normaliser
        tensors = (rule.policy, rule.critic.online.flat, normaliser.mean, normaliser.scale)
        if not math.isfinite(sum(float(tensor.sum()) for tensor in tensors)):
            raise self._divergence()

    def _divergence(self) -> RunError:
        return RunError(
            f"The learner diverged: its values stopped being finite by update {self._updates:,}. The last "
            "good policy is kept. Lower learner.critic_lr or learner.reward_scale, or set learner.layer_norm."
        )


def recipe_for(settings: LearnerSettings) -> Recipe:
    same = {field.name for field in fields(Recipe)} & LearnerSettings.model_fields.keys()
    return Recipe(
        **{name: settings.switch(name) for name in same},
        batches=settings.fetch_batches,
        actor_layer_norm=settings.layer_norm,
        critic_layer_norm=settings.layer_norm,
    )


def _prepare_device(settings: LearnerSettings) -> torch.device:
    torch.set_num_threads(settings.threads)
    if settings.device != "cpu" and torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
        return torch.device("cuda")
    if settings.device == "cuda":
        raise InputError(
            f"--device cuda was given, but torch {torch.__version__} finds no CUDA device. "
            "Install a CUDA build of torch on a machine with a GPU, or use --device auto."
        )
    return torch.device("cpu")
