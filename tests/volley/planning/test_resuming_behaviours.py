"""Resuming, replacing and scoring the folder of a run that has several behaviours, without Ray."""

import re
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest

import volley
from tests.plans import make_plan
from tests.players import stand_in
from tests.volley.coordinator.samples import overrides
from tests.volley.planning.test_plan import KnownPlatform
from tests.volley.planning.test_plan_behaviours import pair, write_policy  # noqa: F401
from volley.coordinator.launch import _begin
from volley.planning.planner import RunRequest, plan_late_behaviour, plan_run
from volley.store.behaviour_stores import BehaviourStores
from volley.store.checkpoints import Progress
from volley.store.evaluation_policies import EvaluationPolicies
from volley.store.run_store import RunStore
from volley_core.errors import InputError

ADVERSARY = "mpe2.simple_adversary_v3:parallel_env"


def begin(env, folder, *, checkpoint=True, state=b"state", **settings):
    plan = plan_run(RunRequest(env, overrides(run={"dir": str(folder)}, **settings)), KnownPlatform())
    with ExitStack() as cleanup:
        stores = BehaviourStores(cleanup.enter_context(RunStore.create(plan.config, "run")), cleanup)
        _begin(plan, stores)
        for each in plan.behaviours if checkpoint else ():
            stores.by_behaviour[each.spec.name].save_checkpoint(Progress(), each.layout, state, ())
    return folder


def resume(folder, **settings):
    with ExitStack() as cleanup:
        run = cleanup.enter_context(RunStore.reopen(str(folder), None, given := overrides(**settings)))
        stores = BehaviourStores(run.store, cleanup)
        stores.reopen(run, given)
        plan = plan_run(
            RunRequest(run.earlier.env.name, run.overrides, run, stores.reopened), KnownPlatform()
        )
    return {each.spec.name: each for each in plan.behaviours}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """No test here may get as far as training."""
    monkeypatch.setattr(
        "volley.coordinator.launch.plan_run", lambda *_: pytest.fail("A new run was planned.")
    )
    return begin(ADVERSARY, tmp_path / "run")


def test_a_run_that_has_lost_its_config_is_not_started_over(folder):
    (folder / "config.yaml").unlink()
    with pytest.raises(InputError, match=r"has learnt, but no config\.yaml"):
        volley.train(ADVERSARY, run_dir=folder, resume_if_exists=True)


def test_one_behaviours_folder_cannot_be_overwritten(folder):
    with pytest.raises(InputError, match="holds one behaviour of the run"):
        volley.train(ADVERSARY, run_dir=folder / "behaviours" / "agent", overwrite=True)


def test_another_runs_behaviour_is_not_taken_for_its_own(folder, tmp_path):
    shutil.rmtree(folder / "behaviours" / "agent")
    (begin(ADVERSARY, tmp_path / "other") / "behaviours" / "agent").rename(folder / "behaviours" / "agent")
    with pytest.raises(InputError, match="does not hold this run's agent"):
        resume(folder)


def test_a_resume_takes_one_behaviours_limit_and_refuses_a_misspelt_name(folder):
    made = resume(folder, behaviours={"agent": {"max_transitions": 99}})
    assert [made[name].config.stop.max_transitions for name in ("agent", "adversary")] == [99, None]
    with pytest.raises(InputError, match="Did you mean 'agent'"):
        resume(folder, behaviours={"agnt": {"max_transitions": 99}})


@pytest.mark.parametrize("checkpoint", [False, True])
def test_init_goes_only_to_its_behaviour_when_it_is_given_again(pair, tmp_path, checkpoint):  # noqa: F811
    init = write_policy(tmp_path / "policy.safetensors", "Striker")
    made = resume(begin(pair, tmp_path / "run", checkpoint=checkpoint, init=init), init=init)
    assert {name: each.config.run.init for name, each in made.items()} == {"Goalie": None, "Striker": init}
    assert made["Goalie"].learner_start.policy is None


def test_a_snapshot_is_played_only_for_the_behaviours_in_self_play(tmp_path):
    cast = [{"brain": "Player"}, {"brain": "Player", "team": 1}, {"brain": "Referee"}]
    player = str(stand_in(tmp_path, "1.x", "clock", cast=cast))
    folder = begin(player, tmp_path / "run", behaviours={"Player": {"self_play.enabled": True}})
    (folder / "behaviours/Player/snapshots").mkdir()
    write_policy(folder / "behaviours/Player/snapshots/policy-000001.safetensors", "Player")
    for name in ("Player", "Referee"):
        write_policy(folder / "behaviours" / name / "policy.safetensors", name)
    policies = EvaluationPolicies.of(folder, None, "Player")
    assert (list(policies.opponent(1)), list(policies.partners)) == (["Player"], ["Referee"])


def test_a_behaviour_that_never_appears_is_not_waited_for_without_end(pair, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("actors.match.ENDLESS_STEPS", 20)
    folder = begin(pair, tmp_path / "run")
    for name in ("Goalie", "Striker"):
        write_policy(folder / "behaviours" / name / "policy.safetensors", name)
    (tmp_path / "other").mkdir()
    without = stand_in(tmp_path / "other", "1.x", "clock", cast=[{"brain": "Goalie"}])
    with pytest.raises(InputError, match="No agent of Striker has appeared"):
        volley.evaluate(folder, without, behaviour="Striker")


@pytest.mark.parametrize(("split", "behaviours"), [(False, 1), (True, 2)])
def test_a_run_that_did_not_record_whether_it_split_its_agents_goes_on_as_it_was(tmp_path, split, behaviours):
    folder = begin(ADVERSARY, tmp_path / "run", split_agents=split, kwargs={"continuous_actions": True})
    for file in folder.rglob("config.yaml"):
        file.write_text(re.sub("split_agents: .*", "split_agents: null", file.read_text()))
    assert len(resume(folder)) == behaviours


def test_a_resume_keeps_the_storage_of_the_run_and_of_each_behaviour(tmp_path):
    storage = str(tmp_path.resolve() / "storage")
    folder = begin(ADVERSARY, tmp_path / "run", storage=storage)
    assert {each.stored_config.checkpoint.storage for each in resume(folder).values()} == {storage}


def test_a_behaviour_that_appears_after_a_resume_gets_what_was_given_and_its_own_defaults(tmp_path):
    player = str(stand_in(tmp_path, "1.x", "clock", cast=[{"brain": "Goalie"}]))
    own = {"Goalie": {"actor_lr": 0.5}, "Sorter": {"tau": 0.5}}
    folder = begin(player, tmp_path / "run", gamma=0.5, behaviours=own)
    with RunStore.reopen(str(folder), None, []) as run:
        plan = plan_run(RunRequest(player, run.overrides, run), platform := KnownPlatform())
    discrete = replace(make_plan("CartPole-v1", []).spec, name="Sorter")
    late = plan_late_behaviour(plan, discrete, platform, 2).config
    learner = late.learner
    assert (learner.gamma, learner.tau, learner.n_step, learner.actor_lr) == (0.5, 0.5, 4, 1e-3)
    assert (late.run.seed, late.worker.workers) == (plan.config.run.seed, plan.config.worker.workers)
