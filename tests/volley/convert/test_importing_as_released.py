"""Files that Volley 0.1 imported rightly. What lies beside the actor must not stop that."""

import numpy as np
import pytest
import torch
from torch import nn

from volley.convert.importing import import_policy

X = torch.randn(16, 6, generator=torch.Generator().manual_seed(1))


def mlp(inputs=6, outputs=2):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


def late_critic(observations, actions):
    layers = {"fcs1": (observations, 16), "fc2": (16 + actions, 8), "fc3": (8, 1)}
    return nn.ModuleDict({name: nn.Linear(*sizes) for name, sizes in layers.items()}).state_dict()


def trained_optimiser():
    optimiser = torch.optim.Adam((network := mlp()).parameters())
    network(X).sum().backward()
    optimiser.step()
    return optimiser


def schedule():
    return torch.optim.lr_scheduler.ReduceLROnPlateau(trained_optimiser(), min_lr=1e-6).state_dict()


def beside(**others):
    return lambda a: {
        "actor": a,
        **{name: make() if callable(make) else make for name, make in others.items()},
    }


def imported(tmp_path, content, **options):
    torch.save(content, tmp_path / "checkpoint.pth")
    return import_policy([tmp_path / "checkpoint.pth"], **options)[0]


ONE_ACTOR = {
    "the docs' checkpoint": lambda a: {"actor_state_dict": a, "critic_state_dict": late_critic(6, 2)},
    "an optimiser": beside(actor_optimizer=lambda: trained_optimiser().state_dict()),
    "a schedule": beside(scheduler_state=schedule),
    "the state of training": beside(train_state={"mean_lengths": [9.0, 12.0], "max_q": [0.1, 0.3]}),
    "scores": beside(scores=[1.0] * 6, mean_scores=np.ones(6)),
    "settings in lists": beside(weight_decay=[0.0, 1e-4], gamma=[0.95, 0.99], gain=np.ones(2)),
    "a noise process": beside(mu=np.zeros(2), sigma=np.full(2, 0.2), theta=0.15),
    "a schedule of noise": beside(config={"sigma": [0.3, 0.05]}),
    "its activations": beside(config={"activation": "relu", "action_activation": "tanh"}),
    "the activation of its head": beside(head_activation="tanh"),
    "a body named as ML-Agents' is": lambda a: {f"network_body.{name}": value for name, value in a.items()},
}


@pytest.mark.parametrize("around", ONE_ACTOR.values(), ids=ONE_ACTOR)
def test_one_actor(tmp_path, around):
    actor = mlp()
    policy = imported(tmp_path, around(actor.state_dict()))
    np.testing.assert_allclose(policy.act(X.numpy()), actor(X).tanh().detach(), atol=1e-5)


TWO_ACTORS = {
    "an adversary": lambda a, b: {"adv_actor": a, "good_actor": b},
    "critics that join actions later": lambda a, b: [
        {"actor": n, "critic": late_critic(12, 4)} for n in (a, b)
    ],
    "critics as wide as a hidden layer": lambda a, b: {
        "agents": [{"actor": each, "critic": mlp(16, 1).state_dict()} for each in (a, b)]
    },
}


@pytest.mark.parametrize("around", TWO_ACTORS.values(), ids=TWO_ACTORS)
def test_two_actors(tmp_path, around):
    actors = mlp(), mlp()
    policy = imported(tmp_path, around(*(actor.state_dict() for actor in actors)))
    for network, actor in zip(policy.networks, actors, strict=True):
        np.testing.assert_allclose(network(X.numpy()), actor(X).tanh().detach(), atol=1e-5)


def test_a_key_takes_an_actor_whose_outputs_are_as_many_as_anothers_inputs(tmp_path):
    actor = mlp()
    policy = imported(
        tmp_path, {"speaker": mlp(2, 3).state_dict(), "listener": actor.state_dict()}, keys=["listener"]
    )
    np.testing.assert_allclose(policy.act(X.numpy()), actor(X).tanh().detach(), atol=1e-5)
