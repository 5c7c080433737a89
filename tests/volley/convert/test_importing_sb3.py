"""Archives that are laid out as Stable-Baselines3's `model.save` writes them."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
import typer
from gymnasium import spaces
from torch import nn
from typer.testing import CliRunner

import volley
from tests.plans import make_plan
from volley.cli.convert import import_
from volley.convert.import_options import ImportOptions
from volley.convert.importing import import_policy
from volley.convert.sb3_graphs import ACTIVATIONS
from volley.store.policies import load_policy
from volley_core.errors import InputError
from volley_core.policy.graph_network import open_session
from volley_core.spec import EnvSpec, Sensor

X = torch.randn(16, 6, generator=torch.Generator().manual_seed(1))
OBSERVATIONS = spaces.Box(-np.inf, np.inf, (6,))
ACTIONS = spaces.Box(np.float32([-2, 1e-5]), np.float32([2, 10]))
WIDE = spaces.Box(-20, 20, (2,))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def archive(tmp_path):
    """Writes an archive in which every pickle would create a file if it were loaded."""
    torch.manual_seed(0)
    trap = base64.b64encode(pickle.dumps(Trap(tmp_path / "sprung"))).decode()

    def describe(value):
        if isinstance(value, bool | float):
            return value
        if isinstance(value, bytes):
            return {":serialized:": base64.b64encode(value).decode()}
        parts = value if isinstance(value, dict) else vars(value)
        texts = {
            k: v if isinstance(v, str | tuple | bool | float | None) else str(v) for k, v in parts.items()
        }
        return {":type:": str(type(value)), ":serialized:": trap, **texts}

    def write(actor, name="model.zip", text=None, **attributes):
        attributes = {
            "policy_class": {"__module__": "stable_baselines3.td3.policies"},
            "policy_kwargs": {},
            "observation_space": OBSERVATIONS,
            "action_space": ACTIONS,
        } | attributes
        state = (
            actor
            if isinstance(actor, dict)
            else nn.ModuleDict({"actor": actor, "actor_target": td3()}).state_dict()
        )
        torch.save(state, weights := io.BytesIO())
        with zipfile.ZipFile(tmp_path / name, "w") as file:
            file.writestr("data", text or json.dumps({k: describe(v) for k, v in attributes.items()}))
            file.writestr("policy.pth", weights.getvalue())
        return tmp_path / name

    yield write
    assert not (tmp_path / "sprung").exists()


def td3(activation=nn.ReLU):
    return nn.ModuleDict({"mu": nn.Sequential(nn.Linear(6, 8), activation(), nn.Linear(8, 2), nn.Tanh())})


def scaled(actions):
    return ACTIONS.low + (actions.detach().numpy() + 1) / 2 * (ACTIONS.high - ACTIONS.low)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.LeakyReLU])
def test_td3_acts_with_its_activation_and_bounds(archive, activation):
    actor = td3(activation)
    policy, _ = import_policy([archive(actor, policy_kwargs={"activation_fn": activation})])
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(actor.mu(X)), atol=1e-5)


def test_sac_gives_its_mean_action(archive):
    body = nn.Sequential(nn.Linear(6, 2), nn.ReLU())
    actor = nn.ModuleDict({"latent_pi": body, "mu": nn.Linear(2, 2), "log_std": nn.Linear(2, 2)})
    policy, _ = import_policy([archive(actor, policy_class={"__module__": "stable_baselines3.sac.policies"})])
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(actor.mu(body(X)).tanh()), atol=1e-5)
    assert policy.mlp_networks


def test_a_dict_of_boxes_is_joined_in_its_own_order(archive, tmp_path):
    actor = td3()
    space = spaces.Dict(
        [("z", spaces.Box(np.float32([0, 1]), np.float32([2, 3]))), ("a", spaces.Box(0, 1, (2, 2)))]
    )
    app = typer.Typer()
    app.command()(import_)
    arguments = [str(archive(actor, observation_space=space)), "-o", str(tmp_path / "p")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    observation = {"a": X[:, 2:].reshape(-1, 2, 2).numpy(), "z": X[:, :2].numpy()}
    np.testing.assert_allclose(load_policy(tmp_path / "p").act(observation), scaled(actor.mu(X)), atol=1e-5)


def test_each_agent_keeps_its_bounds(archive):
    files = [archive(td3(), f"{n}.zip", action_space=spaces.Box(-n, n, (2,))) for n in (1, 3)]
    assert import_policy(files)[0].action_high == ((1, 1), (3, 3))


def actor_critic(outputs, activation=nn.Tanh, inputs=6, **others):
    """The state and the forward pass of an actor-critic, with a shared layer as up to version 1.7."""
    shared, own = (nn.Sequential(nn.Linear(size, 8), activation()) for size in (inputs, 8))
    last, critic = nn.Linear(8, outputs), nn.Sequential(nn.Linear(8, 8))
    last.weight.data *= 10
    body = nn.ModuleDict({"shared_net": shared, "policy_net": own, "value_net": critic})
    state = nn.ModuleDict({"mlp_extractor": body, "action_net": last, **others}).state_dict()
    return state | {"log_std": torch.zeros(outputs)}, nn.Sequential(shared, own, last).requires_grad_(False)


PPO = {"policy_class": {"__module__": "stable_baselines3.common.policies"}, "gae_lambda": 0.95}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_ppo_clips_its_mean_to_the_bounds(archive, name):
    state, forward = actor_critic(2, getattr(nn, name))
    policy, _ = import_policy([archive(state, policy_kwargs={"activation_fn": getattr(nn, name)}, **PPO)])
    wanted = forward(4 * X).numpy().clip(ACTIONS.low, ACTIONS.high)
    np.testing.assert_allclose(policy.act(4 * X.numpy()), wanted, atol=1e-5)


def test_with_gsde_ppo_may_squash_and_tqc_clips_its_mean(archive):
    state, forward = actor_critic(2)
    policy, _ = import_policy([archive(state, use_sde=True, policy_kwargs={"squash_output": True}, **PPO)])
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(forward(X).tanh()), atol=1e-5)
    actor = nn.ModuleDict({"mu": nn.Sequential(nn.Linear(6, 2), nn.Hardtanh(-2, 2))})
    file = archive(actor, use_sde=True, policy_class={"__module__": "sb3_contrib.tqc.policies"})
    wanted = scaled(actor.mu(9 * X).tanh())
    np.testing.assert_allclose(import_policy([file])[0].act(9 * X.numpy()), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("space", "choose"),
    [
        (spaces.Discrete(5), lambda logits: logits.argmax(1)),
        (spaces.MultiDiscrete([2, 3]), lambda x: torch.stack([x[:, :2].argmax(1), x[:, 2:].argmax(1)], 1)),
        (spaces.MultiBinary(5), lambda logits: logits > 0),
    ],
)
def test_ppo_takes_its_best_choices(archive, space, choose):
    state, forward = actor_critic(5)
    policy, _ = import_policy([archive(state, action_space=space, **PPO)])
    assert np.array_equal(policy.act(4 * X.numpy()), choose(forward(4 * X)))


@pytest.mark.parametrize(("module", "name", "quantiles"), [("dqn", "q_net", 1), ("qrdqn", "quantile_net", 3)])
def test_dqn_plays_as_it_would_in_its_own_library(archive, tmp_path, module, name, quantiles):
    values = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4 * quantiles))
    values[0].weight.data *= 20
    file = archive(
        {f"{name}.{name}.{key}": tensor for key, tensor in values.state_dict().items()},
        policy_class={"__module__": f"stable_baselines3.{module}.policies"},
        observation_space=spaces.Discrete(16),
        action_space=spaces.Discrete(4),
    )
    policy, _ = import_policy([file])
    wanted = values(torch.eye(16)).unflatten(1, (-1, 4)).mean(1).argmax(1).tolist()
    assert [policy.act(cell) for cell in range(16)] == wanted
    fitted = policy.fitted_to(make_plan("FrozenLake-v1", []).spec)
    assert fitted.act(np.arange(16)).tolist() == wanted


def nature_cnn(channels):
    sizes = ((channels, 4, 8, 4), (4, 4, 4, 2), (4, 4, 3, 1))
    cnn = nn.Sequential(*(each for size in sizes for each in (nn.Conv2d(*size), nn.ReLU())), nn.Flatten())
    return nn.ModuleDict({"cnn": cnn, "linear": nn.Sequential(nn.Linear(8, 6), nn.ReLU())})


def test_pictures_are_taken_in_any_layout_that_an_environment_gives(archive, tmp_path):
    camera = nature_cnn(6)
    for parameter in camera.parameters():
        parameter.data *= 3
    state, forward = actor_critic(2, features_extractor=nature_cnn(6), pi_features_extractor=camera)
    space = spaces.Box(0, 255, (6, 36, 44), np.uint8)
    policy, _ = import_policy([archive(state, observation_space=space, action_space=WIDE, **PPO)])
    pictures = np.random.default_rng(0).integers(256, size=(5, *space.shape), dtype=np.uint8)
    wanted = forward(camera.linear(camera.cnn(torch.tensor(pictures / 255).float()))).detach()
    assert wanted.std(0).min() > 1e-2
    last, stacked = np.moveaxis(pictures, 1, -1), np.moveaxis(pictures.reshape(5, 2, 3, 36, 44), 2, -1)
    for given in (pictures, last):
        np.testing.assert_allclose(policy.act(given), wanted, atol=1e-5)
    for given in (pictures, last, stacked):
        sensor = Sensor("camera", given.shape[1:], "uint8", "image", channels_last=given is not pictures)
        fitted = policy.fitted_to(EnvSpec("game", "test", (sensor,), policy.actions))
        np.testing.assert_allclose(fitted.act(given), wanted, atol=1e-5)
    session = open_session(onnx.load(*volley.export(policy, tmp_path / "p.onnx")))
    [actions] = session.run(["continuous_actions"], {"obs_0": np.float32(pictures / 255)})
    np.testing.assert_allclose(actions, wanted, atol=1e-5)


def test_a_dict_joins_its_pictures_features_among_its_other_entries(archive):
    space = spaces.Dict(
        a=spaces.Discrete(3),
        b=spaces.Box(0, 255, (1, 36, 44), np.uint8),
        c=spaces.Box(0, 9, (2, 2), np.uint8),
        d=spaces.MultiBinary(2),
        seed=0,
    )
    camera = nature_cnn(1)
    extractor = nn.ModuleDict({"extractors": nn.ModuleDict({"b": camera})})
    state, forward = actor_critic(2, inputs=15, features_extractor=extractor)
    policy, _ = import_policy([archive(state, observation_space=space, action_space=WIDE, **PPO)])
    given = space.sample()
    b, c, d = (torch.tensor(given[key]).float() for key in "bcd")
    features = [torch.eye(3)[given["a"]], camera.linear(camera.cnn(b[None] / 255))[0], c.flatten(), d]
    np.testing.assert_allclose(policy.act(given), forward(torch.cat(features)).detach(), atol=1e-5)


def test_the_user_names_an_activation_only_where_the_archive_does_not(archive):
    actor = td3(nn.Tanh)
    file = archive(actor, policy_kwargs={"activation_fn": lambda: nn.Tanh()})
    with pytest.raises(InputError, match="name that with --activation"):
        import_policy([file])
    np.testing.assert_allclose(
        import_policy([file], ImportOptions(activation="tanh"))[0].act(X.numpy()),
        scaled(actor.mu(X)),
        atol=1e-5,
    )
    with pytest.raises(InputError, match="has the activation ReLU, not tanh"):
        import_policy([archive(td3())], ImportOptions(activation="tanh"))


class VecNormalize(Trap):
    """Its pickle names the class, as the real one's does."""

    def __reduce__(self):
        return *super().__reduce__(), VecNormalize


def statistics(path, protocol=4, size=6, **changes):
    """Saves a VecNormalize, which clips at 1.5, and returns its mean and deviation."""
    running = SimpleNamespace(mean=np.linspace(-1, 1, size), var=np.linspace(0.1, 4, size), count=9.0)
    state = {"obs_rms": running, "norm_obs": True, "clip_obs": 1.5, "epsilon": 0.01, "keys": ["a", {1}]}
    saved = type("VecNormalize", (), {"__reduce__": lambda _: (VecNormalize, (), state | changes)})
    path.write_bytes(pickle.dumps(saved(), protocol))
    return running.mean, np.sqrt(running.var + 0.01)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_vec_normalize_is_applied_without_unpickling_it(archive, tmp_path, protocol):
    actor, file = td3(), tmp_path / "statistics.pkl"
    mean, deviation = statistics(file, protocol, trap=Trap(tmp_path / "sprung"))
    policy, _ = import_policy([archive(actor)], ImportOptions(vec_normalize=file))
    seen = torch.tensor(((X.numpy() - mean) / deviation).clip(-1.5, 1.5)).float()
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(actor.mu(seen)), atol=1e-5)
    statistics(file, protocol, norm_obs=False)
    policy, _ = import_policy([archive(actor)], ImportOptions(vec_normalize=file))
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(actor.mu(X)), atol=1e-5)


def test_statistics_that_are_damaged_or_another_models_are_refused(archive, tmp_path):
    options = ImportOptions(vec_normalize=(file := tmp_path / "statistics.pkl"))
    statistics(file, size=5)
    with pytest.raises(InputError, match=r"of the shape \[5\], which .* does not take"):
        import_policy([archive(td3())], options)
    for data in (file.read_bytes()[:-20], pickle.dumps([1.0]), b"R.", b""):
        file.write_bytes(data)
        with pytest.raises(InputError, match="not a whole VecNormalize"):
            import_policy([archive(td3())], options)


def test_ppo_keeps_a_raw_observation_only_behind_vec_normalize(archive):
    state, _ = actor_critic(2)
    assert import_policy([archive(state, **PPO, **last_observations(-ROW, None))])[0].action_size == 2
    with pytest.raises(InputError, match="as --vec-normalize FILE"):
        import_policy([archive(state, **PPO, **last_observations(-ROW, ROW))])


@pytest.mark.parametrize("name", ["run/a.pkl", "run/stats", "run/a.env", "run/Game-v0/a.pkl", "a.pkl"])
def test_statistics_nearby_stop_the_import_under_any_name(archive, tmp_path, name):
    (tmp_path / "run/Game-v0").mkdir(parents=True)
    files = [archive(td3(), "run/model.zip"), tmp_path / "run/actor.pth"]
    torch.save(td3().state_dict(), files[1])
    (tmp_path / "run/train.py").write_text("from stable_baselines3.common.vec_env import VecNormalize")
    (tmp_path / "run/scores.pkl").write_bytes(pickle.dumps([1.0, 2.0]))
    assert "Raw observations are assumed" in "".join(import_policy(files)[1])
    (tmp_path / name).write_bytes(pickle.dumps(VecNormalize(tmp_path / "sprung")))
    for file in files:
        with pytest.raises(InputError, match=rf"{Path(name).name} suggests .* --normaliser ignore"):
            import_policy([file])
    assert import_policy(files, ImportOptions(normaliser="ignore"))[0].action_size == 2


def test_statistics_that_git_has_not_fetched_are_known_by_their_name(archive, tmp_path):
    (tmp_path / "vec_normalize.pkl").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=r"vec_normalize\.pkl suggests"):
        import_policy([archive(td3())])


def last_observations(given, raw, protocol=5):
    return {"_last_obs": pickle.dumps(given, protocol), "_last_original_obs": pickle.dumps(raw, protocol)}


def goals(a, b):
    return {"a": np.full((2, 3), a, np.float32), "b": np.full((2, 3), b, np.float32)}


ROW = np.full((1, 6), 0.5, np.float32)
UNIT = spaces.Box(-1, 1, (6,))
GOALS = spaces.Dict(a=spaces.Box(0, 1, (3,)), b=spaces.Box(-9, np.float32([9, 2, 9])))


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize(
    ("space", "given", "raw"),
    [
        (UNIT, 3 * ROW, ROW),
        (spaces.Box(0, np.inf, (2, 3)), -ROW.reshape(1, 2, 3), ROW.reshape(1, 2, 3)),
        (spaces.Box(-np.inf, np.inf, (6,), np.float64), -ROW, np.float64(ROW)),
        (spaces.Dict(a=spaces.Box(-9, 9, (6,), np.float64)), {"a": -ROW}, {"a": np.float64(ROW)}),
        (GOALS, goals(-0.5, 0.5), goals(0.5, 0.5)),
        (GOALS, goals(0.5, 2.5), goals(0.5, 0.5)),
    ],
)
def test_an_archive_that_shows_normalised_observations_is_refused(archive, space, given, raw, protocol):
    file = archive(td3(), observation_space=space, **last_observations(given, raw, protocol))
    with pytest.raises(InputError, match="was trained with VecNormalize, as its last observation shows"):
        import_policy([file])
    assert import_policy([file], ImportOptions(normaliser="ignore"))[0].action_size == 2


@pytest.mark.parametrize(
    "attributes",
    [
        last_observations(-ROW, ROW),
        last_observations(4 * ROW, 3 * ROW),
        last_observations(None, ROW),
        {"_last_obs": pickle.dumps(3 * ROW)[:-9], "_last_original_obs": pickle.dumps(ROW)},
    ],
    ids=["two steps", "wrong bounds", "saved after loading", "damaged"],
)
def test_raw_observations_are_no_sign_of_vec_normalize(archive, attributes):
    actor = td3()
    policy, _ = import_policy([archive(actor, observation_space=UNIT, **attributes)])
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(actor.mu(X)), atol=1e-5)


def test_each_entry_of_a_dict_goes_by_its_own_bounds(archive):
    steps = last_observations(goals(0.5, -2.5), goals(0.5, 0.5))
    assert import_policy([archive(td3(), observation_space=GOALS, **steps)])[0].action_size == 2


def test_statistics_of_the_rewards_alone_do_not_stop_the_import(archive, tmp_path):
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(VecNormalize(tmp_path / "sprung")))
    actor = td3()
    policy, _ = import_policy([archive(actor, **last_observations(ROW, ROW))])
    np.testing.assert_allclose(policy.act(X.numpy()), scaled(actor.mu(X)), atol=1e-5)


def test_weights_that_were_unpacked_point_back_to_the_archive(tmp_path):
    torch.save(td3().state_dict(), tmp_path / "policy.pth")
    (tmp_path / "_stable_baselines3_version").touch()
    with pytest.raises(InputError, match=r"Give the \.zip file, or add --activation"):
        import_policy([tmp_path / "policy.pth"])


def with_tensor(name):
    return nn.ModuleDict({"actor": td3()}).state_dict() | {name: torch.ones(2, 2)}


@pytest.mark.parametrize(
    ("actor", "attributes", "message"),
    [
        (lambda: {"action_net.weight": torch.ones(2, 6)}, {}, "is damaged"),
        (lambda: actor_critic(2, lstm_actor=nn.LSTM(6, 6))[0], {}, "tensor lstm_actor"),
        (lambda: actor_critic(2)[0], {"policy_kwargs": {"squash_output": True}}, "without gSDE"),
        (lambda: actor_critic(3)[0], {}, "may not fit its spaces"),
        (lambda: {"critic.qf0.0.weight": torch.ones(2, 6)}, {}, "has no actor"),
        (lambda: with_tensor("actor.features_extractor.fc.weight"), {}, r"features_extractor\.fc"),
        (lambda: with_tensor("actor.extra.weight"), {}, r"actor\.extra\.weight"),
        (td3, {"policy_class": {"__module__": "__main__"}}, "policy class from __main__"),
        (td3, {"policy_kwargs": {"features_extractor_class": Trap}}, "features extractor .*Trap"),
        (td3, {"policy_kwargs": {"activation_fn": nn.Hardswish}}, "activation Hardswish"),
        (td3, {"observation_space": spaces.Discrete(6, start=1)}, "kind Discrete"),
        (td3, {"observation_space": spaces.Box(0, 1, (7,))}, "may not fit its spaces"),
        (
            td3,
            {"observation_space": spaces.Dict(a=spaces.Discrete(2, start=1), b=spaces.Box(0, 1, (4,)))},
            "kind Dict",
        ),
        (td3, {"action_space": spaces.Box(-np.inf, np.inf, (2,))}, "finite bounds"),
        (td3, {"text": "not JSON"}, "is damaged"),
        (td3, {"text": "{}"}, "action space of the kind unknown"),
        (td3, {"text": "[]"}, "is damaged"),
    ],
)
def test_refusals(archive, actor, attributes, message):
    with pytest.raises(InputError, match=message):
        import_policy([archive(actor(), **attributes)])


def test_code_among_the_weights_never_runs(archive, tmp_path):
    with pytest.raises(InputError, match="could run any code"):
        import_policy([archive({"actor": Trap(tmp_path / "sprung")})])


def test_an_archive_is_measured_before_it_is_unpacked(archive, monkeypatch):
    monkeypatch.setattr("volley.convert.sb3_importing.MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        import_policy([archive(td3(), text=" " * 2**21)])


def test_another_kind_of_archive_is_not_called_damaged(tmp_path):
    with zipfile.ZipFile(tmp_path / "files.zip", "w") as file:
        file.writestr("run/actor.pth", "")
    with pytest.raises(InputError, match=r"zip archive of other files, such as run/actor\.pth"):
        import_policy([tmp_path / "files.zip"])
