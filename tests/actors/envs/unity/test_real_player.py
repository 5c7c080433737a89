import numpy as np
import pytest

from actors.envs.interface import End, Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.env import UnityEnv
from actors.envs.unity.process.builds import find_build
from actors.envs.unity.settings import UnitySettings
from protos.errors import InputError
from tests.players import real_player


def open_real(continuous=True):
    build = find_build(str(real_player(continuous).parent))
    return UnityEnv(build.executable, EnvSettings(), UnitySettings(), Launch(seed=0))


def balance(observations):
    """Tilts each platform against its ball's position and velocity."""
    tilt_z, tilt_x, x, _, z, speed_x, _, speed_z = observations.T
    return np.stack([x + 0.8 * speed_x - 20 * tilt_z, -z - 0.8 * speed_z - 20 * tilt_x], 1).clip(-1, 1)


def test_a_drop_terminates_and_the_time_limit_does_not():
    with open_real() as env:
        spec = env.spec
        assert (spec.name, spec.kind, spec.agents) == ("Ball3DBrain", "Unity API-2", 12)
        assert (spec.observation_size, spec.action_size) == (8, 2)
        step, ends = env.reset(), set()
        for _ in range(1001):
            actions = balance(step.observations)
            actions[0] = 1
            step = env.step(actions)
            if step.ends:
                rewards = step.ends.rewards.round().tolist()
                ends |= set(zip(step.ends.kinds.tolist(), rewards, strict=True))
    assert ends == {(End.TERMINATED, -1), (End.CUT, 0)}


def test_discrete_actions_are_refused():
    with pytest.raises(InputError, match=r"Ball3DBrain has discrete actions \(2 choices\)"):
        open_real(continuous=False)
