"""Starts a run from a policy whose weights cannot be copied, by learning to act as it does."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learner.choice_head import FORBIDDEN
from learner.networks.memory import RecurrentEncoder
from learner.trainable import Adam, RunningAverage, trained_parameters
from learner.update import Auxiliary, Batch, UpdateRule
from volley_core.arrays import Floats, Ints
from volley_core.choices import choose, with_gumbel_noise
from volley_core.policy.policy import Policy

FADE_RATE, FADE_POWER = 9, 4
"""The pull's weight is (1 + rate · progress) ^ -power, from 1 to 1e-4. It lingers where it is low, so the
policy leaves a good teacher no faster than the critic learns what follows."""
CHOICE_WEIGHT = 0.1
"""The critic's own cross-entropy is weighed by a temperature, which is as much smaller."""
SMOOTHING = 0.05
"""The share of a branch's target that is spread over its allowed choices, so that the critic sees them."""
FIRST_UPDATES, REHEARSALS = 1000, 3
"""At first it goes through each fetch so many more times, so that the policy soon reaches its states."""
ROWS_AT_ONCE = 256
"""The teacher acts on at most so many, which bounds the memory that its pictures take."""


class Teacher(Auxiliary):
    """Says what it would do in each state that the run has reached, and pulls the actor network to that.

    The pull steps through the actor network's own Adam, so it is weighed against the critic's gradient. As
    its weight falls, the changes that gain most get through first: a weak teacher is left behind early.
    """

    policy: Tensor
    """The bytes of its file, which so become part of each checkpoint."""
    updates: Tensor
    _labels: Tensor
    """[batches, agents, rows, action], for the fetch under way."""
    _state: Tensor
    """As in `RecurrentRule`."""

    def __init__(self, rule: UpdateRule, policy: bytes, updates: int) -> None:
        """`updates` are those that the run has made so far."""
        super().__init__()
        hyper, layout, device = rule.hyper, rule.layout, rule.device
        self._policy, self._span, self._batch = Policy.decode(policy), hyper.teacher_updates, 0
        shared = trained_parameters(rule.critic.online.encoder) if hyper.shares_encoder else {}
        self._own, self._shared = list(trained_parameters(rule.actor.online).values()), list(shared.values())
        self.adam = Adam(shared, lr=0.0, weight_decay=0.0) if shared else None
        """For the critic's encoder, where the actor network reads that."""
        self.register_buffer("policy", torch.frombuffer(bytearray(policy), dtype=torch.uint8))
        self.register_buffer("updates", torch.tensor(float(updates), device=device))
        labels = torch.zeros(
            hyper.batches, layout.agents, hyper.batch_size, layout.action_size, device=device
        )
        self.register_buffer("_labels", labels, persistent=False)
        windows = hyper.batch_size // hyper.sequence_length
        state = torch.zeros(layout.agents, windows, hyper.memory_size, device=device)
        self.register_buffer("_state", state, persistent=False)

    def is_done(self, updates: int) -> bool:
        """It goes by its own count, which leaves out the updates of the critic alone."""
        return float(self.updates) >= self._span

    def prepare(self, rule: UpdateRule) -> None:
        """Labels the fetch in the rule's rows."""
        hyper, columns = rule.hyper, {name: each.cpu().numpy() for name, each in rule.columns.items()}
        actions = torch.from_numpy(self._actions(columns, np.random.default_rng(int(self.updates))))
        if hyper.memory:
            # Each batch takes the next sequence of every window.
            actions = (
                actions.unflatten(0, (-1, hyper.batches, hyper.sequence_length)).transpose(0, 1).flatten(0, 2)
            )
        self._labels.copy_(actions.unflatten(0, (hyper.batches, -1)).transpose(1, 2))
        if self.updates < FIRST_UPDATES:
            self._rehearse(rule)

    def bonus(self, rule: UpdateRule, fetch: Batch) -> float:
        """It pays none, but this is where a fetch begins."""
        self._rewind()
        return 0.0

    def learn(self, rule: UpdateRule, batch: Batch) -> None:
        self._pull(rule, batch)
        self.updates += rule.hyper.policy_delay

    def _rehearse(self, rule: UpdateRule) -> None:
        """The result is published as it is, since an average would lag behind."""
        rounds = rule.prepare()
        for _ in range(REHEARSALS):
            self._rewind()
            for batch in rounds:
                self._pull(rule, batch)
        RunningAverage(rule.policy.actor, rule.policy_encoders()[0], rule.actor.online.trunk).update(1.0)

    def _rewind(self) -> None:
        self._batch = 0
        self._state.zero_()

    def _pull(self, rule: UpdateRule, batch: Batch) -> None:
        """One step for each of a round's batches."""
        for part in batch.split(rule.hyper.batch_size):
            progress = (self.updates / self._span).clamp(max=1)
            outputs = rule.actor.online(self._features(rule, part))
            loss = self._loss(rule, outputs, part, self._labels[self._batch])
            self._step(rule.actor.adam, loss / (1 + FADE_RATE * progress) ** FADE_POWER, 1 - progress)
            self._batch += 1

    def _step(self, actor_adam: Adam, loss: Tensor, encoder_share: Tensor) -> None:
        gradients = [
            gradient.contiguous()
            for gradient in torch.autograd.grad(loss, self._own + self._shared, materialize_grads=True)
        ]
        actor_adam.step(gradients[: len(self._own)])
        actor_adam.steps -= 1  # The rule counts its updates by these.
        if self.adam is not None:
            self.adam.lr.copy_(actor_adam.lr * encoder_share)
            self.adam.step(gradients[len(self._own) :])

    def _features(self, rule: UpdateRule, batch: Batch) -> Tensor:
        encoder, sensors = rule.policy_encoders()[0], (batch.observation, batch.frame)
        if not isinstance(encoder, RecurrentEncoder):
            return encoder(*sensors)
        features = encoder.unroll(sensors, batch.change, batch.follows, self._state.clone())
        states = encoder.state_in(features.detach()).unflatten(1, (-1, rule.hyper.sequence_length))
        self._state.copy_(states[:, :, -1])
        return features

    def _loss(self, rule: UpdateRule, outputs: Tensor, batch: Batch, labels: Tensor) -> Tensor:
        """The squared error of the continuous actions with their noise, and each branch's cross-entropy."""
        head, branches = rule.policy.head, rule.hyper.branches
        outputs, *logits = outputs.split([head.inputs, *branches], -1)
        actions, choices = labels.tensor_split([head.actions], -1)
        taken = head.target_action(outputs, batch.noise) if rule.hyper.stochastic else head(outputs)
        loss = (taken - actions).square().sum(-1).mean()
        for index, allowed in enumerate(batch.mask.split(branches, -1) if branches else ()):
            log_policy = logits[index].where(allowed, FORBIDDEN).log_softmax(-1).where(allowed, 0)
            chosen = log_policy.gather(-1, choices[..., index, None].long()).squeeze(-1)
            loss = (
                loss
                - CHOICE_WEIGHT
                * chosen.lerp(log_policy.sum(-1) / allowed.sum(-1).clamp(min=1), SMOOTHING).mean()
            )
        return loss

    def _actions(self, columns: dict[str, NDArray[Any]], random: np.random.Generator) -> Floats:
        """[rows, agents, action], as in the column `action`."""
        policy, observations, frames = self._policy, columns["observation"], columns["frames"][:, 0]
        size, end = policy.continuous_size, policy.continuous_size + sum(policy.branches)
        outputs = np.zeros((*observations.shape[:2], end + policy.memory_size), np.float32)
        for rows, follows in _passes(columns, bool(policy.memory_size)):
            memory = outputs[rows - 1, :, end:] if follows else None
            outputs[rows] = policy.unit_actions(observations[rows], frames[rows], None, memory)
        values, logits = np.nan_to_num(outputs[..., :size]), outputs[..., size:end]
        if not policy.branches:
            return values
        scores = with_gumbel_noise(logits, random) if policy.samples else logits
        return np.concatenate([values, choose(scores, policy.branches, columns["mask"])], -1)


def _passes(columns: dict[str, NDArray[Any]], has_memory: bool) -> list[tuple[Ints, bool]]:
    """Rows to act on at once, and whether each goes on from the memory of the row before it."""
    episode, step = columns["episode"], columns["step"].astype(np.int64)
    follows = np.zeros(len(episode) + 1, bool)
    if has_memory:
        follows[1:-1] = (episode[1:] == episode[:-1]) & (step[1:] == step[:-1] + 1)
    rows, passes = np.flatnonzero(~follows[:-1]), []
    while len(rows):
        passes += [
            (part, bool(follows[part[0]])) for part in np.array_split(rows, -(-len(rows) // ROWS_AT_ONCE))
        ]
        rows = rows[follows[rows + 1]] + 1
    return passes
