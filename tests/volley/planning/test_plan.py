from dataclasses import replace

import numpy as np
import pytest

import volley
from tests.in_process import LocalRun
from tests.live import ENVIRONMENTS
from tests.plans import make_plan
from tests.support import unit_bounds
from tests.volley.convert.unity_models import saved, unity_model
from tests.volley.coordinator.samples import config, overrides
from volley.cluster.resources import ClusterResources, Machine, Resources
from volley.config.defaults import HURRIED_GPU_BATCH_SIZE
from volley.planning.environment import describe
from volley.planning.planner import RunRequest, plan_run
from volley.planning.plans import LearnerStart, learner_task
from volley.planning.recordings import keep_recordings
from volley.store.checkpoints import Progress
from volley.store.run_store import RunStore
from volley_core.errors import InputError
from volley_core.policy import policy_format
from volley_core.policy.mlp_network import Layer, MlpNetwork
from volley_core.policy.policy import Policy
from volley_core.spec import Sensor, vector_sensors

GIB = 2**30
ECHO = f"{ENVIRONMENTS}:Echo"
TENNIS = make_plan("tennis", [])


class KnownPlatform:
    """A machine with 4 CPUs, or else a cluster of the given nodes."""

    def __init__(self, *nodes, gpus=0):
        self.local, self.nodes, self.settings = not nodes, nodes or (Resources(4, gpus),), None

    def local_machine(self, settings):
        return Machine(4, 16 * GIB, 8 * GIB) if self.local and self.settings is None else None

    def connect(self, config, workers, behaviours=1):
        self.settings = config.cluster

    def resources(self, needed=None):
        free = Resources(sum(node.cpus for node in self.nodes), sum(node.gpus for node in self.nodes))
        return ClusterResources(self.settings, self.nodes, free, embedded=self.local)

    def describe_editor(self, source, config):
        assert self.settings is not None
        return {"TennisBrain": replace(TENNIS.spec, name="TennisBrain", kind="Unity API-4", is_unity=True)}


def plan(env, platform=None, **settings):
    return plan_run(RunRequest(env, overrides(**settings)), platform or KnownPlatform()).behaviours[0]


def write_tennis_policy(path, activation="relu"):
    """It has a network for each agent."""

    def layer(inputs, outputs, activation):
        return Layer(np.ones((outputs, inputs), np.float32), np.zeros(outputs, np.float32), activation)

    mean, scale = np.zeros(24, np.float32), np.ones(24, np.float32)
    networks = tuple(
        MlpNetwork((layer(24, 4, activation), layer(4, 2, "tanh")), mean, scale, i, (i,)) for i in (0, 1)
    )
    path.write_bytes(policy_format.encode(Policy(networks, ((24,),), *unit_bounds(2), updates=99)))


@pytest.fixture
def stored(tmp_path):
    """A run of Tennis with a checkpoint, and with settings of its own."""
    earlier = make_plan("tennis", overrides(gamma=0.5, actor_hidden=[8], run={"dir": str(tmp_path / "run")}))
    with RunStore.create(earlier.config, "run") as store:
        store.begin(earlier.config)
        store.save_checkpoint(Progress(), earlier.layout, b"state", ())
    write_tennis_policy(store.folder.policy)
    return store.folder.path


def resume(folder, platform=None, env="tennis", **settings):
    with RunStore.reopen(str(folder), None, overrides(**settings)) as run:
        return plan_run(RunRequest(env, run.overrides, run), platform or KnownPlatform()).behaviours[0]


def test_a_new_run_gets_its_preset_under_the_users_settings_and_leaves_nothing_open():
    made = plan("tennis", gamma=0.5)
    assert (made.config.learner.gamma, made.config.stop.target, made.config.env.name) == (0.5, 0.5, "tennis")
    assert (made.config.worker.workers, made.learner_start) == (3, LearnerStart())
    assert made.stored_config.run.seed == made.config.run.seed is not None
    assert plan("tennis", seed=0).config.run.seed == 0


def test_the_stored_config_suits_a_resume_in_another_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = plan("tennis", run={"dir": "here"}, storage="kept")
    assert (made.config.run.dir, made.config.learner.device) == ("here", "cpu")
    assert (made.stored_config.run.dir, made.stored_config.learner.device) == (None, "auto")
    assert made.stored_config.checkpoint.storage == str(tmp_path.resolve() / "kept")
    assert plan("tennis", storage="mock://runs").config.checkpoint.storage == "mock://runs"


@pytest.mark.parametrize(("given", "floor"), [({}, 128), ({"batch_size": 256}, 64), ({"batch_size": 32}, 32)])
def test_a_limited_number_of_steps_gets_as_many_updates_on_a_gpu(given, floor):
    made = plan(ECHO, KnownPlatform(gpus=1), max_transitions=9000, **given).config
    assert made.replay.min_samples_per_insert == floor


@pytest.mark.parametrize(
    ("given", "critic"),
    [({}, ((256,), 2)), ({"critic_hidden": [32]}, ((32,), 0)), ({"critic_blocks": 0}, ((256, 256), 0))],
)
def test_a_gpus_critic_is_residual_unless_plain_layers_are_asked_for(given, critic):
    learner = plan(ECHO, KnownPlatform(gpus=1), **given).config.learner
    assert (learner.critic_hidden, learner.critic_blocks) == critic


def test_a_gpu_changes_only_the_defaults_that_nobody_has_set():
    made = plan(ECHO, KnownPlatform(gpus=1), actor_hidden=[8])
    learner = made.config.learner
    assert (made.learner_gpus, learner.device, learner.actor_hidden) == (1, "auto", (8,))
    assert learner.batch_size == HURRIED_GPU_BATCH_SIZE != config().learner.batch_size
    assert plan("tennis", KnownPlatform(gpus=1)).config.learner.batch_size == TENNIS.config.learner.batch_size
    assert plan(ECHO, KnownPlatform(gpus=1), device="cpu").config.learner == config(device="cpu").learner


def test_a_cluster_sets_the_number_of_workers_and_its_limits():
    nodes = [Resources(cpus=3, memory_bytes=GIB)] * 2
    assert plan("tennis", KnownPlatform(*nodes)).config.worker.workers == 5
    for settings, message in (({"workers": 6}, "need 7 CPUs"), ({"capacity": 10**7}, "2 nodes have")):
        with pytest.raises(InputError, match=message):
            plan("tennis", KnownPlatform(*nodes), **settings)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("reachr", {}, "Did you mean 'reacher'"),
        ("tennis", {"capacity": 10**9}, "Replay needs"),
        ("tennis", {"workers": 1000}, "1,000 workers need"),
        ("tennis", {"init": "missing"}, "does not exist"),
        ("tennis", {"init": "pair", "agents": "shared"}, "cannot share one"),
        ("tennis", {"prioritised": True, "memory": True}, "Leave out replay.prioritised"),
        ("tennis", {"encoder": "net.py"}, "as in net.py:MyNet"),
        ("tennis", {"encoder": "__main__:Net"}, "Put the class in a file"),
        ("tennis", {"watch": True}, "window"),
        ("editor", {"workers": 2}, "only one worker"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(tmp_path, monkeypatch, env, settings, message):
    monkeypatch.chdir(tmp_path)
    write_tennis_policy(tmp_path / "pair")
    with pytest.raises(InputError, match=message):
        plan(env, platform := KnownPlatform(), **settings)
    assert platform.settings is None


def test_networks_for_each_agent_need_agents_that_are_in_step(monkeypatch):
    monkeypatch.setattr(
        "volley.planning.planner.probe",
        lambda _: {"tennis": replace(TENNIS.spec, out_of_step="they come and go")},
    )
    assert plan(ECHO).config.learner.agents == "shared"
    with pytest.raises(InputError, match="in step, but they come and go"):
        plan(ECHO, platform := KnownPlatform(), agents="maddpg")
    assert platform.settings is None


def test_the_editor_has_one_worker_no_evaluator_and_its_brains_preset():
    made = plan("editor", KnownPlatform(Resources(cpus=8, memory_bytes=GIB))).config
    assert (made.worker.workers, made.evaluation.episodes, made.stop.target) == (1, 0, 0.5)


def test_an_initial_policy_decides_how_agents_share_networks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tennis_policy(tmp_path / "pair")
    made = plan("tennis", init="pair")
    assert (made.config.learner.agents, made.config.run.init) == (
        "independent",
        str(tmp_path.resolve() / "pair"),
    )
    assert Policy.decode(made.learner_start.policy).updates == 0


@pytest.mark.parametrize(
    ("init", "settings"),
    [("results/tennis.onnx", {}), ("results", {}), ("tanh", {}), ("pair", {"memory": True})],
)
def test_a_policy_whose_weights_do_not_fit_becomes_the_teacher(tmp_path, monkeypatch, init, settings):
    monkeypatch.chdir(tmp_path)
    write_tennis_policy(tmp_path / "pair")
    write_tennis_policy(tmp_path / "tanh", "tanh")
    (tmp_path / "results").mkdir()
    saved(unity_model({"obs_0": (24,)}, 2), tmp_path / "results/tennis.onnx")
    saved(unity_model({"obs_0": (3,)}, 2), tmp_path / "results/other.onnx")
    start = plan("tennis", init=init, **settings).learner_start
    assert (start.policy, Policy.decode(start.teacher).observation_size) == (None, 24)


def test_a_graph_is_copied_where_the_settings_give_its_network(tmp_path):
    (file := tmp_path / "policy").write_bytes(LocalRun("CartPole-v1", {"compile": "off"}).hub.policy)
    assert plan("CartPole-v1", init=str(file)).learner_start.teacher is None
    assert plan("CartPole-v1", init=str(file), layer_norm=True).learner_start.policy is None


def test_a_model_with_memory_gives_the_run_one(tmp_path):
    model = str(saved(unity_model({"obs_0": (24,)}, 2, memory=8), tmp_path / "m.onnx"))
    assert plan("tennis", init=model).config.learner.memory
    with pytest.raises(InputError, match="has memory"):
        plan("tennis", init=model, memory=False)


def test_an_initial_run_brings_its_settings(stored):
    made = plan("tennis", init=str(stored))
    assert (made.config.learner.gamma, made.learner_start.state) == (0.5, None)
    assert plan("tennis", init=str(stored), gamma=0.9).config.learner.gamma == 0.9


def test_an_initial_run_of_another_family_brings_only_its_layers(stored):
    learner = plan("tennis", init=str(stored), algo="sac").config.learner
    assert (learner.actor_hidden, learner.gamma, learner.normalise_rewards) == ((8,), None, True)


def test_a_resume_starts_from_its_checkpoint_with_its_own_settings(stored):
    made = resume(stored, KnownPlatform(gpus=1), workers=2)
    assert (made.learner_start, made.learner_gpus) == (LearnerStart(state=b"state"), 1)
    assert (made.config.learner.actor_hidden, made.config.worker.workers) == ((8,), 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actor_hidden": [9]}, "cannot become"),
        ({"memory": True}, "learner.memory is False in this run's checkpoint"),
        ({"env": "reacher"}, "The checkpoint has"),
    ],
)
def test_a_resume_that_its_checkpoint_does_not_fit_is_refused_before_ray_starts(stored, change, message):
    with pytest.raises(InputError, match=message):
        resume(stored, platform := KnownPlatform(), **change)
    assert platform.settings is None


def test_the_default_capacity_fits_the_memory_and_cameras_are_announced(caplog):
    caplog.set_level("INFO", "volley")
    spot = f"{ENVIRONMENTS.with_name('games.py')}:Spot"
    here = plan(spot)
    assert 0.32 < here.shard_bytes / (8 * GIB) <= 1 / 3
    assert here.stored_config.replay.capacity == here.config.replay.capacity
    assert f"Replay keeps {here.config.replay.capacity:,} transitions" in caplog.text
    assert "updates a second, of 32 transitions each. A GPU is the remedy" in caplog.text
    caplog.clear()
    cluster = plan(spot, KnownPlatform(Resources(4, 1, 30 * GIB), Resources(4, 0, 12 * GIB)), shards=3)
    assert 0.32 < cluster.shard_bytes / (12 * GIB) <= 1 / 3
    assert (cluster.config.learner.batch_size, "GPU is the remedy" in caplog.text) == (256, False)
    with pytest.raises(InputError, match=r"Lower replay\.capacity"):
        plan(spot, capacity=1_000_000)


@pytest.mark.parametrize(
    ("env", "name", "value"),
    [
        ("CartPole-v1", "exploration.noise", "ou"),
        ("CartPole-v1", "exploration.noise", "gaussian"),
        ("CartPole-v1", "exploration.scale", 0.1),
        ("CartPole-v1", "learner.target_noise", 0.3),
        ("CartPole-v1", "learner.target_deviation", 0.3),
        ("CartPole-v1", "learner.saturation_penalty", 0.3),
        ("Pendulum-v1", "learner.target_entropy", 0.5),
    ],
)
def test_a_setting_for_another_kind_of_action_is_refused_by_name_and_a_hybrid_takes_it(env, name, value):
    with pytest.raises(InputError, match=f"{name} is for (continuous|discrete) actions, but {env} has only"):
        plan(env, **{name: value})
    assert plan(f"{ENVIRONMENTS.with_name('games.py')}:Crane", **{name: value}).spec.actions.branches


@pytest.mark.parametrize("algo", ["sac", "ddpg", "td3", "d4pg"])
def test_every_algorithm_takes_discrete_actions_and_then_its_own_stored_settings(algo):
    stored = plan("CartPole-v1", algo=algo).stored_config
    again = plan("CartPole-v1", **stored.model_dump(include={"learner", "exploration"})).stored_config
    assert (again.learner, again.exploration) == (stored.learner, stored.exploration)


@pytest.mark.parametrize(("size", "said"), [(1, "1 observation,"), (2, "2 observations,")])
def test_the_description_counts_observations(size, said):
    assert said in describe(replace(TENNIS.spec, sensors=vector_sensors([(size,)])))


@pytest.mark.parametrize("given", [{}, {"capacity": 900_000, "workers": 3}])
def test_a_resume_on_a_smaller_machine_derives_again_what_nobody_gave(tmp_path, given):
    large, small = (KnownPlatform(Resources(cpus, 0, size)) for cpus, size in ((9, 64 * GIB), (2, GIB / 50)))
    first = plan("Pendulum-v1", large, run={"dir": str(tmp_path)}, **given)
    with RunStore.create(first.config, "run") as store:
        store.begin(first.stored_config, first.derived)
        store.save_checkpoint(Progress(), first.layout, b"state", ())
    if given:
        with pytest.raises(InputError, match="need 4 CPUs"):
            resume(tmp_path, small, "Pendulum-v1")
        with pytest.raises(InputError, match=r"Lower replay\.capacity"):
            resume(tmp_path, small, "Pendulum-v1", workers=1)
        return
    again = resume(tmp_path, small, "Pendulum-v1").config
    assert (first.config.worker.workers, again.worker.workers) == (7, 1)
    # A third of the memory holds so many rows of 56 bytes.
    assert (first.config.replay.capacity, again.replay.capacity) == (1_000_000, 127_000)
    assert again.learner == first.config.learner
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("capacity: 1000000", "capacity: 9000"))
    assert resume(tmp_path, small, "Pendulum-v1").config.replay.capacity == 9000


@pytest.mark.parametrize(
    ("changes", "lowest", "copies"),
    [({}, 8, 4), ({"max_transitions": 9000}, None, 1), ({"min_samples_per_insert": 32}, None, 4)],
)
def test_a_resume_hurries_unless_it_is_told_otherwise(tmp_path, changes, lowest, copies):
    platform = KnownPlatform(Resources(2, 0, 64 * GIB))
    first = plan("Pendulum-v1", platform, run={"dir": str(tmp_path)})
    with RunStore.create(first.config, "run") as store:
        store.begin(first.stored_config, first.derived)
        store.save_checkpoint(Progress(), first.layout, b"state", ())
    again = resume(tmp_path, platform, "Pendulum-v1", **changes).config
    assert (again.replay.lowest_samples_per_insert, again.worker.copies) == (lowest, copies)


def test_networks_that_read_an_entity_list_flat_go_on_doing_so(stored, monkeypatch):
    sensors = (Sensor("things", (6, 4), kind="entities"),)
    spec = replace(TENNIS.spec, sensors=sensors)
    monkeypatch.setattr("volley.planning.environment.task_spec", lambda *_: spec)
    policy = str(stored / "policy.safetensors")
    made = [plan("tennis"), plan("tennis", init=policy), resume(stored)]
    tasks = [learner_task(each.config, each.spec, each.learner_start) for each in made]
    assert [task.has_encoders for task in tasks] == [True, False, False]


@pytest.mark.parametrize(
    ("changes", "recorded_again", "episodes"),
    [
        ({}, False, 2),
        ({"env.kwargs.wall": 9}, False, 0),
        ({"env.kwargs.wall": 9}, True, 3),
        ({"env.kwargs.wall": 9, "run.same_rewards": True}, False, 2),
        ({"env.kwargs.wall": 9, "imitation.enabled": True}, False, 2),
    ],
)
def test_new_rewards_leave_out_the_recordings_of_the_old_ones(tmp_path, changes, recorded_again, episodes):
    point, file = f"{ENVIRONMENTS}:Point", tmp_path / "bot.arrow"
    volley.record(point, "random", file, episodes=2)
    first = plan(point, run={"dir": str(tmp_path / "run"), "demos": [str(file)]})
    with RunStore.create(first.config, "run") as store:
        store.begin(first.stored_config)
        keep_recordings(first.recordings, store.folder)
        store.save_checkpoint(
            Progress(), first.layout, LocalRun(point, {"compile": "off"}).learner.state(), ()
        )
    if recorded_again:
        volley.record(point, "random", file, episodes=3, overwrite=True)
    resumed = resume(store.folder.path, env=point, **changes)
    rows = resumed.demonstrations
    assert (0 if rows is None else len(set(rows["episode"]))) == episodes
    assert resumed.stored_config.run.demos == ((str(file),) if episodes else ())
