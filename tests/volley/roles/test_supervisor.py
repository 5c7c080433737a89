import pytest

from protos.errors import EnvError, InputError, RunError
from protos.loop import Vitals
from volley.config.schema import ClusterSettings
from volley.roles.supervisor import RESTART_WINDOW_SECONDS, RoleLostError, RoleState, Supervisor
from volley.store.records import Process


@pytest.fixture
def supervisor():
    return Supervisor(ClusterSettings(hang_seconds=10, start_seconds=100, max_restarts=2))


def worker(index=0, started=True, **values):
    return RoleState("worker", index, process=Process("worker", "node", 1), started=started, **values)


def seconds_until_lost(supervisor, state):
    for now in range(1, 1000):
        try:
            supervisor.check_silence(state, now)
        except RoleLostError:
            return now
    return None


def test_a_silent_role_is_lost_and_one_that_is_starting_gets_longer(supervisor):
    assert seconds_until_lost(supervisor, worker()) == 11
    assert seconds_until_lost(supervisor, worker(started=False)) == 101


def test_silence_counts_from_the_latest_request(supervisor):
    state = worker()
    for now in range(0, 100, 2):
        state.note_request(now)
        supervisor.check_silence(state, now + 1)
    assert state.silent_seconds == 1


def test_a_pause_of_the_coordinator_is_not_held_against_a_role(supervisor):
    supervisor.check_silence(state := worker(), 3600)
    assert state.silent_seconds < 10


def test_a_role_that_waits_for_a_node_is_named_once_and_never_lost(supervisor, caplog):
    assert seconds_until_lost(supervisor, RoleState("learner")) is None
    assert caplog.messages == ["Waiting for Ray to find room for the learner and start it."]


@pytest.mark.parametrize(("started", "patience", "limit"), [(True, 0, 10), (True, 60, 70), (False, 0, 100)])
def test_a_role_that_answers_but_makes_no_progress_is_lost(supervisor, started, patience, limit):
    state = worker(started=False, patience_seconds=patience)
    supervisor.check_vitals(state, Vitals(started, stalled_seconds=limit))
    with pytest.raises(RoleLostError, match="no progress"):
        supervisor.check_vitals(state, Vitals(started, stalled_seconds=limit + 1))


def test_a_crash_is_a_loss_but_a_fatal_failure_ends_the_run(supervisor):
    supervisor.check_vitals(worker(), Vitals())
    with pytest.raises(RoleLostError, match="crashed"):
        supervisor.check_vitals(worker(), Vitals(failure=EnvError("crashed")))
    with pytest.raises(RunError, match="diverged"):
        supervisor.check_vitals(worker(), Vitals(failure=RunError("diverged")))


def test_a_failure_to_start_is_the_users_mistake_only_until_one_of_its_kind_has_started(supervisor):
    refusal = Vitals(started=False, failure=InputError("no such file"))
    supervisor.check_vitals(RoleState("hub"), Vitals())
    with pytest.raises(InputError):
        supervisor.check_vitals(worker(1), refusal)
    supervisor.check_vitals(worker(0), Vitals())
    with pytest.raises(RoleLostError):
        supervisor.check_vitals(worker(1), refusal)


def test_each_role_has_its_own_budget_of_restarts(supervisor):
    for index in (0, 0, 1, 1):
        supervisor.count_loss(worker(index), "it died", 0)
    assert supervisor.restarts == 4
    with pytest.raises(RunError, match=r"worker 1 failed 3 times\. The last cause: it broke"):
        supervisor.count_loss(worker(1), "it broke", 0)


def test_old_losses_are_forgotten_unless_the_role_never_starts(supervisor):
    times = [number * (RESTART_WINDOW_SECONDS + 1) for number in range(3)]
    for now in times:
        supervisor.count_loss(worker(0), "it died", now)
    for now in times[:2]:
        supervisor.count_loss(worker(1, started=False), "it hung", now)
    with pytest.raises(RunError, match="worker 1"):
        supervisor.count_loss(worker(1, started=False), "it hung", times[2])


def test_a_notice_that_many_workers_send_is_shown_once(supervisor, caplog):
    for index in range(3):
        supervisor.check_vitals(worker(index), Vitals(notices=("NaN",)))
    assert caplog.messages == ["NaN"]


def test_workers_fall_due_together_and_sooner_while_they_start():
    states = [worker(period_seconds=1.0, asked_at=asked_at) for asked_at in (5.1, 5.8)]
    assert [state.is_due(now) for now in (5.9, 6.0) for state in states] == [False, False, True, True]
    assert worker(started=False, period_seconds=1.0, asked_at=5.1).is_due(5.2)
