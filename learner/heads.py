"""What a critic's outputs mean, and the loss that trains them.

Shapes: outputs [twins, agents, batch, atoms]; rewards and discounts [agents, batch, 1].
"""

import torch
from torch import Tensor


class ScalarHead:
    """The output is the value, and the loss is the squared TD error."""

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        """Sees each fetch before its updates."""

    def value(self, outputs: Tensor) -> Tensor:
        return outputs

    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """y = r + d · min Q'(s', a')"""
        return torch.addcmul(rewards, discounts, next_outputs.amin(0))

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """[twins, agents, batch, 1]"""
        return torch.nn.functional.mse_loss(outputs, target.expand_as(outputs), reduction="none")

    def error(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The TD error, for priorities."""
        return outputs - target

    def tensors(self) -> dict[str, Tensor]:
        return {}


class CategoricalHead(ScalarHead):
    """The outputs are logits over evenly spaced returns, and the loss is the cross-entropy (D4PG).

    A return that is r + d · (another return) cannot leave the range of r / (1 - d) over all rows, so the
    support grows to cover that range, and needs no tuning.
    """

    def __init__(self, atoms: int, device: torch.device) -> None:
        self._fractions = torch.linspace(0, 1, atoms, device=device)
        self._support = (self._fractions - 0.5) * 1e-6

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        low, high = (rewards / (1 - discounts).clamp_(min=1e-3)).aminmax()
        low, high = low.minimum(self._support[0]), high.maximum(self._support[-1])
        self._support.copy_(torch.lerp(low, high, self._fractions))

    def value(self, outputs: Tensor) -> Tensor:
        return self._mean(outputs.softmax(-1))

    def target(self, next_outputs: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The distribution of r + d · Z'(s', a'), with each atom's mass split between its two neighbours."""
        twins = next_outputs.softmax(-1)
        mass = twins[0]
        if len(twins) > 1:
            means = self._mean(twins)
            mass = torch.where(means[0] <= means[1], twins[0], twins[1])
        support, last = self._support, len(self._support) - 1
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

    def tensors(self) -> dict[str, Tensor]:
        return {"head.support": self._support}

    def _mean(self, mass: Tensor) -> Tensor:
        return (mass * self._support).sum(-1, keepdim=True)
