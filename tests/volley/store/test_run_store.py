import json
import shutil
from contextlib import suppress
from dataclasses import fields, replace

import pytest

from tests.plans import make_plan
from tests.replay_server.rows import shards_with
from tests.volley.coordinator.samples import config, overrides
from tests.volley.store.sample_runs import episodes, evaluation, files
from volley.store.checkpoints import Progress
from volley.store.live_folder import NotOwnerError
from volley.store.reader import load_run
from volley.store.records import Counts, Status, Summary
from volley.store.run_store import VERSIONS_PER_BLOCK, RunStore
from volley_core.errors import InputError

PLAN = make_plan("tennis", [])


def create(path, overwrite=False, **settings):
    return RunStore.create(config(run={"dir": str(path)}, **settings), "run", overwrite=overwrite)


def reopen(place, env=None, **settings):
    return RunStore.reopen(str(place), env, overrides(**settings))


def train(path, **settings):
    """Leaves a run with a checkpoint at episode 3, and two more episodes in its history."""
    with create(path, **settings) as store:
        store.begin(config(env={"name": "tennis"}, **settings))
        store.open_history()
        store.reserve_versions()
        store.policy_writer.save_newest(1, b"trained")
        store.history.add_episodes(episodes(1, 3))
        store.save_checkpoint(Progress(Counts(3), history=store.flush_history()), PLAN.layout, b"state", ())
        store.history.add_episodes(episodes(4, 5))
        store.flush_history()
        store.save_summary(Status(state="finished"))
        return store


@pytest.fixture
def store(tmp_path):
    with create(tmp_path / "run") as store:
        store.open_history()
        yield store


def test_a_trained_run_is_replaced_only_with_overwrite(tmp_path):
    run, storage = tmp_path / "run", str(tmp_path / "storage")
    first = train(run, storage=storage)
    before = files(tmp_path)
    for path in (run, tmp_path / "other"):
        with pytest.raises(InputError, match="already holds a run"), create(path, storage=storage):
            pass
    assert files(tmp_path) == before
    with create(run, overwrite=True, storage=storage) as second:
        assert second.metadata.run_id != first.metadata.run_id
        assert list(files(tmp_path)) == [run / "run.json"]


def test_a_live_run_can_be_neither_resumed_nor_overwritten(store):
    store.begin(config())
    for rival in (reopen(store.folder.path), create(store.folder.path, overwrite=True)):
        with pytest.raises(InputError, match="Another process is running"), rival:
            pass


def test_an_older_policy_never_replaces_a_newer_one(store):
    store.policy_writer.save_newest(5, b"five")
    store.policy_writer.save_newest(4, b"four")
    store.policy_writer.save_newest(4, b"four", durable=True)
    assert store.folder.policy.read_bytes() == b"five"
    store.policy_writer.save_newest(6, b"six")
    assert store.folder.policy.read_bytes() == b"six"


def test_the_best_policy_outlasts_worse_ones_and_a_resume(tmp_path):
    def offer(store, score):
        return store.policy_writer.save_if_best(replace(evaluation(1), mean_score=score), b"%d" % score)

    with create(tmp_path) as store:
        store.begin(config())
        assert [offer(store, score) for score in (-5, 7, 6)] == [True, True, False]
    with reopen(tmp_path) as run:
        assert not offer(run.store, 6)
        assert run.store.policy_writer.read_best() == b"7"


def test_snapshots_are_numbered_on_after_a_resume(tmp_path):
    with create(tmp_path) as store:
        store.begin(config())
        store.policy_writer.save_snapshot(b"first")
        store.policy_writer.save_snapshot(b"second")
    with reopen(tmp_path) as run:
        run.store.policy_writer.save_snapshot(b"third")
    assert [store.folder.snapshot(number).read_bytes() for number in (1, 2, 3)] == [
        b"first",
        b"second",
        b"third",
    ]


def test_a_resume_changes_nothing_until_training_begins(tmp_path):
    train(tmp_path)
    before = files(tmp_path)
    with reopen(tmp_path) as run:
        assert (run.store.start.counts.episodes, run.store.checkpoint.learner_state()) == (3, b"state")
        assert files(tmp_path) == before
        run.store.begin(run.earlier)
        run.store.open_history()
    assert not run.store.folder.summary.exists()
    assert load_run(tmp_path).episodes["episode"].to_pylist() == [1, 2, 3]


def test_a_resume_refuses_another_environment_and_another_runs_storage(tmp_path):
    train(tmp_path / "run")
    train(tmp_path / "other", storage=str(tmp_path / "storage"))
    with pytest.raises(InputError, match="trains in tennis"), reopen(tmp_path / "run", "reacher"):
        pass
    rival = reopen(tmp_path / "run", storage=str(tmp_path / "storage"))
    with pytest.raises(InputError, match="holds another run"), rival:
        pass


def test_a_resume_with_a_new_storage_finds_the_checkpoint_in_the_old_place(tmp_path):
    train(tmp_path / "run", cluster={"address": "gone:6379"})
    with reopen(tmp_path / "run", storage=str(tmp_path / "storage")) as run:
        assert run.store.checkpoint.learner_state() == b"state"
        assert run.earlier.cluster.address is None


def test_no_version_is_handed_out_twice_even_from_storage_alone(tmp_path):
    with create(tmp_path / "run", storage=str(tmp_path / "storage")) as store:
        store.begin(config())
        first, second = store.reserve_versions(), store.reserve_versions()
    assert (first[0], second[0]) == (1, first[-1] + 1)
    for place, settings in (("run", {}), ("storage", {"run": {"dir": str(tmp_path / "new")}})):
        with reopen(tmp_path / place, **settings) as run:
            assert run.store.reserve_versions()[0] > second[-1]


def test_versions_are_reserved_in_the_folder_while_the_storage_fails(tmp_path):
    blocked = tmp_path / "storage"
    with create(tmp_path / "run", storage=str(blocked)) as store:
        blocked.touch()
        assert store.reserve_versions() == range(1, VERSIONS_PER_BLOCK + 1)
        blocked.unlink()
        store.checkpoint_writer.copy_to_storage()
    for place in (store.folder.path, blocked):
        assert json.loads((place / "run.json").read_text())["reserved_version"] == VERSIONS_PER_BLOCK


def test_a_change_that_was_not_written_does_not_count(store):
    store.folder.best.mkdir()
    with pytest.raises(IsADirectoryError):
        store.policy_writer.save_if_best(evaluation(1), b"best")
    assert store.metadata.best_evaluation is None


def test_the_summary_has_its_own_keys_with_the_statuss_values(store):
    store.save_summary(Status(episodes=7, state="solved", workers=3))
    summary = json.loads(store.folder.summary.read_text())
    unused = (
        "curricula",
        "reward_changes",
        "elo",
        "best_elo",
        "wins",
        "metrics",
        "score_metric",
        "behaviours",
    )
    assert list(summary) == [field.name for field in fields(Summary) if field.name not in unused]
    assert (summary["episodes"], summary["state"]) == (7, "solved")


@pytest.mark.parametrize(
    "write",
    [
        lambda store: store.reserve_versions(),
        lambda store: store.save_port(1),
        lambda store: store.policy_writer.save_newest(9, b"stray"),
        lambda store: store.policy_writer.save_if_best(evaluation(1), b"stray"),
        lambda store: store.policy_writer.save_snapshot(b"stray"),
        lambda store: store.save_status(Status()),
        lambda store: store.save_summary(Status()),
        lambda store: store.open_history(),
        lambda store: store.write_history(),
        lambda store: store.flush_history(),
        lambda store: store.save_checkpoint(Progress(), PLAN.layout, b"stray", ()),
    ],
)
@pytest.mark.parametrize("successor", ["another run", "a copy", "nothing"])
def test_nothing_is_written_where_the_folder_was(tmp_path, store, write, successor):
    store.history.add_episodes(episodes(1, 1))
    path, moved = store.folder.path, store.folder.path.rename(tmp_path / "moved")
    if successor == "another run":
        train(path)
    elif successor == "a copy":
        shutil.copytree(moved, path)
    before = files(path)
    # The checkpoint's thread gives up, and leaves it to the coordinator's to follow the folder.
    with suppress(NotOwnerError):
        write(store)
    assert (files(path), path.exists()) == (before, successor != "nothing")
    assert store.follow_folder().path == moved


def test_a_checkpoint_under_way_stops_when_another_run_takes_the_path(tmp_path, store):
    def ids():
        shutil.rmtree(path)
        train(path)
        before.update(files(path))
        return range(5)

    path, before = store.folder.path, {}
    [shard] = shards_with(PLAN.layout, PLAN.layout.zeros(5))
    shard.ids = ids
    with pytest.raises(NotOwnerError):
        store.save_checkpoint(Progress(), PLAN.layout, b"stray", [shard])
    assert files(path) == before


def test_a_run_whose_folder_is_deleted_goes_on_in_a_new_one_and_says_where(tmp_path, store, caplog):
    store.begin(config())
    store.policy_writer.save_newest(1, b"trained")
    store.policy_writer.save_if_best(evaluation(1), b"best")
    store.history.add_episodes(episodes(1, 3))
    store.flush_history()
    shutil.rmtree(path := store.folder.path)
    train(path)
    before = files(path)
    store.save_checkpoint(Progress(Counts(3), history=store.flush_history()), PLAN.layout, b"rescued", ())
    assert files(path) == before
    assert f"goes on in {tmp_path / 'run-rescued'}" in caplog.text
    with reopen(shutil.copytree(tmp_path / "run-rescued", tmp_path / "later")) as run:
        assert run.store.checkpoint.learner_state() == b"rescued"
        assert (run.store.folder.policy.read_bytes(), run.store.policy_writer.read_best()) == (
            b"trained",
            b"best",
        )
    assert load_run(tmp_path / "later").episodes["episode"].to_pylist() == [1, 2, 3]
