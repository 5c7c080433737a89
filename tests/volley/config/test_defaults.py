from dataclasses import replace

import pytest

from tests.plans import make_plan
from tests.support import ROOT
from tests.turn_games import Nim
from volley.config.conflicts import ignored_settings
from volley.config.defaults import Hardware, Situation, derive
from volley.config.overrides import resolve, value_overrides
from volley.store.layout import RunFolder
from volley.store.stored_settings import stored_config


def config(env="Pendulum-v1", **settings):
    return make_plan(env, [value_overrides(settings, "the test")]).config


@pytest.mark.parametrize("algo", ["ddpg", "td3", "d4pg"])
def test_the_deterministic_algorithms_keep_their_released_defaults(algo):
    made = config(algo=algo, scenes=8)
    learner = made.learner
    assert (learner.gamma, learner.tau, learner.n_step, learner.layer_norm) == (0.99, 0.03, 2, False)
    assert (learner.policy_average_updates, made.replay.min_samples_per_insert) == (1000, 32)
    assert (made.exploration.noise, config(algo=algo, tau=0.5).learner.tau) == ("gaussian", 0.5)


def test_a_released_runs_settings_switch_on_nothing_that_it_lacked():
    stored = stored_config(RunFolder(ROOT / "tests" / "release" / "fixtures" / "shared"))
    learner = stored.learner
    assert (learner.lr_decay, learner.normalise_rewards, learner.observation_floor) == (False, False, 0.01)
    assert stored.exploration.longest_hold == 1


def test_a_gpu_changes_only_the_sizes_that_nobody_chose():
    def changed(given, situation):
        on_gpu = derive(given, replace(situation, hardware=Hardware(gpu=True)))
        return dict(on_gpu.items() - derive(given, situation).items())

    assert changed({"learner.critic_hidden": (8,), "learner.batch_size": 128}, Situation()) == {
        "learner.actor_hidden": (256, 256),
        "learner.actor_lr": 5e-4,
        "learner.critic_lr": 5e-4,
    }
    assert changed({}, Situation(make_plan("reacher", []).spec, built_in=True)) == {}


def test_only_sac_has_a_target_deviation():
    assert ignored_settings(config(target_deviation=0.3)) == {}
    assert ignored_settings(config("reacher", target_deviation=0.3)) == {
        "learner.target_deviation": "learner.algo=d4pg"
    }


def test_a_given_scale_of_noise_is_obeyed():
    noises = [config(**given).exploration.noise for given in ({}, {"scale": 0.1}, {"longest_hold": 4})]
    assert noises == ["policy", "gaussian", "policy"]


@pytest.mark.parametrize("name", ["reward_scale", "saturation_penalty", "target_noise", "target_noise_clip"])
def test_a_setting_that_sac_has_no_use_for_is_named_and_never_switches_the_algorithm(name):
    assert config(**{name: 0.3}).learner.algo == "sac"
    assert list(ignored_settings(config(**{name: 0.3}))) == [f"learner.{name}"]
    assert ignored_settings(config(algo="d4pg", **{name: 0.3})) == {}


def test_added_noise_is_white_and_its_scale_means_nothing_to_the_policys_own():
    assert config(scale=0.1).exploration.longest_hold == 1
    assert ignored_settings(config()) == {}
    assert list(ignored_settings(config(noise="policy", scale=0.1))) == ["exploration.scale"]


def test_the_floor_of_samples_per_insert_falls_with_a_workers_agents_unless_it_is_given():
    given = ({}, {"scenes": 2}, {"scenes": 16}, {"scenes": 16, "min_samples_per_insert": 32})
    assert [config(**each).replay.min_samples_per_insert for each in given] == [32, 16, 2, 32]
    assert [config(**each).replay.lowest_samples_per_insert for each in given] == [8, 4, 0.5, None]


@pytest.mark.parametrize(
    ("env", "settings", "copies"),
    [
        ("Pendulum-v1", {}, 4),
        ("Pendulum-v1", {"max_episodes": 10}, 1),
        ("Pendulum-v1", {"scenes": 2}, 1),
        ("CartPole-v1", {"kwargs": {"num_envs": 1}}, 1),
        (f"{ROOT / 'tests' / 'environments.py'}:Echo", {}, 1),
    ],
)
def test_workers_make_copies_only_where_that_is_known_to_be_safe(env, settings, copies):
    assert config(env, **settings).worker.copies == copies


@pytest.mark.parametrize(
    ("game", "settings", "expected"),
    [
        ("Spot", {}, (2, 8, True)),
        ("Crane", {}, (2, 32, True)),
        ("Market", {}, (4, 12, True)),
        ("Market", {"env.kwargs.goods": 65}, (4, 12, False)),
        ("Market", {"env.kwargs.goods": 65, "n_step": 1, "categorical": True}, (1, 12, True)),
        ("Market", {"algo": "d4pg"}, (2, 32, True)),
    ],
    ids=str,
)
def test_sacs_defaults_follow_the_sensors_and_actions(game, settings, expected):
    made = config(f"{ROOT / 'tests' / 'games.py'}:{game}", **settings)
    floor = made.replay.min_samples_per_insert
    assert (made.learner.n_step, floor, made.learner.switch("categorical")) == expected


def test_sac_on_a_built_in_task_is_the_default_with_that_tasks_scoring():
    made = config("tennis", algo="sac")
    assert (made.learner, made.exploration) == (config(algo="sac").learner, resolve([]).exploration)
    assert (made.stop.target, made.score.reduction) == (0.5, "max")


def test_with_memory_a_step_gets_as_many_updates_of_a_larger_batch():
    plain, made = config(), config(memory=True)
    assert made.learner.batch_size == 4 * plain.learner.batch_size
    for floor in ("replay.min_samples_per_insert", "replay.lowest_samples_per_insert"):
        assert made.value(floor) == 4 * plain.value(floor)
    assert config(memory=True, max_samples_per_insert=50).replay.min_samples_per_insert == 50
    assert ignored_settings(config(sequence_length=8)) == {"learner.sequence_length": "learner.memory=false"}


def test_only_self_play_in_turns_opens_at_random_and_forgets_old_games():
    self_play = {"self_play.enabled": True}
    made = [config(Nim, **self_play), config(Nim), config("CartPole-v1", **self_play)]
    assert [each.exploration.random_opening for each in made] == [3, 0, 0]
    assert [each.replay.capacity for each in made] == [100_000, 1_000_000, 1_000_000]
    assert [each.learner.n_step for each in made] == [1, 4, 4]
    assert config(Nim, warmup=150_000, **self_play).replay.capacity == 150_000
    assert config(Nim, random_opening=1).exploration.noise == "policy"


def test_a_presets_target_is_not_taken_for_a_metrics():
    assert [config("tennis", **given).stop.target for given in ({}, {"score.metric": "wins"})] == [0.5, None]
