import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from actors.envs.copies import missing_dependency
from actors.envs.gymnasium_env import GymnasiumEnv, open_gymnasium_id
from actors.envs.interface import End, Launch
from actors.envs.settings import EnvSettings
from actors.envs.spaces import ActionFormat, ObservationFormat
from protos.errors import EnvError, InputError


class Counter(gymnasium.Env):
    """Observes its step count, always in the same array."""

    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Box(0, 10, (2,))

    def __init__(self, terminate_at=None, truncate_at=None):
        self.terminate_at, self.truncate_at = terminate_at, truncate_at
        self.count, self.seeds, self.closed = np.zeros(1, np.float32), [], 0

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.action = action
        self.count += 1
        return self.count, 1.0, self.count[0] == self.terminate_at, self.count[0] == self.truncate_at, {}

    def close(self):
        self.closed += 1


def adapt(*copies, seed=0, **settings):
    return GymnasiumEnv(iter(copies).__next__, EnvSettings(scenes=len(copies), **settings), Launch(seed))


@pytest.mark.parametrize(
    ("ending", "cap", "kind"),
    [
        ({"terminate_at": 2}, None, End.TERMINATED),
        ({"truncate_at": 2}, None, End.TRUNCATED),
        ({"terminate_at": 2, "truncate_at": 2}, 2, End.TERMINATED),
        ({}, 2, End.TRUNCATED),
    ],
)
def test_an_end_carries_the_final_observation(ending, cap, kind):
    env = adapt(Counter(**ending), max_episode_steps=cap)
    env.reset()
    steps = [env.step(np.zeros((1, 2), np.float32)) for _ in range(4)]
    assert [step.observations.item() for step in steps] == [1, 0, 1, 0]
    assert [step.rewards.item() for step in steps] == [1, 0, 1, 0]
    assert [step.ends is not None for step in steps] == [False, True, False, True]
    ends = steps[3].ends
    assert (ends.observations.item(), ends.rewards.item(), ends.kinds.item()) == (2, 1, kind)


def test_scenes_get_their_own_actions_and_end_alone():
    copies = Counter(), Counter(terminate_at=1)
    env = adapt(*copies)
    env.reset()
    step = env.step(np.array([[-1, 1], [0, 0.5]], np.float32))
    assert [copy.action.tolist() for copy in copies] == [[0, 10], [5, 7.5]]
    assert step.ends.agents.tolist() == [1]
    assert step.observations.tolist() == [[1], [0]]


def test_each_copy_is_seeded_once_and_apart_from_those_of_other_workers():
    copies = [Counter() for _ in range(4)]
    for env in adapt(*copies[:2], seed=0), adapt(*copies[2:], seed=1):
        env.reset()
        env.reset()
    assert len({copy.seeds[0] for copy in copies} - {None}) == 4
    assert {copy.seeds[1] for copy in copies} == {None}


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.sampled_from([np.float32, np.float64]))
def test_scaled_actions_stay_within_bounds(low, width, dtype):
    space = spaces.Box(np.full((2, 1), low, dtype), np.full((2, 1), low + width, dtype), dtype=dtype)
    (action,) = ActionFormat(space, "it").scale(np.array([[-1, 1]], np.float32))
    assert space.contains(action)
    np.testing.assert_allclose(action.ravel(), [low, low + width], atol=1e-6 * (abs(low) + width) + 1e-30)


def test_nested_observations_are_flattened():
    space = spaces.Dict({"a": spaces.Box(0, 9, (2, 1)), "b": spaces.Tuple([spaces.Discrete(3)])})
    flat = ObservationFormat(space, "it").flatten({"a": [[4], [5]], "b": (1,)})
    assert flat.tolist() == [4, 5, 0, 1, 0]


@pytest.mark.parametrize(
    ("attribute", "space", "message"),
    [
        ("action_space", spaces.Discrete(2), r"discrete actions, Discrete\(2\)"),
        ("action_space", spaces.Box(0, 3, (1,), np.int64), "discrete actions"),
        ("action_space", spaces.Box(-np.inf, 1, (1,)), "unbounded"),
        ("action_space", spaces.Tuple([spaces.Box(0, 1)]), "one Gymnasium Box"),
        ("observation_space", spaces.Dict({"eye": spaces.Box(0, 1, (8, 8, 3))}), r"images .*\[8, 8, 3\]"),
        ("observation_space", spaces.Sequence(spaces.Box(0, 1)), "not a vector of fixed size"),
    ],
)
def test_a_refusal_names_the_space_and_closes_the_environment(attribute, space, message):
    copy = Counter()
    setattr(copy, attribute, space)
    with pytest.raises(InputError, match=message):
        adapt(copy)
    assert copy.closed == 1


def test_one_object_cannot_be_two_scenes():
    copy = Counter()
    with pytest.raises(InputError, match="same object"):
        adapt(copy, copy)


def test_a_breakdown_names_the_environment():
    copy = Counter()
    with adapt(copy) as env:
        env.reset()
        copy.count = np.zeros(3)
        with pytest.raises(EnvError, match=r"Counter failed in step\(\).*size 3"):
            env.step(np.zeros((1, 2), np.float32))
    env.close()
    assert copy.closed == 1


def test_an_id_takes_keyword_arguments_and_records():
    settings = EnvSettings(kwargs={"g": 0.0}, scenes=2)
    with open_gymnasium_id("Pendulum-v1", settings, Launch(0, record=True)) as env:
        assert (env.spec.name, env.spec.actions.high, env.spec.step_seconds) == ("Pendulum-v1", ((2,),), 0.05)
        before, after = env.reset(), env.step(np.zeros((2, 1), np.float32))
        np.testing.assert_array_equal(before.observations[:, 2], after.observations[:, 2])
        assert env.render().shape == (500, 500, 3)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("Pendulum-v7", {}, "Did you mean 'Pendulum-v1'"),
        ("tenis", {}, "Did you mean 'tennis'"),
        ("no such thing!", {}, "There is no environment"),
        ("Pendulum-v1", {"gravity": 1}, "gravity.*Check env.kwargs"),
        ("CartPole-v1", {}, "discrete actions"),
    ],
)
def test_a_bad_id_is_explained(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        open_gymnasium_id(name, EnvSettings(kwargs=kwargs), Launch(0))


def test_a_missing_dependency_names_its_extra():
    error = missing_dependency("Ant-v5", gymnasium.error.DependencyNotInstalled("MuJoCo is not installed"))
    assert "volley-rl[mujoco]" in str(error)
