"""Which back end a learner uses. Those for a GPU run here with the CPU as the device too."""

import os
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from learner.backends import precision, trials
from learner.backends.loading import compiled_round
from learner.backends.round_kind import RoundKind
from learner.backends.updater import Updater
from learner.hyperparameters import ActorShape
from learner.settings import LearnerSettings
from learner.update import UpdateRule
from tests.learner.rules import RULES, flat, learn_directly, make, needs_cuda, random_rows, samples
from tests.support import wait_for
from volley_core.transitions import as_bytes


def updater_for(rule, compile="off", cache_folder=None):
    settings = LearnerSettings(compile=compile)
    return Updater(rule, SimpleNamespace(settings=settings, has_encoders=False, cache_folder=cache_folder))


def learn_through(updater, rule):
    for sample in samples(rule):
        assert updater.ready()
        rule.rows.copy_(torch.tensor(as_bytes(sample.rows)))
        rule.weights.copy_(torch.tensor(sample.weights).view_as(rule.weights))
        updater.learn()


def with_rows(name, device="cpu", **changes):
    rule = make(name, device, **changes)
    rule.rows.copy_(torch.tensor(as_bytes(random_rows(rule))))
    rule.set_returns(1.0, -10.0, 10.0)
    return rule


def right_round(rule):
    return rule.learn_round


def bfloat16_round(rule):
    def learn_round(batch):
        precision.use_bfloat16(rule)
        try:
            return rule.learn_round(batch)
        finally:
            for module in rule.modules():
                vars(module).pop("forward", None)

    return learn_round


def round_with(change):
    return lambda rule: lambda batch: rule.learn_round(change(batch))


def round_that_spoils(choose, share):
    """The chosen tensor makes only that share of its change."""

    def learn_round(rule, batch):
        before = (tensor := choose(rule).detach()).clone()
        results = rule.learn_round(batch)
        tensor.copy_(before.lerp(tensor, share))
        return results

    return lambda rule: partial(learn_round, rule)


WRONG_ROUNDS = {
    "other noise": round_with(lambda batch: batch._replace(noise=torch.randn_like(batch.noise))),
    "lower discount": round_with(lambda batch: batch._replace(discount=0.9 * batch.discount)),
    "not a number": round_with(lambda batch: batch._replace(reward=batch.reward * torch.nan)),
    "still bias": round_that_spoils(lambda rule: rule.critic.online.trunk.layers[0].bias, 0.0),
    "slow target": round_that_spoils(lambda rule: rule.critic.target.trunk.layers[1].weight, 0.8),
    "slow temperature": round_that_spoils(lambda rule: rule.policy.head.log_temperature, 0.8),
}


@pytest.mark.parametrize("name", RULES)
def test_the_check_passes_rounding_and_leaves_no_trace(name):
    rule, untouched = (with_rows(name, target_noise=0.2) for _ in range(2))
    random_state = torch.get_rng_state()
    rounded = round_with(lambda batch: batch._replace(observation=batch.observation * (1 + 1e-6)))
    trials.check(rule, partial(rule.learn, learn_round=rounded(rule)))
    trials.check(rule, partial(rule.learn, learn_round=bfloat16_round(rule)), trials.BFLOAT16_TOLERANCE)
    assert trials.seconds_per_fetch(rule, rule.learn) > 0
    torch.testing.assert_close(rule.state_dict(), untouched.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(rule.tensors(), untouched.tensors(), atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not (rule.errors.any() or rule.losses.any())


@pytest.mark.parametrize("fault", WRONG_ROUNDS)
def test_the_check_refuses_a_subtly_wrong_update(fault):
    rule = with_rows("sac", tau=0.05)
    for _ in range(10):
        rule.learn()
    with pytest.raises(trials.DisagreementError, match="differs from the plain update"):
        trials.check(rule, partial(rule.learn, learn_round=WRONG_ROUNDS[fault](rule)))


def test_bfloat16_is_for_the_inner_layers_only():
    rule = with_rows("residual")
    x, layers = torch.randn(4, 8, 5), rule.critic.online.trunk.layers
    precision.use_bfloat16(rule)
    outputs = [x := layer(x) for layer in layers]
    assert {output.dtype for output in outputs} == {torch.float32}
    assert [torch.equal(output, output.bfloat16().float()) for output in outputs] == [False, True, False]


@pytest.fixture
def gpu(monkeypatch):
    """The CPU as a GPU. A test says what the compiler gives for float32 and bfloat16, and what is faster."""
    gpu = SimpleNamespace(rounds=[right_round, bfloat16_round], seconds=[3, 2, 1], captures=0, made=[None])

    def capture(work):
        work()
        gpu.captures += 1
        return work

    def load(rule, _):
        gpu.made.append(gpu.rounds[len(gpu.made) - 1](rule))
        return gpu.made[-1]

    monkeypatch.setattr("learner.backends.updater.GPUS", {"cpu"})
    monkeypatch.setattr("learner.backends.updater.capture", capture)
    monkeypatch.setattr("learner.backends.compilation.CompileCache.find", lambda _: "a file")
    monkeypatch.setattr("learner.backends.compilation.compiled_round", load)
    monkeypatch.setattr(
        trials,
        "seconds_per_fetch",
        lambda _, learn: gpu.seconds[gpu.made.index(learn.keywords["learn_round"])],
    )
    return gpu


@pytest.mark.parametrize(
    ("rounds", "seconds", "used", "refused"),
    [
        ([right_round, bfloat16_round], [3, 2, 1], "a compiled update in bfloat16", None),
        ([right_round, bfloat16_round], [3, 2, 1.9], "a compiled update", None),
        ([right_round, bfloat16_round], [3, 4, 4], None, None),
        ([WRONG_ROUNDS["not a number"], bfloat16_round], [3, 2, 1], None, "a compiled update"),
        ([right_round, WRONG_ROUNDS["not a number"]], [3, 2, 1], "a compiled update", "in bfloat16"),
    ],
)
def test_a_gpu_takes_the_fastest_back_end_that_is_right(gpu, caplog, rounds, seconds, used, refused):
    gpu.rounds, gpu.seconds = rounds, seconds
    updater = updater_for(rule := make("cloning"), "auto")
    learn_through(updater, rule)
    del rule.auxiliaries["cloning"]
    updater.rebuild()
    captures = gpu.captures
    learn_through(updater, rule)
    assert updater.graphed and gpu.captures > captures
    assert updater.notes == ((f"The learner is using {used}.",) if used else ())
    assert [f"{refused}, so it runs" in message for message in caplog.messages] == ([True] if refused else [])
    assert rule.critic.adam.steps == 40 and flat(rule).isfinite().all()


def test_trying_back_ends_does_not_change_what_is_learnt(gpu):
    gpu.seconds = [3, 2, 2]
    expected, _ = learn_directly(make("cloning"))
    updater = updater_for(rule := make("cloning"), "auto")
    learn_through(updater, rule)
    assert (updater.compiled, gpu.captures) == (True, 3)
    torch.testing.assert_close(rule.state_dict(), expected.state_dict(), atol=0, rtol=0)


def refusing_capture(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [refusing_capture, lambda work: lambda: None], ids=["fails", "is empty"])
def test_without_a_right_graph_it_warns_once_and_leaves_no_trace(gpu, monkeypatch, caplog, capture):
    monkeypatch.setattr("learner.backends.updater.capture", capture)
    expected, _ = learn_directly(make("encoders"))
    updater = updater_for(rule := make("encoders"))
    learn_through(updater, rule)
    torch.testing.assert_close(rule.state_dict(), expected.state_dict(), atol=0, rtol=0)
    updater.rebuild()
    updater.learn()
    assert not updater.graphed
    assert ["cannot use a CUDA graph" in message for message in caplog.messages] == [True]


@pytest.mark.long
def test_a_gpus_kernels_are_saved_and_loaded_and_compute_the_plain_update(compiler, tmp_path, monkeypatch):
    from learner.backends.tracing import compile_round

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    rule = with_rows("td3", policy_delay=1, actor=ActorShape((8,)), critic_hidden=(8,))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (os.environ["CXX"],))
    # Each kernel takes seconds to compile with vector instructions.
    monkeypatch.setattr("torch._inductor.config.cpp.simdlen", 1)
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", True)
    file = compile_round(RoundKind.of(rule, kernels=True), tmp_path)
    trials.check(rule, partial(rule.learn, learn_round=compiled_round(rule, file)), tolerance=1e-3)


def inside_a_kernel(event):
    """The CPU's kernels read scalars that a GPU's kernels leave on the device."""
    return (
        event.cpu_parent is not None
        and event.cpu_parent.name.startswith("aten::")
        and event.cpu_parent.name != "aten::is_nonzero"
    )


@pytest.mark.parametrize("name", RULES)
def test_the_update_never_reads_a_value_on_the_host(name):
    """A graph would replay whatever was read at capture, and write to the addresses of that time."""
    rule = make(name, target_noise=0.2)
    addresses = {key: tensor.data_ptr() for key, tensor in rule.state_dict().items()}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        rule.learn()
    reads = [event for event in profile.events() if event.name in ("aten::item", "aten::nonzero")]
    assert [event.name for event in reads if not inside_a_kernel(event)] == []
    assert {key: tensor.data_ptr() for key, tensor in rule.state_dict().items()} == addresses


@needs_cuda
def test_each_replay_of_the_graph_draws_new_target_noise():
    still = {"actor_lr": 0.0, "critic_lr": 0.0, "normalise_observations": False}
    updater = updater_for(rule := with_rows("td3", "cuda", target_noise=0.2, **still))
    updater.learn()
    first = rule.errors.clone()
    updater.learn()
    assert updater.graphed
    assert 0 < (first - rule.errors).abs().max() < 0.1


@needs_cuda
def test_learning_goes_on_after_cuda_itself_refuses_the_capture(monkeypatch, caplog):
    # The noise is too small to matter, but it needs the random generator, which a capture takes over.
    expected, _ = learn_directly(make("td3", target_noise=1e-9))
    rule = make("td3", "cuda", target_noise=1e-9)
    monkeypatch.setattr(rule, "learn", lambda **_: (UpdateRule.learn(rule), torch.cuda.synchronize()))
    learn_through(updater := updater_for(rule), rule)
    assert not updater.graphed
    assert "cannot use a CUDA graph" in caplog.text
    assert (flat(rule.policy) - flat(expected.policy)).abs().mean() <= 1e-4


@needs_cuda
@pytest.mark.long
def test_a_real_gpu_passes_the_checks_of_all_its_back_ends(compiler, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("learner.backends.updater.LEAST_GAIN", 0)
    rule = with_rows("cloning", "cuda", critic_blocks=1, categorical=True)
    best = "a compiled update in bfloat16" if torch.cuda.is_bf16_supported(False) else "a compiled update"

    def has_settled():
        if updater.ready():
            updater.learn()
        return caplog.messages or updater.notes == (f"The learner is using {best}.",)

    with closing(updater_for(rule, "on", tmp_path)) as updater:
        wait_for(has_settled, 480)
    assert (updater.graphed, caplog.messages) == (True, [])
