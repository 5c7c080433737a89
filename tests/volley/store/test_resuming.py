"""What a resume goes on from, after the accidents that befall a run's folder and storage."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.release.probes import FIXTURES
from tests.volley.coordinator.samples import config
from tests.volley.store.sample_runs import episodes, evaluation, files, policy
from tests.volley.store.test_run_store import PLAN, create, reopen
from volley.config.overrides import resolve
from volley.store.checkpoints import Progress, newest_checkpoint
from volley.store.reader import load_run
from volley.store.records import Counts, Status
from volley.store.storage import Storage
from volley_core.errors import InputError


@contextmanager
def started(path, **settings):
    with create(path, **settings) as store:
        store.begin(config(**settings))
        store.open_history()
        yield store


@contextmanager
def resumed(place, **settings):
    with reopen(place, **settings) as run:
        run.store.begin(resolve(run.overrides))
        run.store.open_history()
        yield run.store


def learn(store, state=None):
    """Adds an episode, an update and a best policy, and a checkpoint if it is given a learner's state."""
    count, version = store.flush_history().episodes + 1, store.reserve_versions()[0]
    store.history.add_episodes(episodes(count, count))
    store.policy_writer.save_newest(version, policy(version, count))
    store.policy_writer.save_if_best(
        replace(evaluation(count), policy_version=version), policy(version, count)
    )
    counts = Counts(count, updates=count)
    progress = Progress(counts, window=((1.0,),), solved_at=counts, history=store.flush_history())
    if state is not None:
        store.save_checkpoint(progress, PLAN.layout, state, ())


def state_of(place, **settings):
    with reopen(place, **settings) as run:
        return run.store.checkpoint.learner_state()


def assert_refused(root, message, place, **settings):
    before = files(root)
    with pytest.raises(InputError, match=message), reopen(place, **settings):
        pass
    assert files(root) == before


@pytest.fixture
def storage(tmp_path):
    """Holds the checkpoint of the run in `run`."""
    with started(tmp_path / "run", storage=str(tmp_path / "storage")) as store:
        learn(store, b"original")
    return tmp_path / "storage"


def test_a_run_that_has_lost_its_checkpoints_is_refused(tmp_path):
    with started(tmp_path) as store:
        learn(store, b"state")
    shutil.rmtree(tmp_path / "checkpoints")
    assert_refused(tmp_path, "--init", tmp_path)


def test_so_is_one_that_the_release_saved(tmp_path):
    shutil.copytree(FIXTURES / "shared", tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert_refused(tmp_path, "--init", tmp_path / "run")


def test_so_is_one_whose_storage_is_gone(tmp_path, storage):
    shutil.rmtree(storage)
    assert_refused(tmp_path, "--init", tmp_path / "run")


def test_a_run_that_died_before_its_first_checkpoint_keeps_its_policy_and_history(tmp_path):
    with started(tmp_path) as store:
        learn(store)
        learn(store)
        store.save_summary(Status(state="stopped", updates=2))
    with resumed(tmp_path) as store:
        assert store.resume_point.policy == store.folder.policy
        assert store.start.counts == Counts(episodes=2, transitions=40, updates=2, seconds=1.0)
    assert load_run(tmp_path).episodes["episode"].to_pylist() == [1, 2]


@pytest.mark.parametrize(("change", "expected"), [({}, -3), ({"score": {"reduction": "min"}}, None)])
def test_random_plays_score_is_kept_for_as_long_as_it_means_the_same(tmp_path, change, expected):
    with started(tmp_path) as store:
        learn(store)
        store.save_summary(Status(state="stopped", updates=2, random_score=-3))
    with resumed(tmp_path, **change) as store:
        assert store.start.random_score == expected


def test_a_policy_that_is_ahead_of_the_checkpoint_is_kept(tmp_path):
    with started(tmp_path) as store:
        learn(store, b"state")
    with resumed(tmp_path) as store:
        assert store.folder.kept_policies() == []
        learn(store)
    ahead = store.folder.policy.read_bytes()
    with resumed(tmp_path) as store:
        learn(store)
    assert [file.read_bytes() for file in store.folder.kept_policies()] == [ahead]


def test_a_folder_restored_from_an_older_backup_catches_up(tmp_path, storage):
    run = tmp_path / "run"
    backup = shutil.copytree(run, tmp_path / "backup")
    with resumed(run) as store:
        learn(store, b"later")
        learn(store, b"latest")
    shutil.rmtree(run)
    shutil.copytree(backup, run)
    assert state_of(run) == b"latest"


def test_a_folder_that_keeps_coming_back_at_its_path_pins_no_checkpoints(tmp_path, storage):
    run = tmp_path / "run"
    for life in range(3):
        shutil.copytree(run.rename(tmp_path / f"old-{life}"), run)
        with resumed(run) as store:
            learn(store, b"first")
            learn(store, b"second")
    assert len(list((storage / "checkpoints").iterdir())) == 2


def test_a_new_storage_that_holds_the_run_needs_nothing_of_the_old(tmp_path, storage, monkeypatch):
    moved, exists = storage.rename(tmp_path / "moved"), Storage.exists

    def revoked(self, name):
        if self.place == str(storage):
            raise PermissionError("access denied")
        return exists(self, name)

    monkeypatch.setattr(Storage, "exists", revoked)
    assert state_of(tmp_path / "run", storage=str(moved)) == b"original"


def test_a_rescue_that_fails_at_first_is_finished_in_the_same_folder(tmp_path, monkeypatch):
    with started(tmp_path / "run") as store:
        learn(store)
        shutil.rmtree(tmp_path / "run")
        with monkeypatch.context() as full:
            full.setattr("volley.store.live_folder.write_atomically", Mock(side_effect=OSError("full")))
            for _ in range(3):
                with pytest.raises(OSError, match="full"):
                    store.save_status(Status())
        store.save_status(Status())
    assert [folder.name for folder in tmp_path.iterdir()] == ["run-rescued"]
    assert load_run(tmp_path / "run-rescued").policy().updates == 1


def test_a_copy_is_refused_the_originals_storage_and_told_how_to_fork(tmp_path, storage):
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert_refused(tmp_path, "is a copy of the run in .*checkpoint.storage=none", copy, actor_lr=0.1)


@pytest.mark.parametrize("new_place", [None, "other"])
def test_a_fork_needs_nothing_more_of_the_originals_storage(tmp_path, storage, new_place):
    copy, before = shutil.copytree(tmp_path / "run", tmp_path / "copy"), files(storage)
    with resumed(copy, storage=new_place and str(tmp_path / new_place)):
        pass
    assert files(storage) == before
    with resumed(tmp_path / "run") as store:
        for _ in range(3):
            learn(store, b"later")
    assert (state_of(copy), state_of(tmp_path / "run")) == (b"original", b"later")


def test_a_copy_that_cannot_see_the_original_spares_its_checkpoint(tmp_path, storage):
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    original = (tmp_path / "run").rename(tmp_path / "out of sight")
    with resumed(copy) as store:
        for _ in range(3):
            learn(store, b"copy")
    assert_refused(tmp_path, "two lines of one run", original)
    assert state_of(original, storage=None) == b"original"


def test_a_moved_folder_and_a_download_go_on_with_the_same_line(tmp_path, storage, caplog):
    with resumed(moved := (tmp_path / "run").rename(tmp_path / "moved")) as store:
        learn(store, b"moved")
        assert_refused(tmp_path, "Another process", storage, run={"dir": str(tmp_path / "retry")})
    with resumed(storage, run={"dir": str(tmp_path / "retry")}, gamma=0.5) as store:
        learn(store, b"retry")
    assert caplog.messages == []
    with reopen(moved) as run:
        assert (run.store.checkpoint.learner_state(), run.earlier.learner.gamma) == (b"retry", 0.5)
    assert "catches up" in caplog.text
    assert sorted(path.name for path in storage.glob("checkpoints/*")) == ["000002", "000003"]


def test_a_run_that_the_release_saved_resumes_with_its_storage(tmp_path):
    storage, folder = (shutil.copytree(FIXTURES / "shared", tmp_path / name) for name in ("storage", "run"))
    shutil.rmtree(folder / "checkpoints")
    released = (storage / "checkpoints/000002/learner.safetensors").read_bytes()
    with resumed(folder, storage=str(storage)) as store:
        assert store.checkpoint.learner_state() == released
        learn(store, b"later")
    assert state_of(storage, run={"dir": str(tmp_path / "retry")}) == b"later"


def test_a_live_run_leaves_a_storage_that_another_line_has_taken(tmp_path, storage, caplog):
    with resumed(tmp_path / "run") as store:
        theirs = json.loads((storage / "run.json").read_text())
        theirs["attempts"].append({"id": "on another machine", "resumed_from": 1, "from_storage": True})
        (storage / "run.json").write_text(json.dumps(theirs))
        before = files(storage)
        learn(store, b"ours")
    assert (files(storage), "has taken it over" in caplog.text) == (before, True)
    assert_refused(tmp_path, "two lines of one run", tmp_path / "run")
    assert state_of(tmp_path / "run", storage=None) == b"ours"


def test_checkpoints_go_to_the_folder_while_the_storage_fails(tmp_path, storage, caplog):
    folder = tmp_path / "run"
    with resumed(folder) as store:
        storage.rename(tmp_path / "away")
        storage.touch()
        learn(store, b"first")
        learn(store, b"second")
    assert len(caplog.messages) == 1
    assert str(folder / "checkpoints") in caplog.text
    with resumed(folder) as store:
        assert store.checkpoint.learner_state() == b"second"
    storage.unlink()
    (tmp_path / "away").rename(storage)
    with resumed(folder) as store:
        assert store.checkpoint.learner_state() == newest_checkpoint(folder).learner_state() == b"second"
        learn(store, b"third")
        assert newest_checkpoint(folder).learner_state() == b"third"
        learn(store, b"fourth")
    assert list(folder.glob("checkpoints/*")) == []
    assert state_of(storage, run={"dir": str(tmp_path / "retry")}) == b"fourth"


@pytest.mark.parametrize(
    "change",
    [
        {"env.kwargs": {"reward_size": 0.1}},
        {"env.max_episode_steps": 5},
        {"unity": {"parameters": {"gravity": 3}}},
        {"score": {"reduction": "min"}},
    ],
)
def test_other_scores_start_a_new_record_and_keep_the_old_best(tmp_path, storage, caplog, change):
    best = (storage / "best.safetensors").read_bytes()
    with resumed(tmp_path / "run", gamma=0.5) as store:
        assert (store.policy_writer.read_best(), store.start.window) == (best, ((1.0,),))
    with resumed(tmp_path / "run", **change) as store:
        assert store.policy_writer.read_best() is None
    assert "best-version-0000001.safetensors" in caplog.text
    # The checkpoint is still the one with the earlier scores.
    with resumed(storage, run={"dir": str(tmp_path / "retry")}) as store:
        assert (store.start.window, store.start.solved_at, store.policy_writer.read_best()) == (
            (),
            None,
            None,
        )
        assert store.policy_writer.save_if_best(replace(evaluation(1), mean_score=-100), b"new best")
        assert store.folder.kept_policies()[0].read_bytes() == best
        learn(store, b"state")
    with resumed(tmp_path / "retry") as store:
        assert store.start.window == ((1.0,),)


def test_a_run_folder_is_not_taken_for_a_storage_in_silence(tmp_path, caplog):
    with started(tmp_path / "run") as store:
        learn(store, b"state")
    assert state_of(tmp_path / "run", run={"dir": str(tmp_path / "new")}) == b"state"
    assert "becomes the storage" in caplog.text


def test_other_rewards_leave_the_old_checkpoint_unused_and_unpruned(tmp_path, caplog):
    with started(tmp_path, keep=1) as store:
        learn(store, b"old rewards")
    with resumed(tmp_path, kwargs={"prize": 2}) as store:
        assert store.resume_point.has_old_rewards
    assert "The old ones stay in checkpoints/000001" in caplog.text
    with resumed(tmp_path) as store:
        assert store.resume_point.has_old_rewards, "it ended before it had a checkpoint of its own"
        for _ in range(3):
            learn(store, b"new rewards")
    with resumed(tmp_path) as store:
        assert not store.resume_point.has_old_rewards
        assert [change.episodes for change in store.metadata.reward_changes] == [1]
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["000001", "000004"]


@pytest.mark.parametrize(
    ("wrapper", "prize", "changes"),
    [("moved/w.py:pay", 1, False), ("w.py:pay", 2, True), ("w.py:fine", 1, True)],
)
def test_another_wrapper_or_an_edit_of_one_changes_the_rewards(tmp_path, wrapper, prize, changes):
    (tmp_path / "moved").mkdir()
    (tmp_path / "w.py").write_text("PRIZE = 1")
    with started(
        tmp_path / "run", env={"name": "Pendulum-v1", "wrappers": [f"{tmp_path}/w.py:pay"]}
    ) as store:
        learn(store, b"state")
    (tmp_path / wrapper.partition(":")[0]).write_text(f"PRIZE = {prize}")
    with resumed(tmp_path / "run", wrappers=[f"{tmp_path}/{wrapper}"]) as store:
        assert store.resume_point.has_old_rewards == changes


def test_the_users_word_that_rewards_are_the_same_holds_for_one_resume(tmp_path):
    with started(tmp_path) as store:
        learn(store, b"state")
    for prize, settings in ((2, {"same_rewards": True}), (3, {})):
        with resumed(tmp_path, kwargs={"prize": prize}, **settings) as store:
            assert store.resume_point.has_old_rewards == (not settings)


def test_another_metric_starts_the_scores_afresh_and_needs_its_own_target(tmp_path):
    with started(tmp_path, target=-150) as store:
        learn(store, b"state")
    assert_refused(
        tmp_path, "to success, but stop.target is still -150", tmp_path, score={"metric": "success"}
    )
    with resumed(tmp_path, score={"metric": "success"}, target=0.9) as store:
        assert (store.start.window, store.start.solved_at, store.metadata.has_best) == ((), None, False)
        assert not store.resume_point.has_old_rewards
