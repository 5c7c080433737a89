"""These need only torch, NumPy and pytest, so they run on a bare GPU machine."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from learner import pipeline
from learner.pipeline import Pipeline
from learner.update import Recipe, UpdateRule
from protos.roles import Sample
from protos.transitions import TransitionLayout

CPU = torch.device("cpu")
BASE = Recipe((32, 32), (32, 32), batch_size=64, batches=4, target_noise=0.0, prioritised=True)
RECIPES = {
    "td3": (BASE, 1),
    "d4pg": (
        replace(BASE, twin_critics=False, categorical=True, saturation_penalty=0.1, policy_average_updates=8),
        1,
    ),
    "switches": (
        replace(BASE, categorical=True, atoms=5, critic_layer_norm=True, critic_max_grad_norm=1.0),
        1,
    ),
    "maddpg": (replace(BASE, agents="maddpg"), 3),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def samples(layout):
    random = np.random.default_rng(0)
    rows = random.uniform(0, 0.9, (5, 256, layout.width)).astype(np.float32)
    return [Sample(part, random.uniform(0.5, 1.5, 256).astype(np.float32), i) for i, part in enumerate(rows)]


def learn_directly(recipe, layout):
    rule, errors = UpdateRule(recipe, layout, CPU, seed=0), []
    for sample in samples(layout):
        rule.rows.copy_(torch.tensor(sample.rows).view_as(rule.rows))
        rule.weights.copy_(torch.tensor(sample.weights).view_as(rule.weights))
        rule.learn()
        errors.append(rule.errors.flatten().clone())
    return rule, torch.stack(errors)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    ("device", "graph"),
    [
        ("cpu", False),
        pytest.param("cuda", False, marks=needs_cuda),
        pytest.param("cuda", True, marks=needs_cuda),
    ],
)
def test_the_buffered_path_learns_what_the_cpu_rule_does(name, device, graph):
    recipe, agents = RECIPES[name]
    layout = TransitionLayout(agents, 5, 2)
    expected, errors = learn_directly(recipe, layout)
    rule = UpdateRule(recipe, layout, torch.device(device), seed=0)
    feed = Pipeline(rule, graph=graph)
    first, *outcomes = [*map(feed.submit, samples(layout)), feed.drain()]
    assert (first, feed.drain(), feed.graphed) == (None, None, graph)
    assert [outcome.ticket for outcome in outcomes] == list(range(5))
    rounding = 0 if device == "cpu" else 1e-4
    seen = torch.tensor(np.stack([outcome.errors for outcome in outcomes]))
    torch.testing.assert_close(seen, errors, atol=20 * rounding, rtol=0)
    # Adam can turn rounding in a gradient near zero into a whole step, so single weights may differ.
    assert (rule.policy.cpu() - expected.policy).abs().mean() <= rounding


@needs_cuda
def test_each_replay_of_the_graph_draws_new_target_noise():
    layout = TransitionLayout(1, 5, 2)
    frozen = replace(BASE, target_noise=0.2, actor_lr=0.0, critic_lr=0.0, normalise_observations=False)
    feed, sample = (
        Pipeline(UpdateRule(frozen, layout, torch.device("cuda"), 0), graph=True),
        samples(layout)[0],
    )
    feed.submit(sample)
    first, second = feed.submit(sample), feed.drain()
    assert feed.graphed
    assert 0 < np.abs(first.errors - second.errors).max() < 0.1


@pytest.mark.parametrize("name", RECIPES)
def test_the_update_never_reads_a_value_on_the_host(name):
    """A graph would replay whatever was read at capture, and write to the addresses of that time."""
    recipe, agents = RECIPES[name]
    rule = UpdateRule(replace(recipe, target_noise=0.2), TransitionLayout(agents, 5, 2), CPU, seed=0)
    addresses = {key: tensor.data_ptr() for key, tensor in rule.tensors().items()}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        rule.learn()
    reads = [event for event in profile.events() if event.name in ("aten::item", "aten::nonzero")]
    assert [event.name for event in reads if not event.cpu_parent or "Fused" in event.cpu_parent.name] == []
    assert {key: tensor.data_ptr() for key, tensor in rule.tensors().items()} == addresses


def test_a_failed_capture_warns_and_leaves_no_trace(monkeypatch, caplog):
    def capture(work):
        work()
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(pipeline, "_capture", capture)
    layout = TransitionLayout(1, 5, 2)
    expected, _ = learn_directly(BASE, layout)
    rule = UpdateRule(BASE, layout, CPU, seed=0)
    feed = Pipeline(rule, graph=True)
    for sample in samples(layout):
        feed.submit(sample)
    assert not feed.graphed
    assert "could not be captured" in caplog.text
    torch.testing.assert_close(rule.tensors(), expected.tensors(), atol=0, rtol=0)


@needs_cuda
def test_learning_goes_on_after_cuda_itself_refuses_the_capture(caplog):
    class WaitsOnTheHost(UpdateRule):
        def learn(self, train_actor=True):
            super().learn(train_actor)
            torch.cuda.synchronize()

    layout = TransitionLayout(1, 5, 2)
    # The noise is too small to matter, but it needs the random generator, which a capture takes over.
    recipe = replace(BASE, target_noise=1e-9)
    expected, _ = learn_directly(recipe, layout)
    rule = WaitsOnTheHost(recipe, layout, torch.device("cuda"), seed=0)
    feed = Pipeline(rule, graph=True)
    for sample in samples(layout):
        feed.submit(sample)
    feed.drain()
    assert not feed.graphed
    assert "could not be captured" in caplog.text
    assert (rule.policy.cpu() - expected.policy).abs().mean() <= 1e-4
