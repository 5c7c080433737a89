"""The update rule: DDPG, which its networks and heads make into TD3, D4PG, SAC or MADDPG.

It keeps its state in tensors that it allocates once, and never looks at a value on the host, so a CUDA graph
can replay it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from learner.augmentation import shift_cameras
from learner.choice_head import ChoiceHead
from learner.hyperparameters import Hyperparameters
from learner.networks.actor_critic import ActorNetwork, CriticNetwork
from learner.networks.encoders import StackedEncoder
from learner.networks.normaliser import Normaliser
from learner.networks.policy import PolicyModule
from learner.policy_heads import PolicyHead
from learner.trainable import RunningAverage, Trainable, frozen_copy
from learner.value_heads import ValueHead
from volley_core.transitions import TransitionLayout

NORMALISER_ROWS = 1024
"""Rows of each fetch that go into the observations' statistics. More would cost time and change little."""
AVERAGED_SHARE = 0.05
"""Where the rates decay, the published policy averages at least this share of the updates, so it settles."""


class Batch(NamedTuple):
    """Transitions that are ready for the networks. Each field is [agents, rows, values]."""

    observation: Tensor
    frame: Tensor
    mask: Tensor
    action: Tensor
    """The continuous part."""
    choice: Tensor
    next_observation: Tensor
    next_frame: Tensor
    next_mask: Tensor
    reward: Tensor
    discount: Tensor
    weight: Tensor
    noise: Tensor
    follows: Tensor
    """1 where a row is the step after the one before it. Without memory, this and the rest are empty."""
    change: Tensor
    """How the vector sensors have moved since that step."""
    next_change: Tensor

    def split(self, rows: int) -> list["Batch"]:
        return list(map(Batch._make, zip(*(field.split(rows, 1) for field in self), strict=True)))


Round = Callable[[Batch], tuple[Tensor, Tensor]]


class Auxiliary(nn.Module):
    """Adds to the rewards, or learns beside the actor network. Its state is checkpointed with the rule's.

    A CUDA graph replays it, so it must keep to its own tensors and read no value on the host. To pull on the
    actor network, it steps that one's parameters itself.
    """

    largest_bonus = 0.0
    """The critic makes room for returns that are higher or lower by so much."""

    def is_done(self, updates: int) -> bool:
        """Whether the learner, which has made so many updates, should drop it."""
        return False

    def prepare(self, rule: "UpdateRule") -> None:
        """Precedes each fetch in which the actor network learns. No CUDA graph replays this or `is_done`."""

    def bonus(self, rule: "UpdateRule", fetch: Batch) -> Tensor | float:
        """What each row would add to a return if it repeated for ever, in the critic's units.

        The rule pays 1 - discount of it, so a constant favours neither long episodes nor short ones. It is
        called once for a whole fetch, and may learn from it. Fields are [rows, agents, values], as `columns`.
        """
        return 0.0

    def learn(self, rule: "UpdateRule", batch: Batch) -> None:
        """Follows each round in which the actor network learns. `batch` has that round's transitions."""


class UpdateRule(nn.Module):
    """Fill `rows` (and `weights`), call `learn`, then read `losses` (and `errors`).

    Its state dictionary is the learner's checkpoint. The given modules must be on their device.
    An actor network that has no encoder beside a critic that has one reads the critic's features.
    """

    def __init__(
        self,
        hyper: Hyperparameters,
        layout: TransitionLayout,
        normaliser: Normaliser,
        actor: ActorNetwork,
        policy_head: PolicyHead,
        choice_head: ChoiceHead | None,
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
        self.auxiliaries: Any = nn.ModuleDict()
        self._shares_encoder = hyper.memory or (bool(critic.encoder.agents) and not actor.encoder.agents)
        self.policy = PolicyModule(normaliser, frozen_copy(actor), policy_head, choice_head)
        self.policy.actor.encoder = frozen_copy(self.policy_encoders()[0])
        self._policy_average = RunningAverage(self.policy.actor, self.policy_encoders()[0], actor.trunk)

        shape = (hyper.batches, hyper.batch_size)
        self.rows = torch.zeros(shape[0] * shape[1], layout.row_bytes, dtype=torch.uint8, device=self.device)
        """The bytes of one fetch."""
        self.columns = column_views(self.rows, layout)
        self._observed = slice(NORMALISER_ROWS)
        self.weights = torch.ones(shape, device=self.device)
        self.errors = torch.zeros(shape, device=self.device)
        self.losses = torch.zeros(2, device=self.device)
        """The critic's and the actor network's, in the last update."""
        self._reward_unit, self._discount_power = torch.ones(2, device=self.device)

    def set_rates(self, actor_share: float, critic_share: float) -> None:
        self.actor.adam.lr.fill_(self.hyper.actor_lr * actor_share)
        self.critic.adam.lr.fill_(self.hyper.critic_lr * critic_share)

    def set_discount_power(self, power: float) -> None:
        """Raising each row's discount to this power turns the workers' γ into the learner's."""
        self._discount_power.fill_(power)

    def set_returns(self, unit: float, lowest: float, highest: float) -> None:
        """The critic counts returns in this unit, and has room for this range. All in the task's units."""
        self._reward_unit.fill_(unit)
        bonuses = sum(each.largest_bonus for each in self.auxiliaries.values())
        self.value_head.cover(lowest / unit - bonuses, highest / unit + bonuses)

    def learn(self, train_actor: bool = True, learn_round: Round | None = None) -> None:
        """One update on each batch in `rows`. A back end may bring its own version of `learn_round`."""
        hyper, learn_round = self.hyper, learn_round or partial(self.learn_round, train_actor=train_actor)
        errors = []
        # New statistics cannot be folded into a graph, so they would change a policy that is being held.
        for batch in self.prepare(observe=train_actor or not self.policy.needs_graph):
            error, losses = learn_round(batch)
            errors.append(error)
            if train_actor:
                for auxiliary in self.auxiliaries.values():
                    auxiliary.learn(self, batch)
        if hyper.prioritised:
            torch.cat(errors, out=self.errors.view(-1))
        self.losses[: len(losses)] = losses
        if train_actor:
            self._policy_average.update(hyper.batches / self._averaged_updates().clamp_(min=hyper.batches))

    def learn_round(self, joined: Batch, train_actor: bool = True) -> tuple[Tensor, Tensor]:
        """A policy delay's updates of the critic, and one of the actor network. Gives errors and losses."""
        hyper, errors = self.hyper, []
        # The target networks move once in a round, so one pass through them serves all its batches.
        following = self.critic.target.encoder(joined.next_observation, joined.next_frame)
        targets = self._target(joined, following).split(hyper.batch_size, 1)
        for batch, target in zip(joined.split(hyper.batch_size), targets, strict=True):
            features = self.critic.online.encoder(batch.observation, batch.frame)
            error, loss = self._update_critic(batch, features, target)
            errors.append(error)
        return torch.cat(errors), self._finish_round(batch, features.detach(), loss, train_actor)

    def prepare(self, observe: bool = True) -> list[Batch]:
        """Normalises the whole fetch and draws its noise. Gives each round's rows, in contiguous memory."""
        hyper, columns = self.hyper, self.columns
        normaliser, choices = self.policy.normaliser, self.policy.choice_head
        # What follows an episode's end is never used, and may be anything.
        following = torch.where(columns["discount"] > 0, columns["next_observation"], columns["observation"])
        if hyper.normalise_observations and observe:
            normaliser.observe(columns["observation"][self._observed])
            normaliser.make_room_for(columns["observation"])
            normaliser.make_room_for(following)
        action, choice = columns["action"].tensor_split([self.policy.head.actions], -1)
        frames = columns["frames"].unbind(1)
        if hyper.augment and any(sensor.kind == "image" for sensor in normaliser.sensors):
            frames = tuple(shift_cameras(each, normaliser.sensors) for each in frames)
        nothing = action[..., :0]
        by_row = Batch(
            observation=normaliser(columns["observation"]),
            frame=frames[0],
            mask=columns["mask"],
            action=action,
            choice=choice if choices is None else choice.long() + choices.starts,
            next_observation=normaliser(following),
            next_frame=frames[1],
            next_mask=columns["next_mask"],
            reward=columns["reward"] / self._reward_unit,
            discount=columns["discount"] ** self._discount_power,
            weight=self.weights.view(-1, 1, 1),
            noise=torch.randn_like(action),
            follows=nothing,
            change=nothing,
            next_change=nothing,
        )
        return self._rounds(self._with_bonuses(by_row), observe)

    def draw_recorded(self, rows: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """A batch of these rows' bytes: its columns, and the features that the actor network takes."""
        drawn = torch.randint(len(rows), (self.hyper.batch_size,), device=self.device)
        columns = column_views(rows[drawn], self.layout)
        with torch.set_grad_enabled(not self._shares_encoder):
            return columns, self.policy_encoders()[0](*self._sensors_in(columns))

    def tensors(self) -> list[Tensor]:
        """All that a round reads or changes, apart from its batch."""
        named = (*self.named_parameters(), *self.named_buffers())
        return [tensor for name, tensor in named if not name.startswith("auxiliaries.")]

    def policy_encoders(self) -> tuple[StackedEncoder, StackedEncoder]:
        """The one whose features the actor network reads, and its target."""
        owner = self.critic if self._shares_encoder else self.actor
        return owner.online.encoder, owner.target.encoder

    def restart_actor_from_policy(self) -> None:
        """Gives the actor network and its target the published policy's weights."""
        for network in (self.actor.online, self.actor.target):
            network.trunk.load_state_dict(self.policy.actor.trunk.state_dict())
        for encoder in self.policy_encoders():
            encoder.load_state_dict(self.policy.actor.encoder.state_dict())

    def _with_bonuses(self, fetch: Batch) -> Batch:
        if not self.auxiliaries:
            return fetch
        bonus = sum(auxiliary.bonus(self, fetch) for auxiliary in self.auxiliaries.values())
        return fetch._replace(reward=(fetch.reward + share_of_return(fetch.discount) * bonus).detach())

    def _rounds(self, by_row: Batch, observe: bool) -> list[Batch]:
        rounds = self.hyper.batches // self.hyper.policy_delay
        fields = (field.unflatten(0, (rounds, -1)).transpose(1, 2).contiguous() for field in by_row)
        return list(map(Batch._make, zip(*(field.unbind() for field in fields), strict=True)))

    def _sensors_in(self, columns: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        observation = self.policy.normaliser(columns["observation"])
        return observation.transpose(0, 1), columns["frames"][:, 0].transpose(0, 1)

    def _finish_round(self, batch: Batch, features: Tensor, loss: Tensor, train_actor: bool) -> Tensor:
        """Takes the critic's last batch, features and loss. Updates the actor network and the targets."""
        self.critic.target_average.update(self.hyper.tau)
        losses = [loss]
        if train_actor:
            losses.append(self._update_actor(batch, features))
            self.actor.target_average.update(self.hyper.tau)
        return torch.stack(losses)

    def _averaged_updates(self) -> Tensor:
        """Until there have been enough updates, the average is over those, and not over the random start."""
        hyper = self.hyper
        updates = self.actor.adam.steps * hyper.policy_delay
        share = AVERAGED_SHARE if hyper.lr_decay and hyper.policy_average_updates else 0.0
        return updates.minimum((share * updates).clamp_(min=hyper.policy_average_updates))

    @torch.no_grad()
    def _target(self, batch: Batch, features: Tensor) -> Tensor:
        """`features` are the critic's, of the next step."""
        following = batch.next_observation, batch.next_frame
        critic, choices = self.critic.target, self.policy.choice_head
        outputs, logits = self._act(self.actor.target, following, features)
        action = self.policy.head.target_action(outputs, batch.noise)
        choice = batch.choice if choices is None else choices.best(logits, batch.next_mask)
        return self.value_head.target(
            self._criticise(critic, features, action, choice), batch.reward, batch.discount
        )

    def _update_critic(self, batch: Batch, features: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._criticise(self.critic.online, features, batch.action, batch.choice)
        losses, errors = self.value_head.loss(outputs, target), target.new_zeros(1)
        if self.hyper.prioritised:
            losses = losses * batch.weight
            errors = self.value_head.error(outputs.detach(), target).abs_().mean((0, 1, 3))
        loss = losses.mean()
        self.critic.minimise(loss)
        return errors, loss.detach()

    def _update_actor(self, batch: Batch, features: Tensor) -> Tensor:
        """`features` are the critic's."""
        critic, choices = self.critic.online, self.policy.choice_head
        outputs, logits = self._act(self.actor.online, (batch.observation, batch.frame), features)
        action, penalty = self.policy.head.learning_action(outputs, batch.noise)
        # SAC follows the lower of its critics, and TD3 the first.
        twins = critic.twins if self.hyper.stochastic else 1
        with torch.set_grad_enabled(bool(self.policy.head.actions)):
            outputs = critic.judge(features, action, batch.action, self._chosen(batch.choice), twins)
            if choices is not None:
                outputs = choices.alternatives(outputs, choices.best(logits, batch.mask))
            values = self.value_head.objective(outputs).amin(0).squeeze(-1)
        if choices is None:
            loss = total = -values.mean()
        else:
            value, choice_loss = choices.learn(logits, values, batch.mask)
            loss, total = -value, choice_loss - value
        self.actor.minimise(total if penalty is None else total + penalty)
        return loss.detach()

    def _act(
        self, actor: ActorNetwork, sensors: tuple[Tensor, Tensor], critic_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The policy head's inputs, and the choices' logits."""
        outputs = actor(critic_features if self._shares_encoder else actor.encoder(*sensors))
        if self.policy.choice_head is None:
            return outputs, outputs
        return outputs[..., : self.policy.head.inputs], outputs[..., self.policy.head.inputs :]

    def _criticise(self, critic: CriticNetwork, features: Tensor, action: Tensor, choice: Tensor) -> Tensor:
        """The value head's inputs, for every twin."""
        outputs, choices = critic(features, action, self._chosen(choice)), self.policy.choice_head
        return outputs if choices is None else choices.joint(outputs, choice)

    def _chosen(self, choice: Tensor) -> Tensor | None:
        """Only a critic that sees the whole scene reads choices."""
        choices = self.policy.choice_head
        return choices.one_hot(choice) if choices is not None and self.hyper.agents == "maddpg" else None


def share_of_return(discount: Tensor) -> Tensor:
    """1 - d, kept above 0: a row's share of what it would earn if it repeated for ever."""
    return (1 - discount).clamp(min=1e-3)


def column_views(rows: Tensor, layout: TransitionLayout) -> dict[str, Tensor]:
    """Each column as [rows, ...] in its own dtype. Those that a layout lacks are empty."""
    nothing = torch.empty(len(rows), layout.agents, 0, device=rows.device)
    views = dict.fromkeys(("observation", "next_observation", "mask", "next_mask"), nothing)
    views["frames"] = torch.stack([nothing] * 2, 1)
    for name, (kind, start, *_) in (layout.dtype.fields or {}).items():
        values = rows[:, start : start + kind.itemsize].view(getattr(torch, kind.base.name))
        views[name] = values.view(len(rows), *kind.shape)
    return views
