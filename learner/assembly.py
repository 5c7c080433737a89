"""Chooses the networks and heads that the hyperparameters ask for, and makes an update rule of them."""

from collections.abc import Sequence

import torch

from learner.hyperparameters import Hyperparameters
from learner.networks.actor_critic import ActorNetwork, CriticNetwork
from learner.networks.encoders import EncoderFactory, StackedEncoder
from learner.networks.mlp import MlpShape
from learner.networks.normaliser import Normaliser
from learner.policy_heads import DeterministicHead, GaussianHead, PolicyHead
from learner.update import UpdateRule
from learner.value_heads import GrowingHead, ScalarHead, SymlogHead, ValueHead
from protos.spec import Sensor
from protos.transitions import TransitionLayout

TEMPERATURE_RATE = 5
"""In actor learning rates, so that the temperature never runs ahead of an actor network that learns
slowly."""


def build_rule(
    hyper: Hyperparameters,
    sensors: Sequence[Sensor],
    layout: TransitionLayout,
    device: torch.device,
    seed: int,
    encoder: EncoderFactory | None = None,
) -> UpdateRule:
    """The weights are drawn on the CPU, so a seed gives the same ones on any device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    agents = layout.agents
    policy_head, value_head = _policy_head(hyper, layout), _value_head(hyper)
    actor = ActorNetwork(
        agents,
        StackedEncoder(sensors, agents, encoder),
        MlpShape(hyper.actor.hidden, hyper.actor.layer_norm, hyper.actor.negative_slope),
        policy_head.inputs,
        sees_scene=hyper.actor.sees_scene,
    )
    critic = CriticNetwork(
        agents,
        StackedEncoder(sensors, agents, encoder),
        MlpShape(hyper.critic_hidden, hyper.critic_layer_norm),
        value_head.inputs,
        action_size=layout.action_size,
        twins=2 if hyper.twin_critics else 1,
        sees_scene=hyper.agents == "maddpg",
    )
    normaliser = Normaliser(
        sensors, agents, for_encoder=bool(actor.encoder.agents), floor=hyper.observation_floor
    )
    for module in (normaliser, actor, policy_head, critic, value_head):
        module.to(device)
    return UpdateRule(hyper, layout, normaliser, actor, policy_head, critic, value_head)


def _policy_head(hyper: Hyperparameters, layout: TransitionLayout) -> PolicyHead:
    actions = layout.action_size
    if hyper.stochastic:
        return GaussianHead(layout.agents, actions, hyper.target_deviation, TEMPERATURE_RATE * hyper.actor_lr)
    return DeterministicHead(actions, hyper.target_noise, hyper.target_noise_clip, hyper.saturation_penalty)


def _value_head(hyper: Hyperparameters) -> ValueHead:
    if not hyper.categorical:
        return ScalarHead()
    return SymlogHead(hyper.atoms) if hyper.normalise_rewards else GrowingHead(hyper.atoms)
