"""Small update rules, and rows for them."""

import numpy as np
import pytest
import torch
from torch import nn

from learner.assembly import build_rule
from learner.auxiliary.cloning import Cloning
from learner.hyperparameters import ActorShape, Hyperparameters
from volley_core.roles import Sample
from volley_core.spec import vector_sensors
from volley_core.transitions import TransitionLayout, as_bytes, float_columns

CPU = torch.device("cpu")
# As in a learner. Threads that wait for a busy core make these tests many times slower.
torch.set_num_threads(1)

TD3 = {"algo": "td3", "twin_critics": True, "target_noise": 0.2, "policy_delay": 2, "categorical": False}
TD3 |= {"tau": 0.005, "normalise_rewards": False, "saturation_penalty": 0.0, "policy_average_updates": 0}
TD3 |= {"lr_decay": False, "critic_layer_norm": False}


def td3(actor, critic_hidden, **fields):
    """The hyperparameters of textbook TD3, but for `fields`."""
    return Hyperparameters(actor=actor, critic_hidden=critic_hidden, **TD3 | fields)


def replace(hyper, **changes):
    """It takes values that users may not give, such as a rate of 0."""
    assert changes.keys() <= Hyperparameters.model_fields.keys()
    return hyper.model_copy(update=changes)


def rule_for(hyper, agents=1, device=CPU, encoder=None, sizes=(3, 2)):
    """`sizes` count the observations, and the action's values, of which the branches take theirs."""
    layout = TransitionLayout(agents, *sizes, mask_size=sum(hyper.branches))
    return build_rule(hyper, vector_sensors([sizes[:1]]), layout, device, 0, encoder)


def random_rows(rule, seed=0):
    rows, random = rule.layout.zeros(len(rule.rows)), np.random.default_rng(seed)
    float_columns(rows)[:] = random.uniform(-1, 1, float_columns(rows).shape)
    rows["discount"] = 0.9 * random.integers(2, size=rows["discount"].shape)
    rows["step"] = np.arange(len(rows)) % 37
    if branches := rule.hyper.branches:
        rows["action"][..., -len(branches) :] = random.integers(
            branches, size=(*rows["action"].shape[:2], len(branches))
        )
        for name in ("mask", "next_mask"):
            rows[name] = random.random(rows[name].shape) < 0.7
    return rows


def filled(hyper, agents=1, encoder=None, sizes=(3, 2)):
    rule = rule_for(hyper, agents, encoder=encoder, sizes=sizes)
    rule.rows.copy_(torch.tensor(as_bytes(random_rows(rule))))
    return rule


def flat(module):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in module.parameters()])


BASE = td3(ActorShape((32, 32)), (32, 32), batch_size=64, batches=4, target_noise=0.0, prioritised=True)
RULES = {
    "td3": (BASE, 1),
    "d4pg": (
        replace(BASE, twin_critics=False, categorical=True, saturation_penalty=0.1, policy_average_updates=8),
        1,
    ),
    "sac": (
        replace(BASE, algo="sac", categorical=True, normalise_rewards=True, critic_layer_norm=True),
        1,
    ),
    "switches": (
        replace(BASE, categorical=True, atoms=5, critic_layer_norm=True, critic_max_grad_norm=1.0),
        1,
    ),
    "residual": (replace(BASE, critic_blocks=2, agents="independent", critic_max_grad_norm=1.0), 2),
    "maddpg": (replace(BASE, agents="maddpg"), 3),
    "branches": (replace(BASE, branches=(3, 2), categorical=True, normalise_rewards=True), 1),
    "hybrid-maddpg": (replace(BASE, branches=(3,), algo="sac", agents="maddpg"), 2),
    "cloning": (replace(BASE, branches=(3,), algo="sac"), 1),
    "memory": (
        replace(
            BASE,
            memory=True,
            shares_encoder=True,
            sequence_length=16,
            branches=(3,),
            algo="sac",
            agents="maddpg",
            prioritised=False,
        ),
        2,
    ),
    "encoders": (replace(BASE, agents="independent", actor_max_grad_norm=1.0), 2),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def batch_norm_encoder(sensors):
    return nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh())


def make(name, device="cpu", **changes):
    hyper, agents = RULES[name]
    encoder = batch_norm_encoder if name == "encoders" else None
    rule = rule_for(replace(hyper, **changes), agents, torch.device(device), encoder)
    if name == "cloning":
        rule.auxiliaries[name] = Cloning(rule, random_rows(rule)[:1], updates=0)
    return rule


def samples(rule):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, (5, 256)).astype(np.float32)
    return [Sample(random_rows(rule, ticket), weights[ticket], ticket) for ticket in range(5)]


def learn_directly(rule):
    errors = []
    for sample in samples(rule):
        rule.rows.copy_(torch.tensor(as_bytes(sample.rows)))
        rule.weights.copy_(torch.tensor(sample.weights).view_as(rule.weights))
        rule.learn()
        errors.append(rule.errors.flatten().clone())
    return rule, torch.stack(errors)
