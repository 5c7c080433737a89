import pytest

from volley.coordinator.roles.admission import Admission


def workers_by_poll(cores, idle_cores, wanted, seconds):
    """Polls twice a second."""
    now, counts = 0.0, [0]
    admission = Admission(cores, lambda: idle_cores, lambda: now)
    while now <= seconds:
        counts.append(admission.workers(counts[-1], wanted))
        now += 0.5
    return counts[1:]


@pytest.mark.parametrize("idle_cores", [0, 16])
def test_workers_that_have_a_core_each_start_at_once(idle_cores):
    assert set(workers_by_poll(16, idle_cores, wanted=14, seconds=30)) == {14}


def test_further_workers_join_one_by_one_while_a_core_is_idle():
    assert workers_by_poll(2, idle_cores=1, wanted=5, seconds=2) == [2, 3, 4, 5, 5]


def test_a_busy_machine_gets_them_all_in_the_end():
    assert workers_by_poll(2, idle_cores=0.1, wanted=5, seconds=40)[::10] == [2, 2, 3, 3, 4, 4, 5, 5, 5]


def test_workers_leave_at_once():
    assert Admission(2, lambda: 0.0).workers(16, 3) == 3
