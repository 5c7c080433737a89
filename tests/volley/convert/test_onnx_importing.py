"""ML-Agents' models and Volley's own exports as policies, against what onnxruntime makes of the files."""

import logging
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import volley
from tests.volley.convert.test_exporting import command, network, normal, policy
from tests.volley.convert.test_exporting_choices import exported
from tests.volley.convert.unity_models import (
    GENERATIONS,
    deterministic_actions,
    episode,
    random_masks,
    saved,
    unity_model,
)
from tests.volley.weights.serving import served
from volley.convert.exporting import export_policy
from volley.store.policies import read_policy_bytes
from volley_core.choices import choose
from volley_core.errors import InputError
from volley_core.policy import policy_format
from volley_core.policy.graph_builder import GraphBuilder
from volley_core.policy.onnx_reading import read_model
from volley_core.policy.policy import Policy
from volley_core.spec import ActionSpec, EnvSpec, Sensor, vector_sensors

ROWS = 64
PICTURE = (3, 5, 7)
MIXED = {"obs_0": (4,), "obs_1": PICTURE, "obs_2": (6, 2), "obs_3": (3,)}
SMALL = unity_model({"obs_0": (3,)}, 1, (2, 3), "0.27").SerializeToString()


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(*files):
    command("import", *files, "-o", "policy.safetensors")
    return volley.load_policy("policy.safetensors")


def fitted(policy, sensors, actions=None):
    """Through the format, since a fitted policy is a policy like any other."""
    spec = EnvSpec("Game", "test", tuple(sensors), actions or policy.actions)
    return Policy.decode(policy_format.encode(policy.fitted_to(spec))).fitted_to(spec)


def observations(shapes):
    return [normal(ROWS, *shape, seed=index) for index, shape in enumerate(shapes)]


def act(policy, sensors, masks=None):
    return policy.act(sensors if len(sensors) > 1 else sensors[0], masks)


def assert_same(actions, expected):
    for ours, theirs in (
        zip(actions, expected, strict=True) if type(actions) is tuple else [(actions, expected)]
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert len(np.unique(ours)) > 1


@pytest.mark.parametrize("name", ["3DBall", "Basic", "GridWorld", "PushBlock"])
def test_unitys_models_give_exactly_their_deterministic_actions(data, name):
    policy = imported(file := data / "unity" / f"{name}.onnx")
    sensors, masks = observations(policy.sensors), random_masks(policy.branches, ROWS)
    assert_same(act(policy, sensors, masks), deterministic_actions(file, sensors, masks))
    allowed = None if masks is None else np.ones_like(masks)
    assert_same(act(volley.load_policy(file), sensors), deterministic_actions(file, sensors, allowed))


def random_steps(shapes, branches):
    return [
        (
            [normal(ROWS, *shape, seed=10 * step + n) for n, shape in enumerate(shapes)],
            np.roll(random_masks(branches, ROWS), step, 0),
        )
        for step in range(20)
    ]


def assert_steps_as(policy, steps, results):
    memory = None
    for (sensors, masks), result in zip(steps, results, strict=True):
        actions, memory = policy.step(sensors if len(sensors) > 1 else sensors[0], memory, masks)
        expected = [result[f"deterministic_{kind}_actions"] for kind in ("continuous", "discrete")]
        assert_same((*actions, memory), (*expected, result["recurrent_out"][:, 0]))


def test_unitys_model_with_memory_acts_as_in_onnxruntime_over_an_episode(data, tmp_path):
    """It has no deterministic outputs, so a copy is given some."""
    model = onnx.load(file := data / "unity" / "hybrid-with-memory.onnx")
    graph, nodes = GraphBuilder(model), {node.op_type: node for node in model.graph.node}
    mean = graph.add("Clip", nodes["RandomNormalLike"].input[0], min=-3.0, max=3.0)
    best = [
        graph.add("ArgMax", n.input[0], axis=1) for n in list(model.graph.node) if n.op_type == "Multinomial"
    ]
    graph.add("Div", mean, graph.constant(3), output="deterministic_continuous_actions")
    graph.add("Concat", *best, axis=1, output="deterministic_discrete_actions")
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in model.graph.node[-2:])
    steps, policy = random_steps([(8,)], (2, 3)), imported(file)
    results = episode(saved(model, tmp_path / "m.onnx"), steps)
    assert_steps_as(policy, steps, results)
    with served(file) as client:
        assert_steps_as(client.get(), steps, results)
        [again] = client.get(onnx=True).onnx_models
    assert_steps_as(policy, steps, episode(again, steps))


@pytest.mark.parametrize("generation", ["0.27", "1.1"])
def test_a_model_with_memory_keeps_it_when_it_is_imported_fitted_and_written_again(tmp_path, generation):
    new = saved(unity_model(MIXED, 2, (3, 4), memory=16), tmp_path / "new.onnx")
    policy = imported(saved(unity_model(MIXED, 2, (3, 4), generation, memory=16), tmp_path / "m.onnx"))
    steps = random_steps(MIXED.values(), (3, 4))
    results = episode(new, steps)
    assert_steps_as(policy, steps, results)
    assert_steps_as(policy, steps, episode(*policy.save(tmp_path / "again.onnx"), steps))
    with_empty = fitted(policy, [Sensor("empty", (0,)), *policy.graph_networks[0].sensors])
    assert_steps_as(with_empty, [([np.zeros((ROWS, 0)), *x], masks) for x, masks in steps], results)
    with pytest.raises(InputError, match=r"policy\.step"):
        policy.act(*steps[0])


@pytest.mark.parametrize(
    ("generation", "continuous", "branches"),
    [("0.21", 2, ()), ("0.21", 0, (3, 2)), *((each, 2, (3, 1, 4)) for each in GENERATIONS[1:])],
)
def test_an_older_model_acts_as_a_new_one_with_its_weights(tmp_path, generation, continuous, branches):
    new = saved(unity_model(MIXED, continuous, branches), tmp_path / "new.onnx")
    old = saved(unity_model(MIXED, continuous, branches, generation), tmp_path / "old.onnx")
    sensors, masks = observations(MIXED.values()), random_masks(branches, ROWS)
    assert_same(act(imported(old), sensors, masks), deterministic_actions(new, sensors, masks))
    assert len(read_model(old.read_bytes(), "").notes) == (generation != "1.1") * (
        bool(continuous) + bool(branches)
    )


@pytest.mark.parametrize("generation", ["0.25", "1.1"])
def test_a_rollout_ranks_the_choices_that_a_softmax_rounds_to_zero(tmp_path, generation):
    policy = imported(saved(unity_model({"obs_0": (4,)}, 0, (6,), generation), tmp_path / "m.onnx"))
    x, masks = 300 * normal(ROWS, 4), random_masks((6,), ROWS)
    expected = deterministic_actions(saved(unity_model({"obs_0": (4,)}, 0, (6,)), tmp_path / "n"), [x], masks)
    assert_same(choose(policy.unit_actions(x), (6,), masks).astype(np.int64), expected)


def test_a_model_has_the_last_word_on_its_masks(tmp_path):
    """Unity's Colab model multiplies its scores by the mask, so a forbidden choice beats a negative score."""
    model = unity_model({"obs_0": (3,)}, 0, (3,))
    del model.graph.node[:], model.graph.output[1:]
    model.graph.node.append(helper.make_node("Mul", ["obs_0", "action_masks"], ["scores"]))
    model.graph.node.append(helper.make_node("ArgMax", ["scores"], ["discrete_actions"], axis=1))
    assert imported(saved(model, tmp_path / "m.onnx")).act([-1, -2, -3], [True, True, False]) == [2]


def test_the_report_says_that_sacs_deterministic_actions_are_not_squashed(tmp_path):
    file = saved(unity_model({"obs_0": (4,)}, 2, sac=True), tmp_path / "Ball.onnx")
    report = command("import", file)
    assert "vector [4] -> 2 actions" in report
    assert "skip the tanh" in report
    x = normal(ROWS, 4)
    policy, expected = volley.load_policy("Ball.safetensors"), deterministic_actions(file, [x])
    assert_same(policy.act(x), expected)
    assert_same(policy.unit_actions(x), expected.clip(-1, 1))
    assert expected.max() > 1
    with pytest.raises(InputError, match=r"Ball\.safetensors exists already"):
        command("import", file)


@pytest.mark.parametrize(
    ("sensor", "to_planes"),
    [
        (Sensor("eye", PICTURE, "uint8", "image"), lambda x: x),
        (Sensor("grid", PICTURE, "float32", "grid"), lambda x: x),
        (Sensor("eye", (5, 7, 3), "uint8", "image", True), lambda x: x.transpose(0, 3, 1, 2)),
        (Sensor("eye", (3, 5, 7, 1), "uint8", "image", True), lambda x: x[..., 0]),
    ],
)
def test_the_environment_decides_how_a_picture_travels(tmp_path, sensor, to_planes):
    file = saved(unity_model({"obs_0": (2,), "obs_1": PICTURE}, 2), tmp_path / "m.onnx")
    vector, picture = observations([(2,), sensor.shape])
    if sensor.dtype == "uint8":
        picture = np.uint8(np.abs(picture) * 50)
    scale = np.float32(255 if sensor.dtype == "uint8" else 1)
    expected = deterministic_actions(file, [vector, to_planes(picture) / scale])
    assert_same(imported(file).act([vector, to_planes(picture)]), expected)
    assert_same(fitted(imported(file), [Sensor("speed", (2,)), sensor]).act([vector, picture]), expected)


def test_model_version_2_takes_the_vectors_joined_and_the_other_sensors_by_rank(tmp_path):
    inputs = {"vector_observation": (7,), "visual_observation_0": PICTURE, "obs_1": (6, 2)}
    new = saved(unity_model(inputs, 2, (3,)), tmp_path / "new.onnx")
    sensors = [
        Sensor("rays", (4,)),
        Sensor("buffer", (6, 2), kind="entities"),
        Sensor("grid", PICTURE, kind="grid"),
        Sensor("speed", (3,)),
    ]
    policy = fitted(imported(saved(unity_model(inputs, 2, (3,), "0.25"), tmp_path / "old.onnx")), sensors)
    rays, buffer, grid, speed = given = observations(sensor.shape for sensor in sensors)
    masks = random_masks((3,), ROWS)
    assert_same(
        policy.act(given, masks), deterministic_actions(new, [np.hstack([rays, speed]), grid, buffer], masks)
    )


@pytest.mark.parametrize("sizes", [(4, 0, 3), (4, 3), (0, 4, 3, 0)])
@pytest.mark.parametrize("empty", [{}, {"obs_1": (0,)}])
def test_an_empty_sensor_needs_no_input(tmp_path, sizes, empty):
    file = saved(unity_model({"obs_0": (4,), **empty, "obs_2": (3,)}, 2), tmp_path / "m.onnx")
    policy, x = fitted(imported(file), vector_sensors((size,) for size in sizes)), normal(ROWS, 7)
    assert_same(policy.act(x), deterministic_actions(file, np.split(x, [4, 4] if empty else [4], 1)))


@pytest.mark.parametrize(
    ("shapes", "actions", "found"),
    [
        ([(7,)], ActionSpec.unit(2, (3,)), r"vector \[7\] and takes 2 continuous actions and 3 choices"),
        ([(3,), (4,)], ActionSpec.unit(2, (3,)), r"vector \[3\], vector \[4\]"),
        ([(4,), (3,), (1,)], ActionSpec.unit(2, (3,)), r"vector \[4\], vector \[3\], vector \[1\]"),
        ([(4,), (3,)], ActionSpec.unit(1, (3,)), ".* 1 continuous action and 3 choices"),
        ([(4,), (3,)], ActionSpec.unit(2, (2, 1)), r".* branches of \[2, 1\]"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused_with_both_specs(shapes, actions, found):
    policy = read_model(unity_model({"obs_0": (4,), "obs_1": (3,)}, 2, (3,)).SerializeToString(), "").policy
    own = r"takes vector \[4\], vector \[3\] and gives 2 continuous actions and 3 choices"
    with pytest.raises(InputError, match=f"{own}, but Game has {found}"):
        fitted(policy, vector_sensors(shapes), actions)


def test_an_export_with_encoders_and_branches_comes_back(tmp_path):
    sensors = (
        Sensor("speed", (3,)),
        Sensor("eye", (20, 24, 3), "uint8", "image", channels_last=True),
        Sensor("others", (4, 2), kind="entities"),
    )
    actions = ActionSpec(((0.0, -2.0),), ((1.0, 2.0),), (4, 3))
    source, _ = exported(tmp_path / "p.onnx", sensors, actions)
    given, masks = observations(sensor.shape for sensor in sensors), random_masks((4, 3), ROWS)
    given[1] = np.uint8(np.abs(given[1]) * 50)
    assert_same(fitted(imported("p.onnx"), sensors, actions).act(given, masks), source.act(given, masks))


def test_an_exports_bounds_are_not_applied_twice(tmp_path, caplog):
    source = replace(policy(network(3, 1), sensors=((3,),)), action_low=((-2.0,),), action_high=((2.0,),))
    export_policy(source, tmp_path / "p.onnx")
    x = normal(ROWS, 3)
    assert_same(imported("p.onnx").act(x), deterministic_actions("p.onnx", [x]))
    scores = [
        volley.evaluate(each, "Pendulum-v1", episodes=2, max_episode_steps=20).scores
        for each in (source, "p.onnx")
    ]
    np.testing.assert_allclose(*scores, rtol=1e-4)
    assert not caplog.records


def test_scaling_a_models_actions_to_other_bounds_is_reported(tmp_path, caplog):
    file = saved(unity_model({"obs_0": (3,)}, 1), tmp_path / "m.onnx")
    with caplog.at_level(logging.WARNING):
        volley.evaluate(file, "Pendulum-v1", episodes=1, max_episode_steps=2)
    assert "scaled to the bounds of Pendulum-v1, [-2.0] and [2.0]" in caplog.text


def test_the_exports_of_several_agents_come_back_as_one_policy(tmp_path):
    source = policy(network(drives=0), network(seed=1, drives=1))
    source = replace(source, action_low=((-1.0, -1.0), (0.0, 0.0)), action_high=((1.0, 1.0), (4.0, 0.0)))
    export_policy(source, tmp_path / "p.onnx")
    x = normal(5, 2, 8)
    np.testing.assert_allclose(imported("p-0.onnx", "p-1.onnx").act(x), source.act(x), atol=1e-5)
    with pytest.raises(InputError, match=r"other\.onnx has another network than p-0\.onnx"):
        imported("p-0.onnx", saved(unity_model({"obs_0": (8,)}, 2), tmp_path / "other.onnx"))


def test_agents_models_must_take_their_choices_alike(tmp_path):
    source, _ = exported(tmp_path / "best.onnx", vector_sensors([(3,)]), ActionSpec.unit(0, (3,)))
    export_policy(source.sampling(True), tmp_path / "sampled.onnx")
    with pytest.raises(InputError, match=r"sampled\.onnx numbers or takes its choices in another way"):
        imported("best.onnx", "sampled.onnx")


def test_an_imported_model_can_be_exported_again(tmp_path):
    model = saved(unity_model({"obs_0": (3,)}, 2, (4, 3), memory=6), tmp_path / "m.onnx")
    [again] = volley.export(model, tmp_path / "again.onnx")
    given, masks, memory = observations([(3,)]), random_masks((4, 3), ROWS), normal(ROWS, 6)
    found, wanted = (volley.load_policy(each).step(given[0], memory, masks) for each in (again, model))
    assert_same(found[0], wanted[0])
    np.testing.assert_allclose(found[1], wanted[1], atol=1e-6)


def test_a_model_is_served_as_the_policy_that_import_writes(tmp_path):
    (file := tmp_path / "no-suffix").write_bytes(SMALL)
    x = normal(ROWS, 3)
    assert_same(Policy.decode(read_policy_bytes(file)).act(x), imported(file).act(x))
    (misnamed := tmp_path / "policy.safetensors").rename("policy.onnx")
    assert volley.load_policy(misnamed.with_suffix(".onnx")).imported


def rename(old, new):
    def change(model):
        for each in (*model.graph.input, *model.graph.output):
            each.name = new if each.name == old else each.name
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]

    return change


def constant(output, value):
    def change(model):
        [source] = (node.input[0] for node in model.graph.node if node.output == [output])
        [stored] = (each for each in model.graph.initializer if each.name == source)
        stored.CopyFrom(numpy_helper.from_array(np.float32([value]), source))

    return change


def operator(old, new, domain=""):
    def change(model):
        for node in model.graph.node:
            if node.op_type == old:
                node.CopyFrom(helper.make_node(new, node.input, node.output, domain=domain))

    return change


def with_memory(name, shape, given_back_by=None):
    def change(model):
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        constant("memory_size", shape[-1])(model)
        if given_back_by:
            model.graph.output.add(name=GraphBuilder(model).add(given_back_by, name, output="recurrent_out"))

    return change


def with_open_size(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "any"


def with_one_row(model):
    model.graph.initializer.append(numpy_helper.from_array(np.int64([1, 3]), "one_row"))
    model.graph.node[0].CopyFrom(
        helper.make_node("Reshape", ["obs_0", "one_row"], model.graph.node[0].output)
    )


def with_two_choices_in_one_node(model):
    graph = GraphBuilder(model)
    rows = graph.add(
        "Reshape",
        graph.add("MatMul", "obs_0", graph.constant(np.eye(3, 4))),
        graph.constant([-1, 2, 2], np.int64),
    )
    del model.graph.output[:]
    model.graph.output.add(name=graph.add("ArgMax", rows, axis=2, output="deterministic_discrete_actions"))


def without_actions(model):
    del model.graph.output[:2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_memory("memories", [1, 1, 64]), "takes its memory as memories, and not as recurrent_in"),
        (with_memory("recurrent_in", [1, 64], "Identity"), r"recurrent_in has the shape \[64\]"),
        (with_memory("recurrent_in", [1, 1, 64]), "gives no recurrent_out"),
        (with_memory("recurrent_in", [1, 1, 64], "Flatten"), r"not float32 of the shape \[batch, 1, 64\]"),
        (with_memory("recurrent_in", [1, 1, 64], "RandomUniformLike"), "depend on a RandomUniformLike"),
        (constant("memory_size", 64), "declares a memory_size of 64, but its recurrent_in has 0"),
        (constant("version_number", 4), "model version 4"),
        (constant("discrete_action_output_shape", [3, 2]), r"declares branches of \[3, 2\] choices"),
        (rename("obs_0", "input"), "its inputs are input, action_masks"),
        (rename("obs_0", "vector_observation:0"), "TensorFlow"),
        (rename("obs_0", "obs_99999999"), "over the limit of 1,000"),
        (without_actions, "its outputs are discrete_action_output_shape"),
        (with_open_size, "obs_0 is not a batch of float32 rows of a fixed shape"),
        (with_one_row, "dynamic batch size"),
        (with_two_choices_in_one_node, "several choices at once"),
        (operator("RandomNormalLike", "RandomUniformLike"), "depend on a RandomUniformLike"),
        (operator("Multinomial", "ArgMin"), "cannot tell how it chooses"),
        (operator("Log", "Unheard"), "onnxruntime cannot run it"),
        (operator("Log", "Log", "com.example"), "not a standard ONNX operator"),
    ],
)
def test_a_model_that_does_not_say_how_to_act_is_refused(tmp_path, capfd, change, message):
    model = unity_model({"obs_0": (3,)}, 1, (2, 3), "0.27")
    change(model)
    with pytest.raises(InputError, match=rf"m\.onnx cannot be used as a policy: .*{message}"):
        imported(saved(model, tmp_path / "m.onnx"))
    assert not (tmp_path / "policy.safetensors").exists()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "not an ONNX model"),
        ("m.onnx", b"<!DOCTYPE html>", "not an ONNX model"),
        ("m.onnx", SMALL[:-40], "cut short"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.nn", bytes(40), "only Unity reads"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_model_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for read in (imported, volley.load_policy):
        with pytest.raises(InputError, match=message):
            read(name)


@given(st.integers(0, len(SMALL) - 1), st.binary(max_size=1))
def test_a_damaged_model_is_refused_or_usable(position, byte):
    data = SMALL[:position] + (byte and byte + SMALL[position + 1 :])
    try:
        policy = Policy.decode(policy_format.encode(read_model(data, "m").policy))
    except InputError:
        return
    assert policy.unit_actions(np.zeros((2, 3), np.float32)).shape[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "policy.safetensors", "-o", "x.pth"], "an imported model's graph"),
        (["import", "m.onnx", "--activation", "relu"], "holds its whole network"),
        (["import", "m.onnx", "m.pt"], "one kind at a time"),
        (["import", "m.pt"], r"checkpoint of ML-Agents.* Give the \.onnx"),
        (["import", "absent.onnx"], "Cannot read absent.onnx"),
    ],
)
def test_the_commands_refuse_what_a_model_cannot_do(tmp_path, arguments, message):
    (tmp_path / "m.onnx").write_bytes(SMALL)
    imported("m.onnx")
    torch.save({"Policy": {"network_body._body_endoder.seq_layers.0.weight": torch.ones(4, 3)}}, "m.pt")
    with pytest.raises(InputError, match=message):
        command(*arguments)
    assert len(list(tmp_path.iterdir())) == 3
