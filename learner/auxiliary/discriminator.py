"""Imitation as in off-policy GAIL: a bonus for rows that a discriminator takes for recorded ones."""

import torch
from torch import Tensor
from torch.nn import functional

from learner.auxiliary.return_size import ReturnSize
from learner.auxiliary.small_networks import STEP_ROWS, Optimiser, draws, network
from learner.auxiliary.summary import ClippingNormaliser, summarise, summarise_actions
from learner.update import Auxiliary, Batch, UpdateRule, column_views
from volley_core.transitions import Transitions, as_bytes

GRADIENT_PENALTY = 0.1
"""Keeps the logit smooth, so that it leads towards the recordings from afar."""
LARGEST_LOGIT = 5.0
WORTH = 2.0
"""The return, in the critic's units, of a life with a logit of 1."""


class Discriminator(Auxiliary):
    """The bonus is its logit. It also sees whether a row ends its episode, and such a row counts for ever.

    So an end is worth as much as it resembles the demonstrator's. Neither living nor ending pays by itself.
    """

    _recorded: Tensor

    def __init__(self, rule: UpdateRule, rows: Transitions, strength: float) -> None:
        super().__init__()
        self._worth, self.return_size = WORTH * strength, ReturnSize()
        self.largest_bonus = self._worth * LARGEST_LOGIT
        parts = (torch.tensor(as_bytes(rows[at : at + STEP_ROWS])) for at in range(0, len(rows), STEP_ROWS))
        recorded = torch.cat([_inputs(rule, column_views(part, rule.layout)) for part in parts])
        self.register_buffer("_recorded", recorded, persistent=False)
        self.normaliser = ClippingNormaliser(recorded.shape[1])
        self.logit = network(recorded.shape[1], (128, 64), 1)
        self.adam = Optimiser(self.to(rule.device))

    def bonus(self, rule: UpdateRule, fetch: Batch) -> Tensor:
        sampled = _inputs(rule, rule.columns)
        self.normaliser.observe(sampled)
        sampled = self.normaliser(sampled)
        for theirs, ours in zip(draws(rule, len(self._recorded)), draws(rule, len(sampled)), strict=True):
            self._learn_to_tell(self.normaliser(self._recorded[theirs]), sampled[ours])
        with torch.no_grad():
            likeness = (self.logit(sampled) / LARGEST_LOGIT).tanh().unsqueeze(1)
        return self.largest_bonus * self.return_size(fetch) * likeness

    def _learn_to_tell(self, recorded: Tensor, sampled: Tensor) -> None:
        of_recorded, of_sampled = self.logit(torch.cat([recorded, sampled])).chunk(2)
        loss = (functional.softplus(-of_recorded) + functional.softplus(of_sampled)).mean() / 2
        between = recorded.lerp(sampled, torch.rand_like(recorded[:, :1])).requires_grad_()
        [slope] = torch.autograd.grad(self.logit(between).sum(), between, create_graph=True)
        self.adam.minimise(loss + GRADIENT_PENALTY * slope.square().sum(1).mean())


def _inputs(rule: UpdateRule, columns: dict[str, Tensor]) -> Tensor:
    """Each row's observation, its action, and whether it ends its episode.

    Its next observation is left out. Exploration shortens a worker's rows, which would give them away.
    """
    seen = summarise(rule.policy.normaliser.sensors, columns["observation"], columns["frames"][:, 0])
    ends = (columns["discount"] == 0).flatten(1)
    return torch.cat([seen, summarise_actions(rule, columns["action"]), ends], 1)
