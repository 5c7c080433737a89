import pytest

from tests.policies import constant_policy
from tests.volley.coordinator.samples import Clock, config
from tests.volley.store.sample_runs import episodes
from volley.coordinator.run_writer import UNWRITABLE_SECONDS, RunWriter
from volley.reports.reporter import Reporter
from volley.store.policies import load_policy
from volley.store.reader import load_run
from volley.store.records import Counts, Status
from volley.store.run_store import RunStore
from volley.weights.ray_actor import PublishedPolicy
from volley_core.errors import RunError
from volley_core.policy import policy_format


class HistoryReader(Reporter):
    def __init__(self, folder):
        self.folder, self.rows, self.ended = folder, [], False

    def on_status(self, status):
        self.rows.append(len(load_run(self.folder.path).episodes))

    def on_end(self, status):
        self.ended = True


@pytest.fixture
def store(tmp_path):
    with RunStore.create(config(run={"dir": str(tmp_path)}), "run") as store:
        store.open_history()
        yield store


def test_reporters_find_the_history_on_disk(store):
    writer = RunWriter(store, [reader := HistoryReader(store.folder)], config().run)
    writer.add_episodes(episodes(1, 3), Status())
    writer.report(Status(), None)
    assert reader.rows == [3]


def test_snapshots_follow_episodes_seconds_and_the_solution(store):
    writer = RunWriter(store, [], config(snapshot_episodes=10, snapshot_seconds=60).run)
    moments = [
        (9, 1, False),
        (10, 2, False),
        (19, 3, False),
        (19, 60, False),
        (19, 61, False),
        (19, 62, True),
    ]
    for version, (count, seconds, solved) in enumerate(moments):
        policy = PublishedPolicy(version, b"%d" % version)
        writer.save_snapshot_if_due(policy, Counts(count, seconds=seconds), just_solved=solved)
    assert [file.read_bytes() for file in sorted(store.folder.snapshots.iterdir())] == [b"1", b"3", b"5"]


def test_an_earlier_policy_that_wins_gets_a_version_above_the_best_that_it_replaces(store):
    writer, versions = RunWriter(store, [], config().run), store.reserve_versions()
    for version, action in ((versions[9], 0.1), (versions[2], 0.5)):
        data = policy_format.encode(constant_policy(action, version=version))
        best = writer.add_winner(PublishedPolicy(version, data), elo=1300)
    saved = load_policy(store.folder.path, "best")
    assert saved.version == best.version == store.metadata.best_version > versions[-1]
    assert saved.act([[0] * 4])[0] == pytest.approx([0.5, 0.5])


def test_a_folder_that_stays_unwritable_ends_the_run_after_one_warning(store, caplog):
    writer = RunWriter(store, [], config().run, clock := Clock())
    store.folder.status.mkdir()
    writer.report(Status(), None)
    store.folder.status.rmdir()
    writer.report(Status(), None)
    store.folder.status.unlink()
    store.folder.status.mkdir()
    for _ in range(2):
        clock.now += UNWRITABLE_SECONDS
        writer.report(Status(), None)
    assert len(caplog.messages) == 1
    clock.now += 1
    with pytest.raises(RunError, match="Make room"):
        writer.report(Status(), None)


def test_a_last_policy_that_cannot_be_saved_fails_the_run_but_keeps_the_history(store):
    writer = RunWriter(store, [reader := HistoryReader(store.folder)], config().run)
    writer.add_episodes(episodes(1, 3), Status())
    store.folder.policy.mkdir()
    with pytest.raises(RunError, match="Cannot save the run"):
        writer.finish(PublishedPolicy(1, b"last"), Status())
    assert (reader.ended, len(load_run(store.folder.path).episodes)) == (True, 3)
