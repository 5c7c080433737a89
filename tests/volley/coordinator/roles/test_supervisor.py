from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from volley.config.schema import ClusterSettings
from volley.coordinator.roles.evaluator import RemoteEvaluator
from volley.coordinator.roles.supervisor import RESTART_WINDOW_SECONDS, RoleLostError, RoleState, Supervisor
from volley.store.records import Process
from volley_core.errors import EnvError, InputError, RunError
from volley_core.loop import Vitals


@pytest.fixture
def supervisor():
    return Supervisor(ClusterSettings(hang_seconds=10, start_seconds=150, max_restarts=2))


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
    assert seconds_until_lost(supervisor, worker(started=False)) == 151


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


def stall_until_lost(supervisor, state, cpu_share=0.0, **vitals):
    """The seconds for which a role answers with the same beat before it is lost."""
    start = state.checked_at
    for seconds in range(1000):
        answer = Vitals(**{"beats": 1, "cpu_seconds": cpu_share * seconds} | vitals)
        try:
            supervisor.check_vitals(state, answer, start + seconds)
        except RoleLostError as loss:
            cause = str(loss)
            break
    assert "no progress" in cause
    return seconds


def work(supervisor, state, seconds):
    for beat in range(int(seconds)):
        supervisor.check_vitals(state, Vitals(beats=beat), state.checked_at + 1)
    return state


@pytest.mark.parametrize(
    ("patience", "vitals", "limit"),
    [
        (0, {}, 10),
        (60, {}, 70),
        (0, {"started": False}, 150),
        (0, {"first_time": True}, 150),
        (0, {"cpu_share": 0.03}, 10),
        (0, {"cpu_share": 0.5}, 100),
    ],
)
def test_a_role_that_answers_but_makes_no_progress_is_lost(supervisor, patience, vitals, limit):
    state = worker(started=False, patience_seconds=patience)
    assert stall_until_lost(supervisor, state, **vitals) == limit + 1


def test_a_first_reset_that_holds_up_the_whole_process_is_part_of_start_up(supervisor):
    supervisor.check_vitals(state := worker(), Vitals(beats=1, first_time=True), 0)
    assert seconds_until_lost(supervisor, state) == 151


@pytest.mark.parametrize(("slowest_step", "limit"), [(45, 135), (0.1, 10), (9999, 135)])
def test_a_slow_step_raises_the_limit_but_a_slow_set_up_or_a_sleep_does_not(supervisor, slowest_step, limit):
    state = worker()
    for now in range(45):
        supervisor.check_vitals(state, Vitals(beats=1, first_time=True), now)
    supervisor.check_vitals(state, Vitals(beats=2, slowest_step_seconds=slowest_step), 45)
    assert stall_until_lost(supervisor, worker()) == limit + 1
    assert stall_until_lost(supervisor, worker(1)) == 11


def test_each_replacement_of_a_role_that_hung_gets_longer_up_to_a_limit(supervisor):
    assert [stall_until_lost(supervisor, worker()) for _ in range(6)] == [11, 21, 41, 81, 101, 101]


def test_a_sleep_of_the_whole_machine_is_no_stall(supervisor):
    state = worker()
    for now in (0, 3600, 3601):
        state.note_request(now)
        supervisor.check_vitals(state, Vitals(beats=1), now)
    assert state.stalled_seconds < 10


def test_a_crash_is_a_loss_but_a_fatal_failure_ends_the_run(supervisor):
    supervisor.check_vitals(worker(), Vitals(), 0)
    with pytest.raises(RoleLostError, match="crashed"):
        supervisor.check_vitals(worker(), Vitals(failure=EnvError("crashed")), 0)
    with pytest.raises(RunError, match="diverged"):
        supervisor.check_vitals(worker(), Vitals(failure=RunError("diverged")), 0)


def test_a_failure_to_start_is_the_users_mistake_only_until_one_of_its_kind_has_started(supervisor):
    refusal = Vitals(started=False, failure=InputError("no such file"))
    supervisor.check_vitals(RoleState("hub"), Vitals(), 0)
    with pytest.raises(InputError):
        supervisor.check_vitals(worker(1), refusal, 0)
    supervisor.check_vitals(worker(0), Vitals(), 0)
    with pytest.raises(RoleLostError):
        supervisor.check_vitals(worker(1), refusal, 0)


def test_each_role_has_its_own_budget_of_restarts(supervisor):
    for index in (0, 0, 1, 1):
        supervisor.count_loss(worker(index), "it died")
    assert supervisor.restarts == 4
    with pytest.raises(RunError, match=r"worker 1 failed 3 times\. The last cause: it broke"):
        supervisor.count_loss(worker(1), "it broke")


def test_a_traceback_is_shown_at_the_first_failure_and_not_again(supervisor, caplog):
    for index, cause in enumerate(["it broke\n  in step", "it broke\n  in step", "it broke\n  in reset"]):
        supervisor.count_loss(worker(index), cause)
    causes = [record.getMessage().partition(": ")[2] for record in caplog.records]
    assert causes == ["it broke\n  in step", "it broke", "it broke\n  in reset"]


def test_old_losses_are_forgotten_only_after_time_spent_working(supervisor):
    for _ in range(3):
        supervisor.count_loss(work(supervisor, worker(0), RESTART_WINDOW_SECONDS + 1), "it died")
    for _ in range(2):
        stall_until_lost(supervisor, state := worker(1), started=False)
        supervisor.count_loss(state, "it hung")
    with pytest.raises(RunError, match="worker 1"):
        supervisor.count_loss(worker(1, started=False), "it hung")


def test_crashes_with_progress_between_them_are_no_crash_loop(supervisor):
    for _ in range(20):
        supervisor.count_loss(worker(made_progress=True), "it broke")
    supervisor.count_loss(worker(), "it broke")
    with pytest.raises(RunError, match="failed 3 times"):
        supervisor.count_loss(worker(), "it broke")


def test_an_evaluator_is_replaced_without_a_warning_and_given_up_if_it_never_starts(supervisor, caplog):
    refusal = Vitals(first_time=True, failure=EnvError("in use"))
    with pytest.raises(EnvError):
        supervisor.check_vitals(RoleState("evaluator"), refusal, 0)
    supervisor.check_vitals(RoleState("evaluator"), Vitals(), 0)
    with pytest.raises(RoleLostError):
        supervisor.check_vitals(RoleState("evaluator"), refusal, 0)
    supervisor.count_loss(RoleState("evaluator"), "in use")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_evaluator_gives_way_to_a_worker_that_cannot_start_beside_it(supervisor):
    state, stopped = RoleState("evaluator"), []
    handle = SimpleNamespace(actor=Mock(), state=state, lost=False, report=None)
    poller = SimpleNamespace(supervisor=supervisor, poll=lambda polls: None, stop=stopped.append)
    factory = SimpleNamespace(behaviour="Maze", evaluator=lambda lessons, low_priority: handle)
    evaluator = RemoteEvaluator(factory, poller, dict)
    evaluator.evaluate(b"policy", 1, False, 0.0)
    for _ in range(2):
        assert evaluator.poll(b"policy") is None
        supervisor.count_loss(worker(started=False), "in use")
    with pytest.raises(RunError, match="gave way"):
        evaluator.poll(b"policy")
    assert stopped == [handle]
    supervisor.check_vitals(worker(), Vitals(), 0)
    assert not supervisor.workers_cannot_start


def test_a_worker_that_was_scaled_away_no_longer_keeps_the_evaluator_out(supervisor):
    for _ in range(2):
        supervisor.count_loss(worker(started=False), "in use")
    assert supervisor.workers_cannot_start
    supervisor.forget(worker())
    assert not supervisor.workers_cannot_start


def test_a_notice_that_many_workers_send_is_shown_once(supervisor, caplog):
    for index in range(3):
        supervisor.check_vitals(worker(index), Vitals(notices=("NaN",)), 0)
    assert caplog.messages == ["NaN"]


def test_workers_fall_due_together_and_sooner_while_they_start():
    states = [worker(period_seconds=1.0, asked_at=asked_at) for asked_at in (5.1, 5.8)]
    assert [state.is_due(now) for now in (5.9, 6.0) for state in states] == [False, False, True, True]
    assert worker(started=False, period_seconds=1.0, asked_at=5.1).is_due(5.2)
