"""The setting env.wrappers."""

import pytest
from mpe2 import simple_spread_v4

import volley
from tests.actors.envs.test_own_environments import play
from tests.in_process import LocalRun
from tests.learner.test_learner import policy_of
from tests.volley.planning.test_resuming_behaviours import begin, resume
from volley_core.errors import InputError

MINE = """
import gymnasium
from tests.environments import Pays

class Game(Pays):
    pass

def add_one(env):
    assert isinstance(env, Game)
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)

def double(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * 2)

def stack(env):
    return gymnasium.wrappers.FrameStackObservation(env, 3)

def forget(env):
    pass
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)


def test_they_apply_in_order_to_every_scene_and_share_the_environments_module():
    episodes = play("mine.py:Game", wrappers=["mine.py:add_one", "mine:double"], scenes=2)
    assert [each.returns for each in episodes] == [(5 * (1 + 1) * 2,)] * 2


def test_a_run_keeps_them_for_a_resume_and_an_evaluation_from_another_folder(tmp_path, monkeypatch):
    settings = {"wrappers": ["mine.py:stack", "gymnasium.wrappers:FlattenObservation"]}
    folder = begin("Pendulum-v1", tmp_path / "run", **settings)
    with LocalRun("Pendulum-v1", settings) as run:
        policy_of(run).save(folder / "policy.safetensors")
    monkeypatch.chdir(tmp_path.parent)
    assert resume(folder)["Pendulum-v1"].spec.shapes == ((9,),)
    assert volley.evaluate(folder, episodes=1).lengths == [200]


def test_a_wrapper_may_turn_an_aec_environment_into_a_parallel_one():
    episodes = play(simple_spread_v4.env, steps=25, wrappers=["pettingzoo.utils:aec_to_parallel"])
    assert [each.length for each in episodes] == [25]


@pytest.mark.parametrize(
    ("env", "wrapper", "message"),
    [
        ("Pendulum-v1", "FlattenObservation", "env.wrappers.*as in gymnasium.wrappers:Flatten"),
        ("Pendulum-v1", "gymnasium.wrappers:FrameStackObservation", "a function of your own.*stack_size"),
        ("Pendulum-v1", "mine.py:forget", "must return an environment, but returned None"),
        ("Pendulum-v1", "mine.py:doubel", "Did you mean 'double'"),
        ("tennis", "mine.py:double", "tennis is neither"),
    ],
)
def test_a_mistake_is_explained(env, wrapper, message):
    with pytest.raises(InputError, match=message):
        LocalRun(env, {"wrappers": [wrapper]})
