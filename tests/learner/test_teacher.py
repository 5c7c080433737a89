"""A run learns to act as a model does whose weights it cannot copy, and then goes by its rewards."""

import numpy as np
import pytest
import torch

from learner.messages import LearnerTask
from learner.settings import LearnerSettings
from learner.starting import start
from learner.state import decode_state
from tests.in_process import LocalRun
from tests.learner.rules import CPU, random_rows
from tests.learner.test_encoders import MIXED
from tests.learner.test_learner import policy_of
from tests.learner.test_memory import TINY
from tests.live import ENVIRONMENTS
from tests.volley.convert.unity_models import unity_model
from volley_core.policy import policy_format
from volley_core.policy.mlp_network import Layer, MlpNetwork
from volley_core.policy.onnx_reading import read_model
from volley_core.policy.policy import Policy
from volley_core.spec import ActionSpec, EnvSpec, vector_sensors
from volley_core.transitions import TransitionLayout, as_bytes

ECHO = f"{ENVIRONMENTS}:PlainEcho"
SMALL = {"actor_hidden": (32,), "critic_hidden": (32,), "atoms": 16, "batch_size": 32, "warmup": 300}
SMALL |= {"batches_per_fetch": 16, "actor_lr": 5e-3, "critic_lr": 5e-3, "policy_average_updates": 0}
SMALL |= {"compile": "off", "gamma": 0.0, "n_step": 1}
CUES = np.linspace(-0.8, 0.8, 9, dtype=np.float32)[:, None]
OBSERVATIONS = CUES * np.float32([1, 0, 0])


def rule_with_teacher(sensors, agents=1, /, memory_of_model=0, **settings):
    """Its rows' actions are the model's, for two continuous actions and two branches."""
    spec = EnvSpec("test", "test", sensors, ActionSpec.unit(2, (3, 2)))
    inputs = {f"obs_{i}": s.planes if s.is_spatial else s.shape for i, s in enumerate(sensors)}
    model = unity_model(inputs, 2, (3, 2), memory=memory_of_model).SerializeToString()
    policy = read_model(model, "the model").policy.fitted_to(spec)
    settings = LearnerSettings(**{"batch_size": 16, "batches_per_fetch": 4, "augment": False} | settings)
    task = LearnerTask(
        settings, spec, TransitionLayout.of(spec, agents), teacher=policy_format.encode(policy)
    )
    rule = start(task, CPU).rule
    rows, random = random_rows(rule), np.random.default_rng(0)
    rows["episode"], rows["step"] = np.divmod(np.arange(len(rows)), 13)
    rows["mask"] = (random.random(rows["mask"].shape) < 0.7) | [True, False, False, False, True]
    frames = np.zeros((len(rows), agents, 0), np.uint8)
    if rule.layout.frame_size:
        rows["frames"] = random.integers(256, size=rows["frames"].shape)
        frames = rows["frames"][:, 0]
    for index, row in enumerate(rows):
        if not row["step"]:
            memory = None
        outputs = policy.unit_actions(row["observation"], frames[index], None, memory)
        scores, memory = np.where(row["mask"], outputs[:, 2:7], -np.inf), outputs[:, 7:]
        row["action"] = np.c_[outputs[:, :2], scores[:, :3].argmax(1), scores[:, 3:].argmax(1)]
    rule.rows.copy_(torch.from_numpy(as_bytes(rows)))
    return rule, rule.auxiliaries["teacher"]


@pytest.mark.parametrize(
    ("sensors", "agents", "settings"),
    [
        (vector_sensors([(5,)]), 2, {"agents": "independent", "algo": "td3"}),
        (vector_sensors([(5,)]), 1, TINY | {"memory_of_model": 6}),
        (MIXED, 1, {}),
    ],
    ids=["two agents", "memory", "encoders"],
)
def test_each_row_is_pulled_to_the_models_allowed_action(sensors, agents, settings, monkeypatch):
    rule, teacher = rule_with_teacher(sensors, agents, **settings)
    losses, loss_of = [], teacher._loss

    def checked(rule, outputs, batch, labels):
        wanted = torch.cat([batch.action, batch.choice - rule.policy.choice_head.starts], -1)
        torch.testing.assert_close(labels, wanted, atol=1e-4, rtol=0)
        losses.append((loss := loss_of(rule, outputs, batch, labels)).item())
        return loss

    monkeypatch.setattr(teacher, "_loss", checked)
    rule.set_rates(3, 0)
    encoder = [each.clone() for each in rule.critic.online.encoder.parameters()]
    teacher.prepare(rule)
    for _ in range(4):
        rule.learn()
    assert sum(losses[-4:]) < 0.8 * sum(losses[:4])
    assert not encoder or not all(map(torch.equal, encoder, rule.critic.online.encoder.parameters()))


def test_a_run_acts_as_a_poor_model_across_a_resume_and_then_passes_it(seed=0):
    layer = Layer(np.float32([[-1, 0, 0]]), np.zeros(1, np.float32), "tanh")
    network = MlpNetwork((layer,), np.zeros(3, np.float32), np.ones(3, np.float32))
    contrary = policy_format.encode(Policy((network,), ((3,),), ((-1.0,),), ((1.0,),)))
    run = LocalRun(ECHO, SMALL, seed, teacher=contrary, fine_tune=True).train(16)
    run = LocalRun(ECHO, SMALL, seed, state=run.learner.state(), fine_tune=True).train(64)
    assert np.abs(policy_of(run).act(OBSERVATIONS) + np.tanh(CUES)).mean() < 0.4

    hurried = SMALL | {"teacher_updates": 100}
    run = LocalRun(ECHO, hurried, seed, state=run.learner.state(), fine_tune=True).train(400)
    assert np.abs(policy_of(run).act(OBSERVATIONS) - CUES).mean() < 0.3
    assert not any("teacher" in name for name in decode_state(run.learner.state()).tensors)
