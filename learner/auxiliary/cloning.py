"""Behavioural cloning, which pulls the actor network towards the recorded actions early in a run."""

import torch
from torch import Tensor
from torch.nn import functional

from learner.policy_heads import GaussianHead
from learner.trainable import Adam, trained_parameters
from learner.update import Auxiliary, Batch, UpdateRule
from volley_core.transitions import Transitions, as_bytes

CLONING_UPDATES = 4000
"""The pull falls to nothing over so many updates. After that only rewards count."""


class Cloning(Auxiliary):
    """It has an Adam of its own, so its pull against the critic's does not depend on the rewards' units."""

    _rows: Tensor
    _updates: Tensor

    def __init__(self, rule: UpdateRule, rows: Transitions, updates: int) -> None:
        """`updates` are those that the run has made so far."""
        super().__init__()
        trained = trained_parameters(rule.actor.online)
        self._trained, self.adam = list(trained.values()), Adam(trained, lr=0.0, weight_decay=0.0)
        self.register_buffer("_rows", torch.tensor(as_bytes(rows), device=rule.device), persistent=False)
        self.register_buffer("_updates", torch.tensor(float(updates), device=rule.device))

    def is_done(self, updates: int) -> bool:
        return updates >= CLONING_UPDATES

    def learn(self, rule: UpdateRule, batch: Batch) -> None:
        """One step on a batch of recorded transitions."""
        loss = self._loss(rule, *rule.draw_recorded(self._rows))
        gradients = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        self._updates += rule.hyper.policy_delay
        self.adam.lr.copy_(rule.actor.adam.lr * (1 - self._updates / CLONING_UPDATES).clamp(min=0))
        self.adam.step([gradient.contiguous() for gradient in gradients])

    def _loss(self, rule: UpdateRule, columns: dict[str, Tensor], features: Tensor) -> Tensor:
        """The squared error of the continuous actions, and the cross-entropy of each branch."""
        head = rule.policy.head
        by_row = rule.actor.online(features).transpose(0, 1).flatten(0, 1)
        outputs, *logits = by_row.split([head.inputs, *rule.hyper.branches], -1)
        action, choices = columns["action"].flatten(0, 1).tensor_split([head.actions], -1)
        error = head(outputs) - action
        loss = error.square().sum(-1).mean()
        if isinstance(head, GaussianHead):
            # The policy explores as widely as the demonstrator strays from it.
            loss = loss + (head.deviation(outputs) - error.detach().abs()).square().sum(-1).mean()
        return loss + sum(map(functional.cross_entropy, logits, choices.long().unbind(-1)))
