"""Value heads, which say what a critic network's outputs mean and give the loss that trains them.

Shapes: outputs [twins, agents, batch, inputs]; rewards and discounts [agents, batch, 1].
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn


class ValueHead(nn.Module, ABC):
    """Its methods give one value for each row, in a last dimension of size 1, unless they say otherwise."""

    inputs: int

    def cover(self, lowest: float, highest: float) -> None:
        """Makes room for the returns in this range too."""

    @abstractmethod
    def value(self, outputs: Tensor) -> Tensor:
        """The mean return."""

    def objective(self, outputs: Tensor) -> Tensor:
        """What the actor network maximises. It rises with the value, so the best action is the same."""
        return self.value(outputs)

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
    """The outputs are logits over the returns in `support`, and the loss is the cross-entropy, as in D4PG.

    Their range only grows. They are evenly spaced, so one large reward makes them all coarse.
    """

    support: Tensor
    _fractions: Tensor

    def __init__(self, atoms: int) -> None:
        super().__init__()
        self.inputs = atoms
        self.register_buffer("support", torch.linspace(-5e-7, 5e-7, atoms))
        self.register_buffer("_fractions", torch.linspace(0, 1, atoms, dtype=torch.float64), persistent=False)

    def cover(self, lowest: float, highest: float) -> None:
        low, high = self.support[0].double(), self.support[-1].double()
        first, last = self._level(low.clamp(max=lowest)), self._level(high.clamp(min=highest))
        self.support.copy_(self._return(torch.lerp(first, last, self._fractions)))

    def value(self, outputs: Tensor) -> Tensor:
        return self._mean(self._logits(outputs).softmax(-1))

    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The distribution of r + d · Z'(s', a'). Two neighbours share each atom's mass, keeping its mean."""
        twins, support = self._logits(next_outputs).softmax(-1), self.support
        mass = twins[0]
        if len(twins) > 1:
            means = self._mean(twins)
            mass = torch.where(means[0] <= means[1], twins[0], twins[1])
        returns, gaps = torch.addcmul(rewards, discounts, support), self.inputs - 1
        first, last = self._level(support[:1]), self._level(support[-1:])
        position = (self._level(returns) - first) * (gaps / (last - first))
        index = position.nan_to_num_().clamp_(0, gaps - 1).long()
        below, above = support[index], support[index + 1]
        upper_mass = ((returns - below) / (above - below)).clamp_(0, 1).mul_(mass)
        target = torch.zeros_like(mass).scatter_add_(-1, index, mass - upper_mass)
        return target.scatter_add_(-1, index + 1, upper_mass)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(target * self._logits(outputs).log_softmax(-1)).sum(-1, keepdim=True)

    def error(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.value(outputs) - self._mean(target)

    def _mean(self, mass: Tensor) -> Tensor:
        return (mass * self.support).sum(-1, keepdim=True)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def _level(self, returns: Tensor) -> Tensor:
        """The scale on which the atoms are evenly spaced."""
        return returns

    def _return(self, levels: Tensor) -> Tensor:
        return levels


class SymlogHead(CategoricalHead):
    """For normalised rewards. The atoms are evenly spaced in symlog(x) = sign(x) · log(1 + |x|).

    So they are fine where returns usually are, and still reach a rare large one.
    """

    prior: Tensor
    """Added to the logits. Without it, the mass that far atoms start with would drown the mean."""

    def __init__(self, atoms: int) -> None:
        super().__init__(atoms)
        self.register_buffer("prior", torch.zeros(atoms))

    def cover(self, lowest: float, highest: float) -> None:
        super().cover(lowest, highest)
        self.prior.copy_(-2 * (self.support.abs().log1p() - 2).clamp(min=0))

    def objective(self, outputs: Tensor) -> Tensor:
        """The symlog of the mean, so that states with large values do not take all of the gradient."""
        value = self.value(outputs)
        size = value.detach().abs()
        return self._level(value.detach()) + (value - value.detach()) / (1 + size)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs + self.prior

    def _level(self, returns: Tensor) -> Tensor:
        return (returns.abs() + 1).log().copysign(returns)

    def _return(self, levels: Tensor) -> Tensor:
        return levels.abs().expm1().copysign(levels)
