from dataclasses import replace

import pytest
import torch
from torch import nn

from learner.heads import CategoricalHead
from learner.update import Recipe, UpdateRule
from protos.transitions import TransitionLayout

CPU = torch.device("cpu")
PLAIN = Recipe((16,), (16,), batch_size=32, batches=4, target_noise=0.0, normalise_observations=False)


def filled(recipe, agents=1):
    rule = UpdateRule(recipe, TransitionLayout(agents, 3, 2), CPU, seed=0)
    rule.rows.uniform_(-1, 1)
    rule.rows[..., rule.layout.fields["discount"]] = 0.9 * torch.randint(2, (*rule.rows.shape[:2], agents))
    return rule


def module(mlp, index):
    layers = [nn.Linear(*weight.shape[1:]) for weight, _ in mlp.layers]
    for layer, (weight, bias) in zip(layers, mlp.layers, strict=True):
        layer.load_state_dict({"weight": weight[index].T, "bias": bias[index, 0]})
    return nn.Sequential(layers[0], nn.ReLU(), layers[1])


@pytest.mark.parametrize(("twins", "delay"), [(1, 1), (2, 2)])
def test_updates_match_the_papers_written_plainly(twins, delay):
    rule = filled(replace(PLAIN, twin_critics=twins == 2, policy_delay=delay, tau=0.3, reward_scale=2.0))
    actor, actor_target = module(rule.actor.online, 0), module(rule.actor.online, 0)
    critics, targets = (nn.ModuleList(module(rule.critic.online, i) for i in range(twins)) for _ in range(2))
    actor_adam, critic_adam = (torch.optim.Adam(part.parameters(), 1e-3) for part in (actor, critics))
    for index, rows in enumerate(rule.rows.clone()):
        s, a, s2, r, d = (rows[:, at] for at in rule.layout.fields.values())
        next_inputs = torch.cat([s2, actor_target(s2).tanh()], 1)
        y = (2 * r + d * torch.stack([q(next_inputs) for q in targets]).amin(0)).detach()
        critic_adam.zero_grad()
        (sum((q(torch.cat([s, a], 1)) - y).square().mean() for q in critics) / twins).backward()
        critic_adam.step()
        if (index + 1) % delay == 0:
            actor_adam.zero_grad()
            (-critics[0](torch.cat([s, actor(s).tanh()], 1)).mean()).backward()
            actor_adam.step()
            for target, online in ((actor_target, actor), (targets, critics)):
                for old, new in zip(target.parameters(), online.parameters(), strict=True):
                    old.data.lerp_(new.data, 0.3)

    rule.learn()
    pairs = [(rule.actor.online, 0, actor), (rule.actor.target, 0, actor_target)]
    pairs += [(rule.critic.online, twins - 1, critics[-1]), (rule.critic.target, 0, targets[0])]
    for mlp, index, expected in pairs:
        torch.testing.assert_close(module(mlp, index).state_dict(), expected.state_dict(), atol=2e-5, rtol=0)


def test_the_published_policy_averages_only_weights_that_have_been_trained():
    rule, seen, published = filled(replace(PLAIN, policy_average_updates=8)), [], []
    for _ in range(3):
        rule.learn()
        seen.append(rule.actor.online.flat.clone())
        published.append(rule.policy.clone())
    expected = [seen[0], (seen[0] + seen[1]) / 2, (seen[0] + seen[1]) / 4 + seen[2] / 2]
    torch.testing.assert_close(published, expected)


@pytest.mark.parametrize("mode", ["independent", "maddpg"])
@pytest.mark.parametrize("changed", range(3))
def test_only_maddpg_critics_depend_on_other_agents_actions(mode, changed):
    critics = []
    for nudge in (0.0, 0.5):
        rule = filled(replace(PLAIN, agents=mode, twin_critics=False), agents=3)
        start = rule.layout.fields["action"].start + 2 * changed
        rule.rows[..., start : start + 2] += nudge
        rule.learn()
        critics.append(rule.critic.online.layers[0][0])
    differs = [not torch.equal(before, after) for before, after in zip(*critics, strict=True)]
    assert differs == [mode == "maddpg" or agent == changed for agent in range(3)]


def test_a_maddpg_actor_network_follows_only_its_own_critic():
    rule = filled(replace(PLAIN, agents="maddpg", twin_critics=False, critic_lr=0.0), agents=2)
    rule.critic.online.layers[-1][0][1] = 0
    before = rule.actor.online.layers[0][0].clone()
    rule.learn()
    moved = [
        not torch.equal(old, new) for old, new in zip(before, rule.actor.online.layers[0][0], strict=True)
    ]
    assert moved == [True, False]


def test_rows_of_no_weight_teach_nothing_and_errors_are_td_errors():
    rule = filled(replace(PLAIN, prioritised=True, twin_critics=False))
    rule.weights.zero_()
    rule.rows[..., rule.layout.fields["discount"]] = 0
    before, rows = rule.critic.online.flat.clone(), rule.rows.clone()
    rule.learn(train_actor=False)
    assert torch.equal(rule.critic.online.flat, before)
    values = module(rule.critic.online, 0)(rows[..., :5])
    torch.testing.assert_close(rule.errors, (values - rows[..., rule.layout.fields["reward"]]).abs()[..., 0])


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e4])
def test_the_categorical_target_keeps_the_mean_at_any_size_of_reward(size):
    torch.manual_seed(0)
    head = CategoricalHead(51, CPU)
    rewards, discounts = size * torch.randn(1, 200, 1), 0.95 * torch.randint(2, (1, 200, 1))
    head.observe(rewards, discounts)
    logits = 3 * torch.randn(2, 1, 200, 51)
    target, support = head.target(logits, rewards, discounts), head.tensors()["head.support"]
    torch.testing.assert_close(target.sum(-1), torch.ones(1, 200))
    expected = rewards + discounts * head.value(logits).amin(0)
    torch.testing.assert_close((target * support).sum(-1, keepdim=True), expected, atol=1e-3 * size, rtol=0)
