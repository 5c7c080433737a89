"""The update rule: DDPG, with switches that make it TD3, D4PG or MADDPG.

It reads and writes only tensors that it allocates once, and never looks at a value on the host, so a CUDA
graph can replay it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from learner.heads import CategoricalHead, ScalarHead
from learner.mlp import MlpShape
from learner.normaliser import Normaliser
from learner.trainable import Trainable
from protos.transitions import TransitionLayout

NORMALISER_ROWS = 1024
"""Rows of each fetch that go into the observations' statistics. More would cost time and change little."""


@dataclass(frozen=True)
class Recipe:
    """Everything that fixes the rule. `LearnerSettings` explains the fields; this class needs no pydantic."""

    actor_hidden: tuple[int, ...] = (256, 256)
    critic_hidden: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    batches: int = 32
    """In one call of `learn`: a multiple of the policy delay."""
    agents: str = "shared"
    twin_critics: bool = True
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    policy_delay: int = 2
    categorical: bool = False
    atoms: int = 64
    tau: float = 0.005
    reward_scale: float = 1.0
    saturation_penalty: float = 0.0
    policy_average_updates: int = 0
    actor_lr: float = 1e-3
    critic_lr: float = 1e-3
    actor_weight_decay: float = 0.0
    critic_weight_decay: float = 0.0
    actor_max_grad_norm: float | None = None
    critic_max_grad_norm: float | None = None
    normalise_observations: bool = True
    critic_layer_norm: bool = False
    actor_layer_norm: bool = False
    actor_negative_slope: float = 0.0
    actor_sees_scene: bool = False
    prioritised: bool = False


@dataclass(frozen=True)
class Batch:
    """Views of one batch, each [agents, batch, values]."""

    observation: Tensor
    action: Tensor
    next_observation: Tensor
    reward: Tensor
    discount: Tensor


class UpdateRule:
    """Fill `rows` (and `weights`), call `learn`, then read `losses` (and `errors`)."""

    def __init__(self, recipe: Recipe, layout: TransitionLayout, device: torch.device, seed: int) -> None:
        self.recipe, self.layout, self.device = recipe, layout, device
        agents, observations, actions = layout.agents, layout.observation_size, layout.action_size
        self._twins = 2 if recipe.twin_critics else 1
        torch.manual_seed(seed)
        generator = torch.Generator().manual_seed(seed)
        self.actor = Trainable(
            MlpShape(
                count=agents,
                inputs=observations * (agents if recipe.actor_sees_scene else 1),
                hidden=recipe.actor_hidden,
                outputs=actions,
                layer_norm=recipe.actor_layer_norm,
                negative_slope=recipe.actor_negative_slope,
            ),
            device,
            generator,
            lr=recipe.actor_lr,
            weight_decay=recipe.actor_weight_decay,
            max_grad_norm=recipe.actor_max_grad_norm,
        )
        self.critic = Trainable(
            MlpShape(
                count=self._twins * agents,
                inputs=(observations + actions) * (agents if recipe.agents == "maddpg" else 1),
                hidden=recipe.critic_hidden,
                outputs=recipe.atoms if recipe.categorical else 1,
                layer_norm=recipe.critic_layer_norm,
            ),
            device,
            generator,
            lr=recipe.critic_lr,
            weight_decay=recipe.critic_weight_decay,
            max_grad_norm=recipe.critic_max_grad_norm,
        )
        self.policy = self.actor.online.flat.clone()
        """The actor networks' parameters as they are published."""
        self._first_critics = self.critic.online.first(agents)
        self.head = CategoricalHead(recipe.atoms, device) if recipe.categorical else ScalarHead()
        self.normaliser = Normaliser(agents * observations, device)
        self._own_action = torch.eye(agents, device=device).repeat_interleave(actions, 1).bool().unsqueeze(1)

        shape = (recipe.batches, recipe.batch_size)
        self.rows = torch.zeros(*shape, layout.width, device=device)
        self.weights = torch.ones(shape, device=device)
        self.errors = torch.zeros(shape, device=device)
        self.losses = torch.zeros(2, device=device)
        """The critic's and the actor network's, in the last update."""
        self._offsets = torch.zeros(layout.width, device=device)
        self._factors = torch.ones(layout.width, device=device)
        self._factors[layout.fields["reward"]] = recipe.reward_scale
        self._columns = {name: self.rows.flatten(0, 1)[:, at] for name, at in layout.fields.items()}
        self._batches = [_view(rows, layout) for rows in self.rows]
        self._rounds = [_view(rows.flatten(0, 1), layout) for rows in self.rows.split(recipe.policy_delay)]
        """The batches between two moves of the target networks, joined, so that one pass serves them all."""

    def learn(self, train_actor: bool = True) -> None:
        """One update on each batch in `rows`, which it overwrites."""
        recipe = self.recipe
        self._prepare_rows()
        for number, joined in enumerate(self._rounds):
            targets = self._target(joined).split(recipe.batch_size, 1)
            for index, target in enumerate(targets, number * recipe.policy_delay):
                critic_loss = self._update_critic(index, target)
            self.critic.move_target(recipe.tau)
            if train_actor:
                actor_loss = self._update_actor(self._batches[index])
                self.actor.move_target(recipe.tau)
        self.losses[0] = critic_loss
        if train_actor:
            self.losses[1] = actor_loss
            # Until there have been enough updates, the average is over those, and not over the random start.
            span = (self.actor.steps * recipe.policy_delay).clamp_(max=recipe.policy_average_updates)
            self.policy.lerp_(self.actor.online.flat, recipe.batches / span.clamp_(min=recipe.batches))

    def tensors(self) -> dict[str, Tensor]:
        """Views of the whole state, by the names that checkpoints use."""
        networks = self.actor.tensors("actor") | self.critic.tensors("critic")
        networks |= self.actor.online.named("policy", self.policy)
        return networks | self.normaliser.tensors() | self.head.tensors()

    def _prepare_rows(self) -> None:
        """Normalises observations and scales rewards, in one pass over whole rows."""
        columns, fields = self._columns, self.layout.fields
        if self.recipe.normalise_observations:
            self.normaliser.observe(columns["observation"][:NORMALISER_ROWS])
            for name in ("observation", "next_observation"):
                self._offsets[fields[name]] = self.normaliser.mean
                self._factors[fields[name]] = self.normaliser.scale
        self.rows.sub_(self._offsets).mul_(self._factors)
        self.head.observe(columns["reward"], columns["discount"])

    def _target(self, batch: Batch) -> Tensor:
        recipe = self.recipe
        with torch.inference_mode():
            next_action = self.actor.target(self._actor_inputs(batch.next_observation)).tanh_()
            if recipe.target_noise:
                noise = torch.empty_like(next_action).normal_(0, recipe.target_noise)
                next_action += noise.clamp_(-recipe.target_noise_clip, recipe.target_noise_clip)
                next_action.clamp_(-1, 1)
            next_outputs = self.critic.target(self._critic_inputs(batch.next_observation, next_action))
        return self.head.target(self._by_twin(next_outputs), batch.reward, batch.discount)

    def _update_critic(self, index: int, target: Tensor) -> Tensor:
        batch = self._batches[index]
        inputs = self._critic_inputs(batch.observation, batch.action)
        outputs = self._by_twin(self.critic.online.learning(inputs))
        losses = self.head.loss(outputs, target)
        if self.recipe.prioritised:
            losses = losses * self.weights[index, :, None]
            self.errors[index] = self.head.error(outputs.detach(), target).abs_().mean((0, 1, 3))
        loss = losses.mean()
        self.critic.minimise(loss)
        return loss.detach()

    def _update_actor(self, batch: Batch) -> Tensor:
        observation = batch.observation
        unsquashed = self.actor.online.learning(self._actor_inputs(observation))
        action = unsquashed.tanh()
        if self.recipe.agents == "maddpg":
            # Each critic judges its own agent's new action, beside what the others really did.
            action = torch.where(self._own_action, _whole_scene(action), _whole_scene(batch.action))
            observation = _whole_scene(observation)
        value = self.head.value(self._first_critics.through(torch.cat([observation, action], 2)))
        loss = -value.mean()
        # Far into tanh's tails no gradient is left to bring an action back.
        penalty = self.recipe.saturation_penalty
        self.actor.minimise(loss + penalty * unsquashed.square().mean() if penalty else loss)
        return loss.detach()

    def _actor_inputs(self, observation: Tensor) -> Tensor:
        return _whole_scene(observation) if self.recipe.actor_sees_scene else observation

    def _critic_inputs(self, observation: Tensor, action: Tensor) -> Tensor:
        """[twins * agents, batch, inputs]"""
        if self.recipe.agents == "maddpg":
            observation, action = _whole_scene(observation), _whole_scene(action)
        inputs = torch.cat([observation, action], 2)
        return inputs.expand(self._twins, -1, -1, -1).flatten(0, 1)

    def _by_twin(self, outputs: Tensor) -> Tensor:
        """[twins, agents, batch, atoms]"""
        return outputs.view(self._twins, -1, *outputs.shape[1:])


def _view(rows: Tensor, layout: TransitionLayout) -> Batch:
    fields = layout.fields.items()
    return Batch(**{k: rows[:, at].unflatten(1, (layout.agents, -1)).transpose(0, 1) for k, at in fields})


def _whole_scene(values: Tensor) -> Tensor:
    """Gives every agent everyone's values: [agents, batch, n] to [agents, batch, agents * n]."""
    return values.transpose(0, 1).flatten(1).expand(len(values), -1, -1)
