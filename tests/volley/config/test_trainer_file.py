import copy
import logging
import random
import re
import textwrap
from dataclasses import replace

import pytest
import yaml

from actors.envs.tasks import task_spec
from tests.plans import make_plan
from tests.players import stand_in
from tests.support import ROOT
from volley.config.flags import COMMAND_LINE, user_overrides
from volley.config.overrides import file_overrides, resolve
from volley.config.trainer_file import schema
from volley.config.writing import to_yaml
from volley.planning.environment import examine_environment
from volley.planning.plans import Plan
from volley_core.errors import InputError

ONE = """\
behaviors:
  Rover:
    trainer_type: ppo
    hyperparameters:
      batch_size: 4096
      learning_rate: 3e-4
    network_settings:
      hidden_units: 512
    reward_signals:
      extrinsic:
        gamma: 0.9
        strength: 2.0
    max_steps: 2.0e6
"""
TWO = """\
behaviors:
  Rover: &rover
    max_steps: 1000
    reward_signals: {extrinsic: {gamma: 0.8}}
  Drone:
    <<: *rover
    max_steps: 2000
"""
PARAMETERS = """\
environment_parameters:
  Wind.Speed: 3
  mass: {sampler_type: gaussian, sampler_parameters: {mean: 2, st_dev: 0.5}}
  gap: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 5]]}}
  slope:
    curriculum:
      - name: Début
        value: 0
        completion_criteria: {behavior: Rover, threshold: 0.8}
      - name: 02
        value: {sampler_type: uniform, sampler_parameters: {max_value: 4}}
        completion_criteria:
          behavior: Rover
          measure: progress
          threshold: 0.5
          min_lesson_length: 50
          signal_smoothing: false
          require_reset: true
      - name: Steep
        value: 8
        completion_criteria: {behavior: Rover}
"""
SECTIONS = """\
env_settings: {env_path: Game, env_args: [--level, 007], num_envs: 3, num_areas: 4, timeout_wait: 90, seed: 5}
engine_settings: {width: 320, quality_level: 1, time_scale: 5, capture_frame_rate: 0, no_graphics: true}
checkpoint_settings: {run_id: first, force: true, resume: true}
torch_settings: {device: "cuda:1"}
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "volley")


@pytest.fixture
def given(tmp_path):
    def overrides(text, *assignments, **flags):
        (tmp_path / "t.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return user_overrides("t.yaml", flags, COMMAND_LINE, assignments)

    return overrides


def examined(overrides, behaviour="Rover"):
    """The plan for a player that shows that behaviour."""
    spec = replace(task_spec("reacher", resolve([]).env), name=behaviour, kind="Unity 1.x", is_unity=True)
    facts = examine_environment("editor", overrides, lambda _: {behaviour: spec})
    return Plan(facts.config_for(spec), facts.source, spec)


def test_the_task_carries_over_and_the_tuning_does_not(given, caplog):
    config = examined(given(ONE)).config
    same = {"unity.behaviour": "Rover", "gamma": 0.9, "max_transitions": 2_000_000}
    assert config == examined(user_overrides(same, {}, COMMAND_LINE)).config
    assert config.learner.algo == "sac"
    assert re.search(r"taken +max_steps +stop.max_transitions=2000000", caplog.text)
    assert re.search(r"left +strength +rewards are normalised", caplog.text)
    assert re.search(r"left +trainer_type, hyperparameters", caplog.text)
    assert "Warning" not in caplog.text


@pytest.mark.parametrize(("setting", "algo"), [("algo=td3", "td3"), ("algo=sac", "sac")])
def test_strength_scales_rewards_that_are_not_normalised(given, setting, algo):
    learner = resolve(given(ONE, setting, "normalise_rewards=false")).learner
    assert (learner.reward_scale, learner.algo) == (2, algo)


def test_flags_and_set_override_the_file_and_the_table_says_so(given, caplog):
    config = examined(given(ONE, "gamma=0.5", max_transitions="7")).config
    assert (config.learner.gamma, config.stop.max_transitions) == (0.5, 7)
    assert "stop.max_transitions, but --max-transitions overrides it" in caplog.text


def test_parameters_become_numbers_samplers_and_curricula(given):
    by_score = {"reward": 0.8, "episodes": 1, "window": 50, "smoothing": True, "reset": False}
    by_progress = {"progress": 0.5, "episodes": 50, "smoothing": False, "reset": True}
    assert examined(given(ONE + PARAMETERS)).source.unity.parameters == {
        "Wind.Speed": 3,
        "mass": {"gaussian": [2, 0.5]},
        "gap": {"multirange": [[1, 2], [4, 5]]},
        "slope": {
            "curriculum": [
                {"name": "Début", "value": 0, "until": by_score},
                {"name": "02", "value": {"uniform": [0, 4]}, "until": by_progress},
                {"name": "Steep", "value": 8},
            ]
        },
    }


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("true", 1),
        ("Off", 0),
        ("{sampler_type: gaussian, sampler_parameters: {st_dev: -2}}", {"gaussian": [1, 2]}),
        ("{sampler_type: multirangeuniform, sampler_parameters: {intervals: [[3, 3]]}}", 3),
    ],
)
def test_an_odd_parameter_has_the_value_that_ml_agents_would_send(given, written, value):
    assert resolve(given(f"{ONE}environment_parameters: {{a: {written}}}")).unity.parameters == {"a": value}


def test_the_sections_for_flags_carry_over(given, caplog):
    config = examined(given(ONE + SECTIONS)).config
    unity = config.unity
    assert (unity.arguments, unity.areas, unity.start_timeout_seconds) == (("--level", "007"), 4, 90)
    assert (unity.width, unity.quality_level, unity.time_scale, unity.capture_frame_rate) == (320, 1, 5, 0)
    assert (config.worker.workers, config.run.seed, config.run.dir) == (3, 5, "results/first")
    assert config.learner.device == "auto"
    assert re.search(r"left +force +only --overwrite", caplog.text)
    assert "resume is not taken from a file" in caplog.text


def test_a_run_keeps_out_of_the_results_of_ml_agents(given, tmp_path, caplog):
    for name in ("old", "new"):
        (tmp_path / "results" / name / "run_logs").mkdir(parents=True)
    text = ONE + "checkpoint_settings: {run_id: new, initialize_from: old}"
    run = examined(given(text)).config.run
    assert (run.dir, run.init) == ("results/new-volley", None)
    assert "does not start from old" in caplog.text
    (tmp_path / "results/old/Rover.onnx").touch()
    assert resolve(given(text)).run.init == str(tmp_path.resolve() / "results/old")
    (ours := tmp_path / "results/old-volley").mkdir()
    (ours / "run.json").touch()
    assert resolve(given(text)).run.init == str(ours.resolve())


@pytest.mark.parametrize(
    ("init_path", "model"),
    [
        ("results/old/Rover/Rover-900.pt", "Rover/Rover-900.onnx"),
        ("results\\old\\Rover\\checkpoint.pt", "Rover/Rover-1000.onnx"),
        ("results/old/Rover", "Rover/Rover-1000.onnx"),
        ("Rover-900.pt", "Rover/Rover-900.onnx"),
        ("results/old/Drone/checkpoint.pt", "Drone.onnx"),
        ("results/old/Rover/Rover-500.pt", ""),
    ],
)
def test_init_path_starts_from_the_model_beside_the_checkpoint(given, tmp_path, init_path, model):
    (old := tmp_path.resolve() / "results/old").joinpath("Rover").mkdir(parents=True)
    for name in ("Rover/Rover-900", "Rover/Rover-1000", "Drone"):
        (old / f"{name}.onnx").touch()
    text = f"{ONE}    init_path: {init_path}\ncheckpoint_settings: {{initialize_from: old}}"
    assert resolve(given(text)).run.init == str(old / model)


def test_the_defaults_that_a_configuration_yaml_spells_out_change_none_of_ours(given, caplog):
    written = schema.TrainerOptions.model_validate({"behaviors": {"Rover": {}}}).model_dump(mode="json")
    written["behaviors"]["Rover"] |= {"trainer_type": "ppo", "threaded": False, "keep_checkpoints": 5}
    written["env_settings"] |= {"env_path": None, "base_port": 5005, "max_lifetime_restarts": 10}
    written["checkpoint_settings"] |= {"force": False, "train_model": False}
    written |= {"torch_settings": {"device": None}, "debug": False}
    full, short = (examined(given(text)).config for text in (yaml.dump(written), "behaviors: {Rover: }"))
    assert full.unity == short.unity.model_copy(update={"width": 84, "height": 84, "quality_level": 5})
    assert (full.worker, full.learner, full.run.seed) == (short.worker, short.learner, None)
    assert short.stop.max_transitions == 500_000
    assert not re.search("env_path|force|device|debug|threaded", caplog.text)
    assert "Warning" not in caplog.text


def test_a_chosen_behaviour_has_its_entry_and_its_curricula(given, caplog):
    plan = examined(given(TWO + PARAMETERS, "behaviour=Drone"), "Drone")
    assert (plan.config.stop.max_transitions, plan.config.learner.gamma) == (2000, 0.8)
    assert (plan.source.unity.behaviour, plan.source.unity.parameters["slope"]) == ("Drone", 8)
    assert re.search(r"left +Rover +unity.behaviour chooses another", caplog.text)
    assert "slope wait for the behaviour Rover" in caplog.text


@pytest.mark.parametrize("entries", [ONE, TWO])
def test_a_lesson_that_waits_for_no_behaviour_of_the_file_never_ends(given, caplog, entries):
    config = examined(given(entries + PARAMETERS.replace("Rover", "Boat"))).config
    assert config.unity.parameters["slope"] == 0
    assert "Lesson 1 of slope waits for the behaviour Boat" in caplog.text


def test_each_of_several_behaviours_has_its_entry_unless_a_flag_speaks_for_all(given, caplog):
    limits = [examined(given(TWO), name).config.stop.max_transitions for name in ("Rover", "Drone")]
    assert (limits, resolve(given(TWO)).stop.max_transitions) == ([1000, 2000], None)
    assert re.search(r"taken +Drone: max_steps +stop.max_transitions=2000", caplog.text)
    config = examined(given(TWO, max_transitions="7")).config
    assert (config.stop.max_transitions, config.behaviours["Drone"]) == (7, {"learner.gamma": 0.8})


def test_self_play_carries_over_and_an_entry_can_do_without(given):
    text = """
    default_settings:
      self_play:
        {window: 5, save_steps: 300, swap_steps: 40, play_against_latest_model_ratio: 0.2, initial_elo: 9}
    behaviors: {Rover: , Drone: {self_play: null}}
    """
    assert list(examined(given(text)).config.self_play.model_dump().values()) == [True, 5, 300, 40, 0.2, 9]
    assert not examined(given(text), "Drone").config.self_play.enabled


def test_default_settings_lie_under_each_entry_and_stand_in_for_a_missing_one(given, caplog):
    text = """
    default_settings:
      {max_steps: 9, network_settings: {memory: {}}, reward_signals: {extrinsic: {gamma: 0.7}}}
    behaviors:
      Rover: {max_steps: 5, network_settings: {memory: null}, reward_signals: {extrinsic: {strength: 1}}}
    """
    rover = examined(given(text)).config
    assert (rover.stop.max_transitions, rover.learner.gamma) == (5, 0.7)
    drone = examined(given(text), "Drone").config
    assert (drone.stop.max_transitions, drone.learner.memory, rover.learner.memory) == (9, True, False)
    assert "no entry for Drone" in caplog.text


def test_behaviours_that_do_not_match_are_named(given):
    with pytest.raises(InputError, match="behaviours Rover, Drone, but the build has only Boat"):
        examined(given(TWO), "Boat")
    with pytest.raises(InputError, match=r"no entry for 'Rove'.*Rover, Drone.*Did you mean 'Rover'"):
        resolve(given(TWO, "behaviour=Rove"))


def test_the_only_entry_picks_its_behaviour_from_a_build(given, tmp_path, monkeypatch):
    monkeypatch.setattr("actors.envs.unity.discovery._MAX_SEARCH_STEPS", 30)
    build = stand_in(tmp_path, "1.x", scene="Basic", rival=True)
    assert make_plan(build, given(ONE.replace("Rover", "Rival"))).spec.name == "Rival"
    with pytest.raises(InputError, match=r"t.yaml, line 2: .* no behaviour 'Rover'.*Basic, Rival"):
        make_plan(build, given(ONE))


@pytest.mark.parametrize(
    ("entry", "warning"),
    [
        ("reward_signals: {curiosity: {}}", "no recordings to imitate"),
        ("init_path: old/checkpoint.pt", "does not start from that checkpoint"),
    ],
)
def test_a_missing_feature_gets_a_warning(given, caplog, entry, warning):
    examined(given(f"behaviors: {{Rover: {{{entry}}}}}"))
    assert any(re.search(warning, each.message) for each in caplog.records if each.levelname == "WARNING")


def test_memory_carries_over_with_the_width_of_its_cell(given, caplog):
    text = ONE.replace("hidden_units: 512", "memory: {memory_size: 256, sequence_length: 32}")
    learner = examined(given(text)).config.learner
    assert (learner.memory, learner.memory_size, learner.sequence_length) == (True, 128, 32)
    assert re.search(r"taken +memory_size +learner.memory_size=128 \(half", caplog.text)
    assert "Warning" not in caplog.text
    with pytest.raises(InputError, match=r"line 8: .*memory.memory_size cannot be '?0"):
        given(text.replace("256", "0"))


def switches(config):
    return config.curiosity.enabled, config.imitation.enabled, config.imitation.task_rewards


GAIL = "gail: {demo_path: a.demo, strength: 0.01}"


@pytest.mark.parametrize(
    ("entry", "expected", "row"),
    [
        (
            "reward_signals: {extrinsic: {}, curiosity: {strength: 0.02}}",
            (True, False, True),
            "left +curiosity: strength +it is in the game's units",
        ),
        (
            "reward_signals: {extrinsic: {}, rnd: {encoding_size: 64}}",
            (True, False, True),
            "taken +rnd +curiosity.enabled=true",
        ),
        (
            "reward_signals: {extrinsic: {}, curiosity: {strength: 0}}",
            (False, False, True),
            "left +curiosity +its strength is 0",
        ),
        (
            f"reward_signals: {{extrinsic: {{}}, {GAIL}}}",
            (False, True, True),
            "taken +gail +imitation.enabled=true",
        ),
        (f"reward_signals: {{{GAIL}}}", (False, True, False), "recordings alone"),
        (
            "reward_signals: {extrinsic: {strength: 0}}, behavioral_cloning: {demo_path: a.demo}",
            (False, True, False),
            "recordings alone",
        ),
        ("behavioral_cloning: {demo_path: a.demo}", (False, False, True), "taken +demo_path +run.demos"),
    ],
    ids=range(7),
)
def test_reward_signals_turn_on_curiosity_and_imitation(given, caplog, entry, expected, row):
    config = examined(given(f"behaviors: {{Rover: {{{entry}}}}}")).config
    assert switches(config) == expected
    assert (config.curiosity.strength, config.imitation.strength) == (1, 1)
    assert config.run.demos == (("a.demo",) if "a.demo" in entry else ())
    assert re.search(row, caplog.text)
    assert "Warning" not in caplog.text


def test_an_entry_can_do_without_the_rewards_of_default_settings(given):
    text = f"""
    default_settings: {{reward_signals: {{curiosity: {{}}, {GAIL}}}}}
    behaviors: {{Rover: , Drone: {{reward_signals: {{extrinsic: {{}}, curiosity: null, gail: null}}}}}}
    """
    assert switches(examined(given(text)).config) == (True, True, False)
    assert switches(examined(given(text), "Drone").config) == (False, False, True)


def test_recordings_are_found_above_the_file_and_given_once(tmp_path):
    for folder in ("game/config", "game/Demos"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "game/Demos/é.demo").touch()
    path = {"demo_path": "Demos\\é.demo"}
    entry = {"behavioral_cloning": path, "reward_signals": {"gail": path}}
    (tmp_path / "game/config/t.yaml").write_text(yaml.dump({"default_settings": entry}), encoding="utf-8")
    demos = examined(user_overrides("game/config/t.yaml", {}, COMMAND_LINE)).config.run.demos
    assert demos == (str(tmp_path.resolve() / "game/Demos/é.demo"),)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (
            "max_steps",
            "max_step",
            r"line 13: behaviors.Rover has no key 'max_step'. Did you mean 'max_steps'",
        ),
        (
            "2.0e6",
            "lots",
            r"line 13: behaviors.Rover.max_steps cannot be 'lots'. It must be a valid number\.$",
        ),
        ("0.9", "9", r"line 11: .*gamma cannot be 9"),
        ("batch_size", "max_steps", r"line 4: .*hyperparameters cannot be used. max_steps belongs beside it"),
        ("behaviors", "behaviours", r"line 1: .*Did you mean 'behaviors'"),
        ("      batch_size", "    batch_size: 1\n    x:\n      y", r"line 5: .* no key 'batch_size'"),
        ("Speed: 3", "Speed: fast", r"line 15: environment_parameters.Wind.Speed cannot be 'fast'"),
        ("mean: 2", "min_value: 2", r"line 16: .*takes mean and st_dev, not min_value"),
        ("[1, 2]", "[1]", r"line 17: .*intervals\[0\] needs two numbers"),
        ("[1, 2]", "[3, 2]", r"line 17: .*3 is above 2"),
        (
            "behavior: Rover, ",
            "",
            r"line 22: .*curriculum\[0\].completion_criteria needs a value for behavior",
        ),
        ("threshold: 0.5", "threshold: 5", r"line 25: .*between 0 and 1"),
        ("{behavior: Rover, threshold: 0.8}", "", r"line 19: .*Lesson 1 is not the last"),
        ("environment_parameters", "learner", r"line 14: .*with --set"),
        (
            ONE + PARAMETERS,
            "Rover: {trainer: ppo}",
            r"line 1: Rover is not under `behaviors`.*upgrade_config",
        ),
    ],
    ids=range(15),
)
def test_a_mistake_is_refused_with_its_line(given, old, new, error):
    with pytest.raises(InputError, match=error):
        resolve(given((ONE + PARAMETERS).replace(old, new, 1)))


def test_volleys_spelling_of_behaviors_is_named_in_a_file_that_has_nothing_else(given):
    with pytest.raises(InputError, match=r"line 1: .*Did you mean 'behaviors'"):
        given(ONE.replace("behaviors", "behaviours"))


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("hidden_units", "memroy", "line 8: behaviors.Rover.network_settings has no key 'memroy'.*'memory'"),
        (
            "  max_steps",
            "  max_steps: 5\n    max_steps",
            "line 14: max_steps is given twice, first on line 13",
        ),
        ("threshold: 0.8", "threshold: 0.8, soon: 1", r"line 22: .*completion_criteria has no key 'soon'"),
        (
            "behaviors",
            "default_settings: {network_settings: {use_recurrent: false}}\nbehaviors",
            "line 1: default_settings.network_settings has no key 'use_recurrent', so it is ignored",
        ),
        ("mass: {", "mass: {seed: 1, ", "line 16: environment_parameters.mass has no key 'seed'"),
        ("behaviors", "engine_settings: {capture_frame_rate: -1}\nbehaviors", "rate is -1, which is ignored"),
        ("  max_steps", "  self_play: {swap_steps: 0}\n    max_steps", "swap_steps is 0, which is ignored"),
    ],
    ids=range(7),
)
def test_a_stray_or_repeated_key_that_ml_agents_takes_gets_one_warning(given, caplog, old, new, warning):
    config = examined(given((ONE + PARAMETERS).replace(old, new, 1))).config
    assert (config.learner.gamma, config.stop.max_transitions) == (0.9, 2_000_000)
    [said] = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert re.search(warning, said)


def test_the_values_of_keys_that_are_left_do_not_matter(given, caplog):
    plugin = (
        ONE.replace("ppo", "my_trainer").replace("batch_size: 4096", "its_own: [a]").replace("512", "wide")
    )
    assert examined(given(plugin)).config == examined(given(ONE)).config
    assert "Warning" not in caplog.text


def test_python_tags_are_passed_over_and_run_nothing(given, tmp_path):
    tagged = f"""\
behaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict
  args:
  - !!python/name:mlagents.trainers.settings.TrainerSettings ''
  dictitems:
{textwrap.indent(ONE.partition(":")[2], "  ")}
debug: !!python/object/apply:os.mkdir [made]
"""
    assert resolve(given(tagged)) == resolve(given(ONE))
    assert not (tmp_path / "made").exists()


def test_a_volley_file_is_not_mistaken_for_a_trainer_file(given):
    assert resolve(given("kwargs: {trainer: 1, behaviors: 2}")).env.kwargs == {"trainer": 1, "behaviors": 2}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("utf-8", "\n")])
def test_a_file_means_the_same_however_it_is_saved(given, encoding, end):
    text = ONE + PARAMETERS
    assert resolve(given(text.replace("\n", end).encode(encoding))) == resolve(given(text))


def stored(config, folder):
    (folder / "config.yaml").write_text(to_yaml(config), encoding="utf-8")
    return resolve([file_overrides(folder / "config.yaml")])


def test_a_damaged_file_is_refused_plainly_or_gives_a_config_that_can_be_stored(tmp_path):
    whole, generator, taken = yaml.safe_load(ONE + PARAMETERS + SECTIONS), random.Random(0), 0
    for _ in range(400):
        document = parent = copy.deepcopy(whole)
        while True:
            key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or generator.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = generator.choice(
            [None, -1, 0, 0.5, 1e300, float("nan"), True, "", "é\0", [], [{}], {}, {1: 2}]
        )
        try:
            config = resolve(user_overrides(document, {}, COMMAND_LINE))
        except InputError as error:
            assert str(error).startswith("config: ")
        else:
            taken += 1
            assert taken % 5 or stored(config, tmp_path) == config
    assert 50 < taken < 350


def test_unitys_own_files_are_taken(data, tmp_path):
    files = sorted((data / "unity/configs").glob("*.yaml"))
    assert files
    for file in files:
        for name, entry in yaml.safe_load(file.read_bytes())["behaviors"].items():
            config = examined(user_overrides(file, {}, COMMAND_LINE), name).config
            gamma = entry["reward_signals"]["extrinsic"]["gamma"]
            assert (config.stop.max_transitions, config.learner.gamma) == (entry["max_steps"], gamma)
            assert switches(config) == (False, "gail" in entry["reward_signals"], True)
            assert stored(config, tmp_path) == config


def test_the_manual_names_every_key():
    page = (ROOT / "docs/migrating.md").read_text(encoding="utf-8")
    sections = (schema.EnvSection, schema.EngineSection, schema.CheckpointSection, schema.CompletionCriteria)
    for model in (schema.TrainerOptions, schema.Behaviour, schema.RewardSignals, *sections):
        assert [key for key in model.known_keys() if not re.search(rf"[`.]{key}[`.:]", page)] == []
