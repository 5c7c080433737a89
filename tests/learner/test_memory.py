"""A policy with memory is trained on the memory that it acts with, and on no other episode's."""

import numpy as np
import onnx
import pytest
import torch

import volley
from learner.graph_policies import GraphExporter
from learner.messages import LearnerTask
from learner.networks.memory import Recurrence
from learner.replay_copy import allocation
from learner.settings import LearnerSettings
from learner.starting import start
from learner.state import decode_state
from tests.in_process import LocalRun
from tests.learner.rules import CPU, random_rows
from tests.learner.test_encoders import ENCODERS, MIXED, VECTOR
from tests.learner.test_learner import policy_of
from tests.live import ENVIRONMENTS
from volley.convert.unity_runtimes import RUNTIMES
from volley_core.spec import ActionSpec, EnvSpec
from volley_core.transitions import TransitionLayout, as_bytes

RECALL = f"{ENVIRONMENTS.with_name('games.py')}:Recall"
TINY = {
    "memory": True,
    "memory_size": 16,
    "sequence_length": 8,
    "actor_hidden": (32,),
    "critic_hidden": (32,),
}
SMALL = TINY | {"batch_size": 256, "batches_per_fetch": 16, "warmup": 1000, "capacity": 20_000, "atoms": 16}
SMALL |= {"min_samples_per_insert": 32, "compile": "off", "actor_lr": 3e-3, "critic_lr": 3e-3}


def rule_with_rows(sensors=VECTOR, agents=1, /, **settings):
    """Two windows of 32 rows, which give 8 to each of four batches. Episodes have 13 steps."""
    spec = EnvSpec("test", "test", sensors, ActionSpec.unit(2, (3,)))
    settings = LearnerSettings(**TINY | {"batch_size": 16, "batches_per_fetch": 4} | settings)
    rule = start(LearnerTask(settings, spec, TransitionLayout.of(spec, agents)), CPU).rule
    rows = random_rows(rule)
    rows["episode"], rows["step"] = np.divmod(np.arange(len(rows)), 13)
    rows["discount"], rows["observation"] = 0.5, 5 + 3 * rows["observation"]
    if rule.layout.frame_size:
        rows["frames"] = np.random.default_rng(0).integers(256, size=rows["frames"].shape)
        rows["frames"][:-1, 1] = rows["frames"][1:, 0]
    rows["next_observation"][:-1] = rows["observation"][1:]
    rule.set_rates(0, 0)
    return rule, rows


def learnt_from(rule, rows, monkeypatch):
    """Each row's features, n-step reward and discount, and the features that it bootstraps from."""
    seen, over_n_steps = [], rule._over_n_steps

    def noting(batch, features):
        summed, following = over_n_steps(batch, features)
        seen.append((features, summed.reward, summed.discount, following))
        return summed, following

    with monkeypatch.context() as patch:
        patch.setattr(rule, "_over_n_steps", noting)
        rule.rows.copy_(torch.tensor(as_bytes(rows)))
        rule.learn()
    by_batch = (torch.stack(each, 1).unflatten(2, (2, 8)) for each in zip(*seen, strict=True))
    return [each.transpose(1, 2).flatten(1, 3) for each in by_batch]


@pytest.mark.parametrize("steps", [1, 5, 16])
def test_the_parallel_scan_and_its_gradient_are_those_of_a_loop(steps):
    keep, added = torch.rand(2, 3, steps, 4, dtype=torch.float64, requires_grad=True)
    state = first = torch.rand(3, 1, 4, dtype=torch.float64)
    looped = torch.cat([state := keep[:, [t]] * state + added[:, [t]] for t in range(steps)], 1)
    scanned, weights = Recurrence.apply(keep, added, first), torch.rand_like(keep)
    torch.testing.assert_close(scanned, looped)
    torch.testing.assert_close(*(torch.autograd.grad(x, (keep, added), weights) for x in (scanned, looped)))


@pytest.mark.parametrize(
    ("sensors", "agents", "settings"),
    [
        (MIXED, 1, {"augment": False}),
        (VECTOR, 2, {"agents": "maddpg", "algo": "td3"}),
        (VECTOR, 1, {"encoder": f"{ENCODERS}:Convolution"}),
    ],
    ids=["every sensor", "maddpg", "own encoder"],
)
def test_the_graph_acts_step_by_step_as_the_learner_unrolls(sensors, agents, settings, monkeypatch):
    """The graph starts each episode from zeros, so nothing else can have reached the learner's memory."""
    rule, rows = rule_with_rows(sensors, agents, policy_average_updates=0, **settings)
    rule.actor.online.trunk.layers[-1].weight.detach().normal_()
    learnt_from(rule, rows, monkeypatch)
    features = learnt_from(rule, rows, monkeypatch)[0]
    wanted = rule.actor.online(features)[..., -3:].detach().numpy()
    for agent, network in enumerate(GraphExporter(rule.policy, shared=False).networks()):
        for index, row in enumerate(rows):
            if row["step"] == 0 or index == 32:
                memory = None
            frame = row["frames"][0, [agent]] if rule.layout.frame_size else None
            outputs = network(row["observation"][[agent]], frame, memory=memory)
            logits, memory = outputs[0, 2:5], outputs[:, 5:]
            np.testing.assert_allclose(logits, wanted[agent, index], atol=1e-3)


def test_all_of_unitys_runtimes_take_the_graph():
    [network] = GraphExporter(rule_with_rows()[0].policy, shared=True).networks()
    model = network.model()
    onnx.checker.check_model(model)
    assert model.opset_import[0].version == RUNTIMES[0].opset
    assert {node.op_type for node in model.graph.node} <= RUNTIMES[0].operators
    assert network.memory_size == 16 + 3 + 1


def test_a_target_ends_with_its_episode_or_sequence_or_before_an_unlikely_choice(monkeypatch):
    rule, rows = rule_with_rows(n_step=3, tau=1e-9)
    rule.actor.target.trunk.layers[-1].bias[..., -1] = -10
    rows["mask"], rows["reward"], rows["action"][..., -1] = True, 1, 0
    rows["action"][4, :, -1], rows["discount"][12] = 2, 0
    features, reward, discount, following = (each[0] for each in learnt_from(rule, rows, monkeypatch))
    steps = torch.tensor([3, 3, 2, 1, 3, 3, 2, 1, 3, 3, 3, 2, 1, 3, 2, 1])
    goes_on = ~torch.isin(torch.arange(16), torch.tensor([10, 11, 12]))
    torch.testing.assert_close(reward[:16, 0], 2 - 2 * 0.5**steps)
    torch.testing.assert_close(discount[:16, 0], goes_on * 0.5**steps)
    torch.testing.assert_close(following[:16][goes_on], features[torch.arange(16) + steps][goes_on])


def score(run):
    return volley.evaluate(policy_of(run), RECALL, episodes=100, seed=0).mean_score


def test_it_learns_to_recall_a_cue():
    """Without memory, no policy scores above 0.5 on average."""
    assert score(LocalRun(RECALL, SMALL).train(640)) > 0.9


def test_a_checkpoint_restores_it_and_a_given_policy_is_held_while_new_critics_learn():
    run = LocalRun(RECALL, SMALL).train(32)
    state, resumed = run.learner.state(), LocalRun(RECALL, SMALL, seed=1, state=run.learner.state())
    np.testing.assert_equal(decode_state(resumed.learner.state()).tensors, decode_state(state).tensors)
    tuned = LocalRun(RECALL, SMALL, seed=1, policy=run.hub.policy, fine_tune=True).train(32)
    for other in (resumed, tuned):
        np.testing.assert_equal(policy_of(other).networks[0].weights, policy_of(run).networks[0].weights)
    late = LocalRun(RECALL, SMALL | {"init_critic_updates": 16}, policy=run.hub.policy, fine_tune=True)
    rates = [float(late.train(16).learner._rule.critic.adam.lr) for _ in range(2)]
    assert rates == pytest.approx([3e-3, 0.03 * 3e-3], rel=0.01)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_fetch_is_whole_windows_of_episodes_from_each_shard_or_the_recordings(on_device):
    recorded = LocalRun(RECALL, SMALL).train(1).replay.shards[0].slice(0, 600).rows
    recorded["policy_version"] = 1 << 30
    run = LocalRun(RECALL, SMALL | {"on_device": on_device, "shards": 2}, demonstrations=recorded).train(16)
    assert (run.learner.replay_copy is not None) == on_device
    rule = run.learner._rule
    windows = rule.rows.numpy().view(recorded.dtype).reshape(32, -1)
    steps, episodes = windows["step"].astype(int), windows["episode"]
    assert (np.diff(episodes) == 0)[steps[:, 1:] > 0].all()
    # Each shard's newest episode may not be over yet.
    assert (np.diff(steps) == 1)[steps[:, 1:] > 0].all() and (np.diff(steps) % 6 == 1).mean() > 0.99
    sources = np.where(windows["policy_version"] == 1 << 30, 2, episodes % 2)
    assert (sources == sources[:, :1]).all() and set(sources[:, 0]) == {0, 1, 2}
    assert rule.auxiliaries["cloning"].adam.steps == 8


def test_the_shards_sample_where_the_device_has_room_for_only_a_cache(monkeypatch, caplog):
    monkeypatch.setattr(allocation, "budget_bytes", lambda device: 10**6)
    assert LocalRun(RECALL, SMALL | {"on_device": True}).learner.replay_copy is None
    assert "there is room for only" in caplog.text
