import random

import numpy as np
import pytest

from tests.environments import Pays, PlainEcho, curriculum
from tests.games import Market
from tests.turn_games import Nim
from tests.volley.planning.test_plan import ECHO, GIB, KnownPlatform, plan
from volley import record
from volley.cluster.resources import Machine, Resources
from volley.config.flags import user_overrides
from volley.planning.planner import RunRequest, plan_run
from volley_core.errors import InputError


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Pays, {"device": "cuda"}, "--device cuda"),
        (Pays, {"on_device": True}, "replay.on_device"),
        (Pays, {"replay": {"min_samples_per_insert": None}}, "replay.min_samples_per_insert"),
        (Pays, {"snapshot_seconds": 5}, "run.snapshot_seconds"),
        (Pays, {"max_seconds": 5, "kwargs": {"pay": curriculum(1, 2, progress=0.5)}}, "stop.max_seconds"),
        ("editor", {}, "Unity editor"),
        (ECHO, {}, "played differently twice"),
    ],
)
def test_what_cannot_be_repeated_is_refused_by_name(env, settings, message):
    with pytest.raises(InputError, match=f"run.repeatable cannot hold.*{message}"):
        plan(env, KnownPlatform(gpus=1), repeatable=True, **settings)


def test_a_cluster_is_refused():
    with pytest.raises(InputError, match="on a Ray cluster"):
        plan(Pays, KnownPlatform(Resources(8, 0, 64 * GIB)), repeatable=True)


def test_a_time_limit_is_warned_of(caplog):
    plan(Pays, repeatable=True, max_seconds=5)
    assert "stop.max_seconds ends each run at another point" in caplog.text


@pytest.mark.parametrize(("generator", "warns"), [(random, False), (random.SystemRandom(), True)])
def test_a_bot_that_may_not_repeat_is_warned_of(generator, warns, caplog):
    def bot(observation, mask):
        return 1 + generator.choice(np.flatnonzero(mask))

    plan_run(
        RunRequest(Nim, user_overrides(None, {"repeatable": True, "opponent": bot}, "the test")),
        KnownPlatform(),
    )
    assert ("played differently twice" in caplog.text) == warns


def test_no_setting_follows_the_machine():
    small, large = KnownPlatform(), KnownPlatform(gpus=1)
    small.local_machine = lambda _: Machine(2, 16 * GIB, 3 * GIB)
    settings = {"repeatable": True, "seed": 1, "compile": "auto", "kwargs": {"size": 2000}}
    first, second = (plan(Pays, each, **settings) for each in (small, large))
    assert first.config.replay.capacity < 1_000_000
    assert first.config == second.config and not second.learner_gpus
    learner = first.config.learner
    assert (first.config.worker.workers, learner.threads, learner.compile) == (1, 1, "off")
    assert first.stored_config.learner.compile == "auto"
    assert plan(Pays, repeatable=True, compile="on").config.learner.compile == "on"


def test_the_global_generators_may_be_used_and_are_left_as_they_were():
    class Global(PlainEcho):
        def _observe(self):
            return super()._observe() + np.float32(random.random() + np.random.random())

    def next_draws(repeatable):
        random.seed(5)
        np.random.seed(5)
        plan(Global, repeatable=repeatable)
        return random.random(), np.random.random()

    assert next_draws(repeatable=True) == next_draws(repeatable=False)


def test_demonstrations_are_the_same_rows_each_time(tmp_path):
    record(Market, policy="random", episodes=5, output=tmp_path / "play.arrow")
    seen = set()
    for leftover in range(20):
        rows = plan(Market, repeatable=True, demos=[tmp_path / "play.arrow"]).demonstrations
        seen.add(rows.tobytes())
        # What is freed here would show in any byte of the next rows that is not initialised.
        np.full(rows.nbytes, leftover, np.uint8)
    assert len(seen) == 1 and len(set(rows["episode"])) == 5
