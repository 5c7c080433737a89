import itertools

import numpy as np
import pytest

from actors.envs.info_metrics import MOST_METRICS, InfoMetrics
from tests.actors.envs.test_own_environments import play, returning


def informing(infos):
    given = iter(infos)
    return returning(step=lambda *results: (*results[:4], next(given)))


def test_every_finite_number_at_the_end_is_taken_and_nothing_else():
    loop = {"x": 1}
    loop["again"] = loop
    info = {"is_success": np.True_, "hits": 3, "one": np.ones((1, 1)), 7: 0.5, "a\udc80/$b": False}
    info |= {"costs": {"fuel": np.float32(2), "name": "car"}, "loop": loop}
    info |= {"nan": np.nan, "far": np.inf, "huge": 10**400, "list": [1], "pair": np.ones(2), "none": None}
    info |= {"text": np.str_("1"), "complex": 1j, "empty": np.ones(0), "class": np.ndarray}
    (episode,) = play(informing([{"early": 1}] * 4 + [info]))
    assert episode.metrics == {
        "is_success": 1,
        "hits": 3,
        "one": 1,
        "7": 0.5,
        "a?/$b": 0,
        "costs.fuel": 2,
        "loop.x": 1,
        "loop.again.x": 1,
        "loop.again.again.x": 1,
    }


@pytest.mark.parametrize(
    ("wanted", "first", "second"),
    [
        (["lap", "costs.fuel"], {"lap": 2, "costs.fuel": 4}, {}),
        (["costs", "a.b"], {"costs.fuel": 4, "costs.tyres": 5, "a.b": 6}, {}),
        (["other"], {"other": 1}, {"other": 2}),
        ([], {}, {}),
    ],
)
def test_a_named_key_has_its_last_value_in_each_episode(wanted, first, second):
    infos = [{"lap": 1}, {"lap": 2}, {"costs": {"fuel": 4, "tyres": 5}, "a.b": 6}, None, {"other": 1}]
    episodes = play(informing([*infos, *[{"other": 2}] * 5]), steps=10, metrics=wanted)
    assert [episode.metrics for episode in episodes] == [first, second]


def test_a_name_that_never_comes_gets_one_warning(caplog):
    play(informing(itertools.repeat({"is_success": 1, "hits": 2})), steps=150, metrics=["is_sucess", "hits"])
    assert [record.getMessage() for record in caplog.records] == [
        "env.metrics has 'is_sucess', but so far `info` has held no such number. Did you mean 'is_success'?"
    ]


def test_names_are_bounded_and_the_first_ones_go_on(caplog):
    metrics = InfoMetrics(None)
    found = [metrics.finish(0, {f"level {n}": 1, "hits": n}) for n in range(3 * MOST_METRICS)]
    assert len({name for each in found for name in each}) == MOST_METRICS
    assert found[-1] == {"hits": 3 * MOST_METRICS - 1}
    assert caplog.text.count("env.metrics") == 1


@pytest.mark.parametrize(("wanted", "others"), [(None, {"fuel": 3}), (["fuel"], {"fuel": 3}), ([], {})])
def test_the_metric_that_is_the_score_is_taken_from_any_step_whatever_else_is_wanted(wanted, others):
    metrics = InfoMetrics(wanted, scored=["goal.reached"])
    metrics.see(0, {"goal": {"reached": True}, "early": 1})
    assert metrics.finish(0, {"fuel": 3}) == {"goal.reached": 1} | others
