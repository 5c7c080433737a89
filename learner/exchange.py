"""Moves networks between the update rule, policies and stored state."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learner.update import UpdateRule
from protos.arrays import Floats
from protos.critic import STATE_FORMAT, STATE_FORMAT_VERSION
from protos.policy import Layer, Network
from protos.tensors import pack


def actor_networks(rule: UpdateRule) -> tuple[Network, ...]:
    """A copy of the actor networks to publish."""
    mlp, agents = rule.actor.online, rule.layout.agents
    shape = mlp.shape
    layers = [(w.numpy(), b.numpy()) for w, b in mlp.views(rule.policy.to("cpu", copy=True))]
    mean, scale = (_by_network(rule, x).to("cpu", copy=True).numpy() for x in _normalisation(rule))
    networks = []
    for agent in range(agents):
        *hidden, last = (Layer(w[agent].T, b[agent, 0], "tanh") for w, b in layers)
        hidden = [
            replace(
                layer,
                activation="leaky-relu" if shape.negative_slope else "relu",
                negative_slope=shape.negative_slope,
                layer_norm=shape.layer_norm,
            )
            for layer in hidden
        ]
        drives = None if rule.recipe.agents == "shared" else agent
        observes = tuple(range(agents)) if rule.recipe.actor_sees_scene else None
        networks.append(Network((*hidden, last), mean[agent], scale[agent], drives, observes))
    return tuple(networks)


def adopt_networks(rule: UpdateRule, networks: tuple[Network, ...]) -> None:
    """Makes the actor networks compute the same function as `networks`, under the rule's own normalisation.

    A network narrower than the stack is padded with units that never fire.
    """
    mlp = rule.actor.online
    mlp.flat.zero_()
    for agent in range(rule.layout.agents):
        network = networks[agent % len(networks)].folded()
        for (weight, bias), layer in zip(mlp.layers, network.layers, strict=True):
            outputs, inputs = layer.weight.shape
            weight[agent, :inputs, :outputs] = torch.tensor(layer.weight.T)
            bias[agent, 0, :outputs] = torch.tensor(layer.bias)
    # W x + b = (W / scale) ((x - mean) scale) + (b + W mean)
    mean, scale = (_by_network(rule, x) for x in _normalisation(rule))
    weight, bias = mlp.layers[0]
    bias += (mean.unsqueeze(2) * weight).sum(1, keepdim=True)  # A GPU's matrix product would round to TF32.
    weight /= scale.unsqueeze(2)
    rule.actor.move_target(1.0)
    rule.policy.copy_(mlp.flat)


def actor_shape_of(networks: tuple[Network, ...]) -> dict[str, Any]:
    """The fields of a `Recipe` that these networks fix."""
    widths = [[len(layer.bias) for layer in network.layers[:-1]] for network in networks]
    first = networks[0].layers[0]
    return {
        "actor_hidden": tuple(int(width) for width in np.max(widths, axis=0)),
        "actor_layer_norm": first.layer_norm,
        "actor_negative_slope": first.negative_slope if first.activation == "leaky-relu" else 0.0,
        "actor_sees_scene": len(networks[0].observes or ()) > 1,
    }


def encode_state(rule: UpdateRule, updates: int, critic_only_updates: int) -> bytes:
    description = {
        "agents": rule.layout.agents,
        "mode": rule.recipe.agents,
        "actor": asdict(rule.actor.online.shape),
        "critic": asdict(rule.critic.online.shape),
        "actor_sees_scene": rule.recipe.actor_sees_scene,
        "updates": updates,
        "critic_only_updates": critic_only_updates,
    }
    tensors = {name: tensor.cpu().numpy() for name, tensor in rule.tensors().items()}
    return pack(STATE_FORMAT, STATE_FORMAT_VERSION, description, tensors)


def actor_shape_in(description: dict[str, Any]) -> dict[str, Any]:
    """As `actor_shape_of`, for a stored state."""
    actor = description["actor"]
    return {
        "actor_hidden": tuple(actor["hidden"]),
        "actor_layer_norm": actor["layer_norm"],
        "actor_negative_slope": actor["negative_slope"],
        "actor_sees_scene": description["actor_sees_scene"],
    }


def load_tensors(rule: UpdateRule, stored: dict[str, Floats], prefixes: tuple[str, ...] = ("",)) -> bool:
    """Loads the state whose names have these prefixes. Loads nothing and returns False if it does not fit."""
    wanted = {name: tensor for name, tensor in rule.tensors().items() if name.startswith(prefixes)}
    shapes = {name: array.shape for name, array in stored.items() if name.startswith(prefixes)}
    if shapes != {name: tuple(tensor.shape) for name, tensor in wanted.items()}:
        return False
    for name, tensor in wanted.items():
        tensor.copy_(torch.tensor(stored[name]))
    return True


def _normalisation(rule: UpdateRule) -> tuple[Tensor, Tensor]:
    return rule.normaliser.mean, rule.normaliser.scale


def _by_network(rule: UpdateRule, values: Tensor) -> Tensor:
    """[agents * obs] to [agents, inputs]"""
    agents = rule.layout.agents
    return values.expand(agents, -1) if rule.recipe.actor_sees_scene else values.view(agents, -1)
