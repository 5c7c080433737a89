"""The update rule: DDPG, which its networks and heads make into TD3, D4PG or MADDPG.

It keeps its state in tensors that it allocates once, and never looks at a value on the host, so a CUDA graph
can replay it.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from learner.hyperparameters import Hyperparameters
from learner.networks.actor_critic import ActorNetwork, CriticNetwork
from learner.networks.normaliser import Normaliser
from learner.networks.policy import PolicyModule
from learner.policy_heads import PolicyHead
from learner.trainable import RunningAverage, Trainable, frozen_copy
from learner.value_heads import ValueHead
from protos.transitions import TransitionLayout

NORMALISER_ROWS = 1024
"""Rows of each fetch that go into the observations' statistics. More would cost time and change little."""


class Batch(NamedTuple):
    """Transitions that are ready for the networks. Each field is [agents, rows, values]."""

    observation: Tensor
    frame: Tensor
    action: Tensor
    next_observation: Tensor
    next_frame: Tensor
    reward: Tensor
    discount: Tensor

    def split(self, rows: int) -> list["Batch"]:
        return list(map(Batch._make, zip(*(field.split(rows, 1) for field in self), strict=True)))


class UpdateRule(nn.Module):
    """Fill `rows` (and `weights`), call `learn`, then read `losses` (and `errors`).

    Its state dictionary is the learner's checkpoint. The given modules must be on their device.
    """

    def __init__(
        self,
        hyper: Hyperparameters,
        layout: TransitionLayout,
        normaliser: Normaliser,
        actor: ActorNetwork,
        policy_head: PolicyHead,
        critic: CriticNetwork,
        value_head: ValueHead,
    ) -> None:
        super().__init__()
        self.hyper, self.layout, self.device = hyper, layout, normaliser.mean.device
        self.actor = Trainable(
            actor,
            lr=hyper.actor_lr,
            weight_decay=hyper.actor_weight_decay,
            max_grad_norm=hyper.actor_max_grad_norm,
        )
        self.critic = Trainable(
            critic,
            lr=hyper.critic_lr,
            weight_decay=hyper.critic_weight_decay,
            max_grad_norm=hyper.critic_max_grad_norm,
        )
        self.value_head = value_head
        self.policy = PolicyModule(normaliser, frozen_copy(actor), policy_head)
        self._policy_average = RunningAverage(self.policy.actor, actor)

        shape = (hyper.batches, hyper.batch_size)
        self.rows = torch.zeros(shape[0] * shape[1], layout.row_bytes, dtype=torch.uint8, device=self.device)
        """The bytes of one fetch."""
        self.columns = _column_views(self.rows, layout)
        self.weights = torch.ones(shape, device=self.device)
        self.errors = torch.zeros(shape, device=self.device)
        self.losses = torch.zeros(2, device=self.device)
        """The critic's and the actor network's, in the last update."""

    def learn(self, train_actor: bool = True) -> None:
        """One update on each batch in `rows`."""
        hyper, fetch = self.hyper, self._prepare()
        batches = fetch.split(hyper.batch_size)
        # The target networks move once in each policy delay, so one pass through them serves all its batches.
        for number, joined in enumerate(fetch.split(hyper.policy_delay * hyper.batch_size)):
            targets = self._target(joined).split(hyper.batch_size, 1)
            for index, target in enumerate(targets, number * hyper.policy_delay):
                critic_loss = self._update_critic(index, batches[index], target)
            self.critic.target_average.update(hyper.tau)
            if train_actor:
                actor_loss = self._update_actor(batches[index])
                self.actor.target_average.update(hyper.tau)
        self.losses[0] = critic_loss
        if train_actor:
            self.losses[1] = actor_loss
            # Until there have been enough updates, the average is over those, and not over the random start.
            span = (self.actor.adam.steps * hyper.policy_delay).clamp_(max=hyper.policy_average_updates)
            self._policy_average.update(hyper.batches / span.clamp_(min=hyper.batches))

    def restart_actor_from_policy(self) -> None:
        """Gives the actor network and its target the published policy's weights."""
        for network in (self.actor.online, self.actor.target):
            network.load_state_dict(self.policy.actor.state_dict())

    def _prepare(self) -> Batch:
        """Normalises the observations and scales the rewards of the whole fetch."""
        columns, normaliser = self.columns, self.policy.normaliser
        if self.hyper.normalise_observations:
            normaliser.observe(columns["observation"][:NORMALISER_ROWS])
        by_row = Batch(
            observation=normaliser(columns["observation"]),
            frame=columns["frames"][:, 0],
            action=columns["action"],
            next_observation=normaliser(columns["next_observation"]),
            next_frame=columns["frames"][:, 1],
            reward=columns["reward"] * self.hyper.reward_scale,
            discount=columns["discount"].contiguous(),
        )
        self.value_head.observe(by_row.reward, by_row.discount)
        return Batch._make(field.transpose(0, 1) for field in by_row)

    @torch.no_grad()
    def _target(self, batch: Batch) -> Tensor:
        following = batch.next_observation, batch.next_frame
        next_action = self.policy.head.target_action(self.actor.target(*following))
        return self.value_head.target(
            self.critic.target(*following, next_action), batch.reward, batch.discount
        )

    def _update_critic(self, index: int, batch: Batch, target: Tensor) -> Tensor:
        outputs = self.critic.online(batch.observation, batch.frame, batch.action)
        losses = self.value_head.loss(outputs, target)
        if self.hyper.prioritised:
            losses = losses * self.weights[index, :, None]
            self.errors[index] = self.value_head.error(outputs.detach(), target).abs_().mean((0, 1, 3))
        loss = losses.mean()
        self.critic.minimise(loss)
        return loss.detach()

    def _update_actor(self, batch: Batch) -> Tensor:
        action, penalty = self.policy.head.learning_action(self.actor.online(batch.observation, batch.frame))
        outputs = self.critic.online.judge(batch.observation, batch.frame, action, batch.action)
        loss = -self.value_head.value(outputs).mean()
        self.actor.minimise(loss if penalty is None else loss + penalty)
        return loss.detach()


def _column_views(rows: Tensor, layout: TransitionLayout) -> dict[str, Tensor]:
    """Each column as [rows, ...] in its own dtype. Observations and frames that a layout lacks are empty."""
    nothing = torch.empty(len(rows), layout.agents, 0, device=rows.device)
    views = {"observation": nothing, "next_observation": nothing, "frames": torch.stack([nothing] * 2, 1)}
    for name, (kind, start, *_) in (layout.dtype.fields or {}).items():
        values = rows[:, start : start + kind.itemsize].view(getattr(torch, kind.base.name))
        views[name] = values.view(len(rows), *kind.shape)
    return views
