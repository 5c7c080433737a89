"""Value heads, which say what a critic network's outputs mean and give the loss that trains them.

Shapes: outputs [twins, agents, batch, inputs]; rewards and discounts [agents, batch, 1].
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn


class ValueHead(nn.Module, ABC):
    """Its methods give one value for each row, in a last dimension of size 1, unless they say otherwise."""

    inputs: int

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        """Sees each fetch before its updates."""

    @abstractmethod
    def value(self, outputs: Tensor) -> Tensor:
        """The expected return."""

    @abstractmethod
    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """What every twin should give, as [agents, batch, inputs]."""

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Each twin's loss."""

    @abstractmethod
    def error(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Each twin's TD error, for priorities."""


class ScalarHead(ValueHead):
    """The output is the value, and the loss is the squared TD error."""

    inputs = 1

    def value(self, outputs: Tensor) -> Tensor:
        return outputs

    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """y = r + d · min Q'(s', a')"""
        return torch.addcmul(rewards, discounts, next_outputs.amin(0))

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return nn.functional.mse_loss(outputs, target.expand_as(outputs), reduction="none")

    def error(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs - target


class CategoricalHead(ValueHead):
    """The outputs are logits over evenly spaced returns, and the loss is the cross-entropy (D4PG).

    A return that is r + d · (another return) cannot leave the range of r / (1 - d) over all rows, so the
    support grows to cover that range, and needs no tuning.
    """

    support: Tensor
    _fractions: Tensor

    def __init__(self, atoms: int) -> None:
        super().__init__()
        self.inputs = atoms
        self.register_buffer("_fractions", torch.linspace(0, 1, atoms), persistent=False)
        self.register_buffer("support", (self._fractions - 0.5) * 1e-6)

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        low, high = (rewards / (1 - discounts).clamp_(min=1e-3)).aminmax()
        low, high = low.minimum(self.support[0]), high.maximum(self.support[-1])
        self.support.copy_(torch.lerp(low, high, self._fractions))

    def value(self, outputs: Tensor) -> Tensor:
        return self._mean(outputs.softmax(-1))

    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The distribution of r + d · Z'(s', a'), with each atom's mass split between its two neighbours."""
        twins = next_outputs.softmax(-1)
        mass = twins[0]
        if len(twins) > 1:
            means = self._mean(twins)
            mass = torch.where(means[0] <= means[1], twins[0], twins[1])
        support, last = self.support, len(self.support) - 1
        position = torch.addcmul(rewards - support[0], discounts, support)
        position = position.mul_(last / (support[-1] - support[0])).nan_to_num_().clamp_(0, last)
        below = position.floor().clamp_(max=last - 1)
        upper_mass = (position - below).mul_(mass)
        index = below.long()
        target = torch.zeros_like(mass).scatter_add_(-1, index, mass - upper_mass)
        return target.scatter_add_(-1, index + 1, upper_mass)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(target * outputs.log_softmax(-1)).sum(-1, keepdim=True)

    def error(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.value(outputs) - self._mean(target)

    def _mean(self, mass: Tensor) -> Tensor:
        return (mass * self.support).sum(-1, keepdim=True)
