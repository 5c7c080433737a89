"""Value heads, which say what a critic network's outputs mean and give the loss that trains them.

Shapes: outputs [twins, agents, batch, inputs]; rewards and discounts [agents, batch, 1].
"""

import math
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
        """What the actor network maximises."""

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
    """The outputs are logits over the returns in `support`, and the loss is the cross-entropy."""

    support: Tensor

    def __init__(self, support: Tensor) -> None:
        super().__init__()
        self.inputs = len(support)
        self.register_buffer("support", support)

    def value(self, outputs: Tensor) -> Tensor:
        return self._mean(outputs.softmax(-1))

    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The distribution of r + d · Z'(s', a'), with each atom's mass split between its two neighbours."""
        twins = next_outputs.softmax(-1)
        mass = twins[0]
        if len(twins) > 1:
            means = self._mean(twins)
            mass = torch.where(means[0] <= means[1], twins[0], twins[1])
        last = self.inputs - 1
        position = (
            self._position(torch.addcmul(rewards, discounts, self.support)).nan_to_num_().clamp_(0, last)
        )
        below = position.floor().clamp_(max=last - 1)
        upper_mass = (position - below).mul_(mass)
        index = below.long()
        target = torch.zeros_like(mass).scatter_add_(-1, index, mass - upper_mass)
        return target.scatter_add_(-1, index + 1, upper_mass)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(target * outputs.log_softmax(-1)).sum(-1, keepdim=True)

    def error(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.value(outputs) - self._mean(target)

    @abstractmethod
    def _mean(self, mass: Tensor) -> Tensor:
        """The value of a distribution."""

    @abstractmethod
    def _position(self, returns: Tensor) -> Tensor:
        """Where these returns lie, counted in atoms from the first. It may overwrite them."""


class GrowingHead(CategoricalHead):
    """Evenly spaced atoms in the rewards' own units, as in D4PG.

    A return that is r + d · (another return) cannot leave the range of r / (1 - d) over all rows, so the
    support grows to cover that range. One freak reward coarsens it for good.
    """

    _fractions: Tensor

    def __init__(self, atoms: int) -> None:
        fractions = torch.linspace(0, 1, atoms)
        super().__init__((fractions - 0.5) * 1e-6)
        self.register_buffer("_fractions", fractions, persistent=False)

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        low, high = (rewards / (1 - discounts).clamp_(min=1e-3)).aminmax()
        low, high = low.minimum(self.support[0]), high.maximum(self.support[-1])
        self.support.copy_(torch.lerp(low, high, self._fractions))

    def _mean(self, mass: Tensor) -> Tensor:
        return (mass * self.support).sum(-1, keepdim=True)

    def _position(self, returns: Tensor) -> Tensor:
        low, high = self.support[0], self.support[-1]
        return returns.sub_(low).mul_((self.inputs - 1) / (high - low))


class SymlogHead(CategoricalHead):
    """Fixed atoms for normalised rewards, evenly spaced in symlog(x) = sign(x) · log(1 + |x|).

    They are fine where returns usually are, and still reach a rare prize. The value is the mean of the
    symlog, so that a little mass on a far atom cannot drown the differences between actions.
    """

    REACH = math.log1p(50)
    """The symlog of the last atom."""

    _levels: Tensor

    def __init__(self, atoms: int) -> None:
        levels = torch.linspace(-self.REACH, self.REACH, atoms)
        super().__init__(levels.abs().expm1().copysign(levels))
        self.register_buffer("_levels", levels, persistent=False)

    def _mean(self, mass: Tensor) -> Tensor:
        return (mass * self._levels).sum(-1, keepdim=True)

    def _position(self, returns: Tensor) -> Tensor:
        middle = (self.inputs - 1) / 2
        return returns.abs().add_(1).log_().copysign_(returns).mul_(middle / self.REACH).add_(middle)
