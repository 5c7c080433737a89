"""How large a task's returns are, so that a bonus can be about as large."""

import torch
from torch import Tensor, nn

from learner.reward_scale import TYPICAL_UNITS
from learner.update import Batch, share_of_return


class ReturnSize(nn.Module):
    """The critic's unit takes a reward to come in every step. A bonus of that size would drown a rare one."""

    largest: Tensor
    """The best return from winning a reward once, and then faring as replay does."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("largest", torch.zeros(()))

    def forward(self, fetch: Batch) -> Tensor:
        """That return's share of the one that the unit expects. It is 1 until a reward has been positive."""
        prize = fetch.reward.max()
        mean_return = fetch.reward.sum() / share_of_return(fetch.discount).sum()
        self.largest.clamp_(min=(prize + mean_return.abs()) * (prize > 0))
        return (self.largest / TYPICAL_UNITS).clamp(max=1).where(self.largest > 0, 1)
