"""Two real runs with run.repeatable, whose roles are held up at different moments."""

import os
import time
from random import randint

import gymnasium
import numpy as np
import pytest
from safetensors.numpy import load_file

import volley
from tests.environments import curriculum

pytestmark = pytest.mark.long


class Unruly(gymnasium.Env):
    """It draws from the global generators, goes by the order of a set, and stalls by true chance."""

    observation_space = gymnasium.spaces.Box(-9, 9, (2,), np.float32)
    action_space = gymnasium.spaces.Box(0, 2, (1,), np.float32)

    def __init__(self, cost):
        self._cost, self._mark = cost, list(set("abcdefgh")).index("a")

    def reset(self, *, seed=None, options=None):
        self._left = randint(3, 9)
        return self._observe(), {}

    def step(self, action):
        time.sleep(0.05 * (os.urandom(1) == b"\0"))
        reward, self._left = -self._cost * abs(action[0] - self._goal), self._left - 1
        return self._observe(), reward, not self._left, False, {}

    def _observe(self):
        self._goal = np.random.uniform(0, 2)
        return np.float32([self._goal, self._mark])


SETTINGS = {
    "run": {"repeatable": True, "seed": 3},
    "stop": {"max_episodes": 400},
    "env": {"kwargs": {"cost": curriculum(2.0, 1.0, progress=0.3)}},
    "worker": {"workers": 2},
    "replay": {
        "shards": 2,
        "warmup": 200,
        "capacity": 2000,
        "min_samples_per_insert": 4,
    },
    "learner": {
        "actor_hidden": [8],
        "critic_hidden": [8],
        "atoms": 8,
        "batch_size": 32,
        "batches_per_fetch": 8,
    },
    "curiosity": {"enabled": True},
    "evaluation": {"interval_seconds": 0.5, "episodes": 4},
    "report": {"picture": False, "progress": "quiet"},
}


def results(run):
    """All but the times."""
    tables = [
        table.drop_columns([name for name in table.column_names if name.endswith("seconds")]).to_pylist()
        for table in (run.episodes, run.evaluations)
    ]
    policies = [load_file(run.path / f"{name}.safetensors") for name in ("policy", "best")]
    return *tables, [{name: array.tobytes() for name, array in each.items()} for each in policies]


def test_one_seed_gives_the_same_episodes_evaluations_and_policies(tmp_path):
    first, second = (volley.train(Unruly, config=SETTINGS, run_dir=tmp_path / name) for name in "ab")
    assert results(first) == results(second)

    episodes, evaluations, _ = results(first)
    assert len(episodes) == 400 and len(evaluations) > 1
    assert {row["lessons"][0][1] for row in episodes} == {1, 2}
    assert len({row["policy_version"] for row in episodes}) > 3
    by_worker = [[row["length"] for row in episodes if row["worker"] == index][:50] for index in (0, 1)]
    assert len(by_worker[1]) == 50 and by_worker[0] != by_worker[1]
    # The learner is at most the warm-up and two iterations behind the floor.
    owed = 4 * first.summary.transitions / 32
    assert 0.6 * owed < first.summary.updates < owed
