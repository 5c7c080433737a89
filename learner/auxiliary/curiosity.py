"""Curiosity: a bonus for getting far from where the episode has been, and from where replay mostly is.

Distances are between embeddings that learn to tell which observation follows which action. So they have no
units, and leave out noise, which cannot be foreseen and says nothing of what follows.
"""

import torch
from torch import Tensor

from learner.auxiliary.return_size import ReturnSize
from learner.auxiliary.small_networks import Optimiser, draws, network
from learner.auxiliary.summary import ClippingNormaliser, summarise, summarise_actions
from learner.auxiliary.trails import Trails
from learner.update import Auxiliary, Batch, UpdateRule, share_of_return

EMBEDDING_SIZE = 16
WEIGHT_DECAY = 1e-4
"""Clears the weights that noise was given at the start."""
TRAIL_STEPS = 32
"""How far back an episode is remembered."""
COMPARED_ROWS = 128
"""Random rows of a fetch, which stand for all of replay."""
MOST_DEVIATIONS = 4.0
WORTH = 3.0
"""The return, in the critic's units, of a life whose novelty is one deviation above the mean."""
HALVING_UPDATES = 2000
"""The bonus has fallen to half after so many updates with rewards to learn from, and goes on falling."""
ENOUGH_GAINS = 0.04
"""An update counts in full if this share of the rows have a gain."""


class Curiosity(Auxiliary):
    """The bonus is centred on replay's mean novelty, and an episode's end is worth that mean."""

    rewarded_updates: Tensor

    def __init__(self, rule: UpdateRule, strength: float, replay_rows: int) -> None:
        super().__init__()
        self._worth, self.return_size = WORTH * strength, ReturnSize()
        self.largest_bonus = self._worth * MOST_DEVIATIONS
        seen, actions = _summaries(rule)[0].shape[1], summarise_actions(rule, rule.columns["action"]).shape[1]
        self.normaliser = ClippingNormaliser(seen)
        self.embedding = network(seen, (128, 64), EMBEDDING_SIZE)
        self.movement = network(EMBEDDING_SIZE + actions, (64,), EMBEDDING_SIZE)
        self._places = Trails(replay_rows, EMBEDDING_SIZE, range(-TRAIL_STEPS, 1))
        self._novelties = Trails(replay_rows, 1, range(rule.hyper.workers_n_step))
        self.register_buffer("rewarded_updates", torch.zeros(()))
        self.adam = Optimiser(self.to(rule.device), WEIGHT_DECAY)

    def bonus(self, rule: UpdateRule, fetch: Batch) -> Tensor:
        starts, ends = _summaries(rule)
        self.normaliser.observe(starts)
        goes_on = (fetch.discount > 0).any(1)
        starts = self.normaliser(starts)
        ends = self.normaliser(ends).where(goes_on, starts)
        novelty = self._along_rows(rule, *self._novelty(rule, starts, ends))
        actions = summarise_actions(rule, rule.columns["action"])
        for drawn in draws(rule, len(starts)):
            self._learn_to_match(starts[drawn], actions[drawn], ends[drawn])
        self.rewarded_updates += rule.hyper.batches * _guidance(rule, fetch)
        fade = 1 / (1 + (self.rewarded_updates / HALVING_UPDATES).square())
        return (fade * self._worth * self.return_size(fetch) * _standardised(novelty, goes_on)).unsqueeze(1)

    @torch.no_grad()
    def _novelty(self, rule: UpdateRule, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """How unlike its episode's recent steps each start and end is, times its surprise in replay."""
        starts, ends = self.embedding(starts), self.embedding(ends)
        others = starts[torch.randint(len(starts), (COMPARED_ROWS,), device=starts.device)]

        def novelty(places: Tensor, to_trail: Tensor, known: Tensor) -> Tensor:
            nearest = torch.linalg.vector_norm(to_trail, dim=2).where(known, torch.inf).amin(1)
            surprise = -_likeness(_squared_distances(others, places)).mean(0).log()
            return (1 - _likeness(nearest.square())) * surprise

        trail, known = self._places(rule.columns["episode"], rule.columns["step"].long(), starts)
        # In place, since copies of so large a tensor would take a quarter of this module's time.
        at_start = novelty(starts, trail.sub_(starts.unsqueeze(1))[:, :-1], known[:, :-1])
        return at_start, novelty(ends, trail.sub_((ends - starts).unsqueeze(1)), known)

    def _along_rows(self, rule: UpdateRule, at_start: Tensor, at_end: Tensor) -> Tensor:
        """The mean novelty of the steps that each row reaches. Those before its end start other rows."""
        columns, hyper = rule.columns, rule.hyper
        ahead, known = self._novelties(columns["episode"], columns["step"].long(), at_start.unsqueeze(1))
        steps = torch.arange(hyper.workers_n_step, device=rule.device)
        passed = known & (steps > 0) & (hyper.workers_gamma ** (steps + 0.5) > columns["discount"][:, 0])
        return (((ahead.squeeze(2) * passed).sum(1) + at_end) / (passed.sum(1) + 1)).unsqueeze(1)

    def _learn_to_match(self, starts: Tensor, actions: Tensor, ends: Tensor) -> None:
        """InfoNCE: where a row's action is predicted to lead, its own end should be the nearest."""
        starts, ends = self.embedding(torch.cat([starts, ends])).chunk(2)
        logits = -_squared_distances(starts + self.movement(torch.cat([starts, actions], 1)), ends)
        self.adam.minimise(-logits.log_softmax(1).diagonal().mean())


def _summaries(rule: UpdateRule) -> tuple[Tensor, Tensor]:
    """Of each row's start and end. The fetch's cameras have been shifted, which would look like moving."""
    columns, sensors = rule.columns, rule.policy.normaliser.sensors
    frame, next_frame = columns["frames"].unbind(1)
    return (
        summarise(sensors, columns["observation"], frame),
        summarise(sensors, columns["next_observation"], next_frame),
    )


def _squared_distances(these: Tensor, those: Tensor) -> Tensor:
    """[these, those]"""
    return torch.addmm(those.square().sum(1), these, those.T, alpha=-2) + these.square().sum(1, keepdim=True)


def _likeness(squared_distances: Tensor) -> Tensor:
    """exp(-d²) is flat near 0, so what is left of noise hardly counts. It is kept from underflowing."""
    return squared_distances.clamp(max=80).neg_().exp_()


def _standardised(novelty: Tensor, goes_on: Tensor) -> Tensor:
    """Among the rows that do not end their episode. The others get 0."""
    rows = goes_on.sum().clamp(min=1)
    centred = (novelty - (novelty * goes_on).sum() / rows) * goes_on
    deviation = (centred.square().sum() / rows).sqrt()
    return (centred / (deviation + 1e-12)).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)


def _guidance(rule: UpdateRule, fetch: Batch) -> Tensor:
    """How much the task's rewards have to teach, from 0 to 1. No reward, or a constant cost, gives 0.

    A gain is a positive reward, or a cost below the usual one. A loss counts a hundredth as much, since it
    shows no way to a prize.
    """
    # With the workers' own discounts, a constant reward gives the same return in rows of any length.
    returns = fetch.reward / share_of_return(rule.columns["discount"])
    usual = returns.flatten().sort().values[returns.numel() // 2].clamp(max=0)
    gains, losses = (returns > 0.99 * usual).float().mean(), (returns < 1.01 * usual).float().mean()
    return ((gains + losses / 100) / ENOUGH_GAINS).clamp(max=1)
