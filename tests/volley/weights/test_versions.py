"""Kept versions, minimum scores and behaviours, from the store through `volley serve` to the client."""

import math
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest

import volley
from tests.release.probes import FIXTURES
from tests.support import wait_for
from tests.volley.store.sample_runs import evaluation
from tests.volley.weights.folders import Trainer, new_run, planned, spec, write_behaviours
from tests.volley.weights.serving import HubThread, policy_bytes, served
from volley.config.overrides import resolve, value_overrides
from volley.store.behaviour_stores import BehaviourStores
from volley.store.catalogue import Catalogue, KeptPolicy
from volley.store.run_store import RunStore
from volley_core.errors import InputError, VolleyError


@pytest.fixture
def run(tmp_path):
    with new_run(tmp_path / "run") as run:
        for version, score in {10: 1, 20: 9, 30: 5, 40: 2}.items():
            run.evaluate(version, score)
        run.snapshot(21)
        run.snapshot(30)
        run.publish(41)
        yield run


def scores(client, **options):
    return {each.version: each.score for each in client.versions(**options)}


def test_every_listed_version_can_be_pulled(run):
    with served(run.store.folder.path) as client:
        listed = client.versions()
        assert [(e.version, e.updates, e.score, e.snapshot, e.best, e.newest) for e in listed] == [
            (10, 10, 1, None, False, False),
            (20, 20, 9, None, True, False),
            (21, 21, None, 1, False, False),
            (30, 30, 5, 2, False, False),
            (40, 40, 2, None, False, False),
            (41, 41, None, None, False, True),
        ]
        newest = client.get()
        for each in listed:
            weights = client.get(newest, version=each.version)
            assert (weights.data, weights.score) == (run.policy(each.version).data, each.score)
        with pytest.raises(VolleyError, match=r"Version 2 is not kept.* Snapshot 2 is version 30"):
            client.get(version=2)


def test_a_version_keeps_the_number_of_its_first_snapshot(run):
    run.snapshot(30)
    with served(run.store.folder.path) as client:
        assert {each.version: each.snapshot for each in client.versions()}[30] == 2


def test_a_minimum_gets_the_newest_version_whose_own_score_reaches_it(run):
    with served(run.store.folder.path) as client:
        for minimum, version in {-math.inf: 40, 0: 40, 2: 40, 2.1: 30, 5: 30, 9: 20}.items():
            assert client.get(min_score=minimum).data == run.policy(version).data
        assert client.get(min_score=0, best=True).version == 20
        assert client.get(min_score=0, version=10).version == 10
        for options, message in [
            ({"min_score": 9.5}, "highest score is 9, of version 20"),
            ({"min_score": 9.5, "best": True}, "Version 20 scored 9"),
            ({"min_score": 0, "version": 21}, "Version 21 has no score"),
            ({"min_score": math.nan}, "NaN"),
            ({"version": -1}, "not a version"),
            ({"version": 20, "best": True}, "two choices"),
        ]:
            with pytest.raises(VolleyError, match=message):
                client.get(**options)


def test_a_watcher_with_a_minimum_gets_only_what_passes_in_the_last_lesson(run):
    with served(run.store.folder.path) as client:
        stream = client.watch(min_score=5)
        assert next(stream).version == 30
        run.evaluate(50, 99, in_last_lessons=False)
        run.evaluate(60, 4)
        run.publish(61)
        wait_for(lambda: {60, 61} <= scores(client).keys())
        assert client.get(min_score=5).version == 30
        run.evaluate(70, 6)
        assert next(stream).data == run.policy(70).data
        # A confirmation plays the same version again, on more episodes.
        run.evaluate(70, 3)
        wait_for(lambda: client.get(min_score=5).version == 30)


@pytest.mark.parametrize("score", [math.nan, math.inf])
def test_a_score_that_is_not_finite_neither_passes_nor_makes_the_best(run, score):
    record, data = replace(evaluation(1), policy_version=50, mean_score=score), run.policy(50).data
    run.store.policy_writer.save_evaluated(record, data)
    assert not run.store.policy_writer.save_if_best(record, data)
    with served(run.store.folder.path) as client:
        assert (scores(client)[50], client.get(min_score=0).version) == (None, 40)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"self_play": {"enabled": True}}, "matches"), ({"evaluation": {"episodes": 0}}, "evaluation.episodes")],
)
def test_a_run_that_gives_no_scores_refuses_a_minimum_at_once(tmp_path, settings, message):
    with new_run(tmp_path, **settings) as run:
        run.publish(1)
    for path, reason in ((tmp_path, message), (tmp_path / "policy.safetensors", "Serve its run folder")):
        with served(path) as client:
            with pytest.raises(InputError, match=reason):
                client.get(min_score=0)
            with pytest.raises(InputError, match=reason):
                next(client.watch(min_score=0))


def test_the_latest_and_the_highest_evaluated_policies_are_kept(tmp_path):
    with new_run(tmp_path) as run:
        run.snapshot(30)
        for version in range(1, 51):
            run.evaluate(version, -abs(version - 10.5))
        kept = {*range(6, 16), 30, *range(41, 51)}
        assert run.store.policy_writer.catalogue.policies.keys() == run.store.metadata.scores.keys() == kept
    with new_run(tmp_path) as run:
        assert not list(run.store.folder.evaluated.iterdir())


@pytest.mark.parametrize(("changes", "kept"), [({}, {10: 1}), ({"score.reduction": "max"}, {})])
def test_a_resume_keeps_the_scores_unless_their_meaning_changes(tmp_path, changes, kept):
    with new_run(tmp_path) as run:
        run.evaluate(10, 1)
    with RunStore.reopen(str(tmp_path), None, [value_overrides(changes, "test")]) as reopened:
        reopened.store.begin(resolve(reopened.overrides))
        assert (
            reopened.store.policy_writer.catalogue.scores,
            list(reopened.store.policy_writer.catalogue.policies),
        ) == (kept, [10])


def test_a_released_runs_versions_have_the_scores_of_its_history():
    stored = volley.load_run(FIXTURES / "shared")
    history = {row["policy_version"]: row["mean_score"] for row in stored.evaluations.to_pylist()}
    versions = {stored.policy(each).version for each in (None, "best", *stored.snapshots)}
    with served(stored.path) as client:
        assert scores(client) == {version: history.get(version) for version in versions}
        last, best = stored.policy().version, stored.policy("best").version
        assert client.get(min_score=history[last]).version == last
        assert client.get(min_score=history[best]).version == best != last


def test_a_released_run_keeps_its_scores_when_it_is_resumed(tmp_path):
    folder = shutil.copytree(FIXTURES / "shared", tmp_path / "run")
    last = volley.load_run(folder).evaluations.to_pylist()[-1]
    with RunStore.reopen(str(folder), None, []) as reopened:
        reopened.store.begin(resolve(reopened.overrides))
        assert reopened.store.metadata.scores[last["policy_version"]] == last["mean_score"]


def test_damaged_and_foreign_files_are_passed_over(run, caplog):
    folder = run.store.folder
    folder.snapshot(1).write_bytes(b"damaged")
    folder.snapshot(3).write_bytes(policy_bytes(35, "another"))
    # This one's header is whole, so the damage shows only when it is fetched.
    folder.evaluated_policy(40).write_bytes(run.policy(40).data[:-4] + b"\xff" * 4)
    with served(folder.path) as client:
        assert client.get(min_score=0).version == 30
        assert list(scores(client)) == [10, 20, 30, 41]
    assert "Version 40 cannot be served" in caplog.text


def test_another_runs_policy_does_not_get_the_folders_scores(run):
    run.store.folder.policy.write_bytes(policy_bytes(40, "another"))
    with served(run.store.folder.path) as client:
        assert scores(client) == {40: None}


def test_a_kept_version_is_fetched_once_and_a_slow_fetch_is_tried_again():
    fetches = []

    async def load(behaviour, version):
        fetches.append(version)
        if len(fetches) == 1:
            raise TimeoutError
        return policy_bytes(version)

    with HubThread(load=load) as hub, volley.WeightsClient(hub.endpoint) as client:
        hub.publish(9)
        hub.publish_catalogue(Catalogue({4: KeptPolicy("file", 0)}))
        assert client.get(version=4).data == client.get(version=4).data == policy_bytes(4)
    assert fetches == [4, 4]


def test_each_behaviour_has_its_own_versions(tmp_path):
    write_behaviours(tmp_path, "Kicker", "Keeper?team=1")
    with served(tmp_path) as client:
        for first, name in ((11, "Kicker"), (21, "Keeper?team=1")):
            assert scores(client, behaviour=name) == {first: 5, first + 1: None, first + 2: None}
            for options, version in [
                ({}, first + 2),
                ({"best": True}, first),
                ({"min_score": 5}, first),
                ({"version": first + 1}, first + 1),
            ]:
                weights = client.get(behaviour=name, **options)
                assert (weights.version, weights.behaviour, weights.policy.environment) == (
                    version,
                    name,
                    name,
                )
        # The other behaviour's version is higher, but says nothing of this one's.
        assert client.get(client.get(behaviour="Keeper?team=1"), behaviour="Kicker").version == 13
        for call in (client.get, client.versions, lambda **options: next(client.watch(**options))):
            with pytest.raises(InputError, match="several behaviours: Kicker, Keeper"):
                call()
            with pytest.raises(InputError, match="Did you mean 'Kicker'"):
                call(behaviour="kicker")


def test_serve_starts_although_one_behaviour_has_no_policy_yet(tmp_path):
    write_behaviours(tmp_path, "Kicker", "Keeper")
    late = tmp_path / "behaviours" / "Kicker" / "policy.safetensors"
    shutil.move(late, tmp_path / "aside")
    with served(tmp_path) as client:
        assert client.get(behaviour="Keeper").version == 23
        shutil.move(tmp_path / "aside", late)
        assert client.get(behaviour="Kicker").version == 13


def test_serve_finds_a_behaviour_that_joins_and_the_first_still_needs_no_name(run):
    with served(run.store.folder.path) as client, ExitStack() as cleanup:
        stores = BehaviourStores(run.store, cleanup)
        stores.begin_in_root(spec("Task"), may_grow=True)
        Trainer(*stores.begin_within([planned("Late")]), "Late").publish(7)

        def has_joined():
            try:
                return client.get(behaviour="Late").version == 7
            except InputError:
                return False

        wait_for(has_joined)
        assert client.get().version == client.get(behaviour="Task").version == 41


def test_a_policy_without_a_name_is_no_behaviours(hub, client):
    hub.publish(1)
    with pytest.raises(InputError, match="does not say which behaviour"):
        client.get(behaviour="Kicker")
