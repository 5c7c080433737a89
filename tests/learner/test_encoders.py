import copy
import pickle
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import volley
from learner.learner import Learner
from learner.messages import LearnerTask
from learner.networks.user_encoder import UserEncoder
from learner.preflight import check_networks
from learner.settings import LearnerSettings
from learner.starting import start
from tests.in_process import LocalHub, LocalRun
from tests.learner.test_learner import OBSERVATIONS, SMALL, policy_of
from tests.live import ENVIRONMENTS
from volley.convert.exporting import export_policy
from volley_core.errors import InputError
from volley_core.policy import policy_format
from volley_core.policy.policy import Policy
from volley_core.spec import ActionSpec, EnvSpec, Sensor, vector_sensors
from volley_core.tensors import unpack
from volley_core.transitions import TransitionLayout

ENCODERS = ENVIRONMENTS.with_name("encoders.py")
ECHO = f"{ENVIRONMENTS}:PlainEcho"
VECTOR = vector_sensors([(3,)])
MIXED = (
    Sensor("speed", (2,)),
    Sensor("eye", (6, 7, 3), "uint8", "image", channels_last=True),
    Sensor("things", (2, 2), kind="entities"),
)


def task_for(encoder, sensors=VECTOR, **settings):
    spec = EnvSpec("test", "test", sensors, ActionSpec(((0.0, -3.0),), ((4.0, 3.0),)))
    settings = LearnerSettings(encoder=encoder and f"{ENCODERS}:{encoder}", **settings)
    return LearnerTask(settings, spec, TransitionLayout.of(spec, 1))


def published(task):
    hub = LocalHub()
    Learner(task, None, hub)
    return Policy.decode(hub.policy)


def with_encoder(name, **settings):
    return SMALL | {"encoder": f"{ENCODERS}:{name}"} | settings


@pytest.mark.parametrize("encoder", ["Convolution", "stateful"])
def test_a_users_encoder_learns(encoder):
    run = LocalRun(ECHO, with_encoder(encoder)).train(1000)
    assert unpack(run.hub.policy, "volley-policy", 2)[0] == 2
    assert volley.evaluate(policy_of(run), ECHO, episodes=20).mean_score > -1


def test_pixels_are_learnt_from_with_the_default_encoder():
    run = LocalRun(f"{ENVIRONMENTS}:Dot", SMALL).train(1100)
    assert run.replay.shards[0].slice(0, 1).rows["frames"].dtype == np.uint8
    assert volley.evaluate(policy_of(run), f"{ENVIRONMENTS}:Dot", episodes=20).mean_score > -0.3


@pytest.mark.parametrize("agents", ["independent", "maddpg"])
def test_each_agent_has_an_encoder_of_its_own_on_one_graph(agents):
    run = LocalRun(f"{ENVIRONMENTS}:spread", with_encoder("stateful", agents=agents, warmup=100))
    before, after = policy_of(run), policy_of(run.train(32))
    assert [network.drives for network in after.networks] == [0, 1, 2]
    assert len({network.graph for network in (*before.networks, *after.networks)}) == 1
    weights = [
        network.weights["encoder.0.weight"].tobytes() for network in (*before.networks, *after.networks)
    ]
    assert len(set(weights)) == 6
    actions = after.act(np.ones((4, 3, after.observation_size)))
    assert actions.shape == (4, 3, 5)
    assert len(np.unique(actions[0], axis=0)) == 3


def test_state_brings_an_encoder_back_and_refuses_another():
    run = LocalRun(ECHO, with_encoder("stateful")).train(64)
    state = run.learner.state()
    again = LocalRun(ECHO, with_encoder("stateful"), seed=1, state=state, updates=64)
    np.testing.assert_equal(*(unpack(s, "volley-learner", 3)[2] for s in (again.learner.state(), state)))
    assert np.array_equal(policy_of(again).act(OBSERVATIONS), policy_of(run).act(OBSERVATIONS))
    for settings in (SMALL, with_encoder("Convolution")):
        with pytest.raises(InputError, match="do not fit"):
            LocalRun(ECHO, settings, state=state)


def test_an_initial_policy_with_an_encoder_is_kept_until_its_critic_has_learnt():
    start = LocalRun(ECHO, with_encoder("stateful", actor_hidden=(20, 10))).train(200)
    settings = with_encoder("stateful", init_critic_updates=96, init_actor_lr_scale=1)
    run = LocalRun(ECHO, settings, policy=start.hub.policy, fine_tune=True).train(96)
    observations = OBSERVATIONS * [1, 0, 0]
    expected = policy_of(start).act(observations)
    np.testing.assert_allclose(policy_of(run).act(observations), expected, atol=1e-6)
    assert np.abs(policy_of(run.train(96)).act(observations) - expected).max() > 1e-2

    for other in (SMALL, with_encoder("Convolution"), settings | {"layer_norm": True}):
        with pytest.raises(InputError, match="another network"):
            LocalRun(ECHO, other, policy=start.hub.policy)
    with pytest.raises(InputError, match="another network"):
        LocalRun(ECHO, settings, policy=LocalRun(ECHO, SMALL).hub.policy)


@pytest.mark.parametrize(
    ("encoder", "sensors", "opset", "packages"),
    [
        ("Convolution", VECTOR, 9, "2.0"),
        ("stateful", VECTOR, 9, "2.2 on can load it. Earlier ones lack Erf."),
        ("Attention", VECTOR, 15, "3.0 on can load it. Earlier ones lack opset 15"),
        ("masking", VECTOR, 15, "3.0"),
        ("resizing", VECTOR, 15, "3.0"),
        ("FirstSensorOnly", MIXED, 9, "2.0"),
        (None, MIXED, 9, "2.0"),
    ],
)
def test_the_export_for_unity_acts_as_the_policy_does(tmp_path, encoder, sensors, opset, packages):
    task, random = task_for(encoder, sensors), np.random.default_rng(0)
    check_networks(task)
    policy = published(task)
    for network in policy.networks:
        network.weights["trunk.layers.2.weight"] *= 100
    policy = Policy.decode(policy_format.encode(policy))
    report = export_policy(policy, tmp_path / "p.onnx")

    model = onnx.load(tmp_path / "p.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == opset
    assert f"packages from {packages}" in " ".join(report)
    values = [
        random.integers(256, size=(5, *s.shape)) if s.kind == "image" else random.normal(size=(5, *s.shape))
        for s in sensors
    ]
    inputs = {
        f"obs_{i}": np.float32(x.transpose(0, 3, 1, 2) / 255 if s.kind == "image" else x)
        for i, (s, x) in enumerate(zip(sensors, values, strict=True))
    }
    assert [each.name for each in model.graph.input] == list(inputs)
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    version, actions = session.run(["version_number", "deterministic_continuous_actions"], inputs)
    expected = policy.act(values if len(values) > 1 else values[0])
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert (version, expected.std(0).min() > 1e-3) == (3, True)
    with pytest.raises(InputError, match=r"End the name in \.onnx"):
        export_policy(policy, tmp_path / "p.pth")


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("spectrum", "cannot be exported to ONNX.*aten::fft_rfft"),
        ("branching", "acts differently once it is exported"),
        ("through_numpy", "acts differently once it is exported"),
        ("python_length", "acts differently once it is exported"),
        ("sequence", r"maps \[3, 3\] to \[3, 2, 3\]\. It must give .* \[3, features\]"),
        ("squeezed", r"maps \[1, 3\] to \[6\]\. It must give .* \[1, 6\]"),
        ("pair", "to a tuple"),
        ("doubles", "torch.float64"),
        ("in_place", "cannot be trained.*inplace operation"),
        ("other_width", r"of shapes \[3, 3\].*3x3 and 5x4"),
        ("same_module", "the same module each time"),
        ("same_layers", "or the same layers"),
        ("Fourier", "could not be resumed.*register_buffer"),
        ("no_module", "must return a torch.nn.Module"),
        ("no_argument", r"with the sensors' shapes, \[\(3,\)\], failed"),
        ("Convolutoin", "Did you mean 'Convolution'"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_with_the_cause(encoder, message, capfd):
    with pytest.raises(InputError, match=message):
        check_networks(task_for(encoder))
    assert capfd.readouterr() == ("", "")


def test_an_encoder_may_look_ids_up_and_hold_other_dtypes():
    task = task_for("Lookup", normalise_observations=False)
    check_networks(task)
    assert len(np.unique(published(task).act([[0, 0, 0], [1, 0, 0], [2, 0, 0]]), axis=0)) == 3


def test_an_encoder_that_makes_tensors_on_the_cpu_is_refused_for_another_device():
    """The device without data stands in for a GPU."""
    UserEncoder(f"{ENCODERS}:Convolution", torch.device("meta"))(VECTOR)
    with pytest.raises(InputError, match=r"device=x\.device"):
        UserEncoder(f"{ENCODERS}:on_the_cpu", torch.device("meta"))(VECTOR)


@pytest.mark.parametrize("encoder", [None, "FirstSensorOnly"])
def test_entities_are_standardised_for_plain_layers_and_not_for_an_encoder(encoder):
    task = task_for(encoder, (MIXED[0], MIXED[2]), attention=False)
    normaliser = start(task, torch.device("cpu")).rule.policy.normaliser
    normaliser.observe(torch.full((4, 1, 6), 5.0))
    assert normaliser.mean[0].tolist() == [5, 5, *[0 if encoder else 5] * 4]


def test_a_learner_that_restarts_from_its_own_policy_goes_on_with_its_statistics():
    first = LocalRun(ECHO, with_encoder("Convolution")).train(640)
    settings = with_encoder("Convolution") | {"env.kwargs.observation_scale": 3.0, "init_critic_updates": 0}
    before, after = (
        policy_of(run).networks[0].weights["normalisers.0.scale"][0]
        for run in (first, LocalRun(ECHO, settings, policy=first.hub.policy).train(32))
    )
    # One fetch of three times the spread joins the twenty before it.
    assert after / before == pytest.approx((21 / 29) ** 0.5, rel=0.1)


def test_a_policy_over_the_limit_of_size_is_refused(monkeypatch):
    monkeypatch.setattr("learner.preflight.MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="would take 4 MiB, over the limit of 1"):
        check_networks(task_for("Convolution", actor_hidden=(1024, 1024)))


def test_the_check_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    check_networks(task_for("stateful"))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_policy_with_images_takes_its_sensors_as_a_list_or_by_name():
    policy, random = published(task_for(None, MIXED)), np.random.default_rng(0)
    speed, eye, things = (
        random.normal(size=(4, 2)),
        random.integers(256, size=(4, 6, 7, 3)),
        np.ones((4, 2, 2)),
    )
    actions = policy.act([speed, eye, things])
    np.testing.assert_array_equal(policy.act({"eye": eye, "things": things, "speed": speed}), actions)
    np.testing.assert_array_equal(policy.act([speed, eye / 255, things]), actions)
    np.testing.assert_allclose(policy.act([speed[1], eye[1], things[1]]), actions[1], atol=1e-6)
    for same in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        np.testing.assert_array_equal(same.act([speed, eye, things]), actions)
    for wrong, message in [
        (speed, "a list or a dict of its sensors: speed, eye, things"),
        ({"eye": eye}, "a list or a dict"),
        ([speed, eye / 1, things], "integers from 0 to 255, or floats from 0 to 1"),
        ([speed, eye[:2], things], r"eye in the shape \[\.\.\., 6, 7, 3\]"),
    ]:
        with pytest.raises(InputError, match=message):
            policy.act(wrong)
    with pytest.raises(InputError, match=r"image \[6, 7, 3\].* has vector \[3\]"):
        policy.fitted_to(replace(task_for(None).spec, name="Other"))
