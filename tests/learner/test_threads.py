"""The choice of threads, on a made-up machine with a made-up clock."""

from types import SimpleNamespace

import pytest

from learner.backends import threads, updater
from learner.settings import LearnerSettings
from tests.learner.rules import make


@pytest.fixture
def machine(monkeypatch):
    machine = SimpleNamespace(threads=1, now=0.0, idle=15)
    torch = SimpleNamespace(
        get_num_threads=lambda: machine.threads, set_num_threads=lambda n: setattr(machine, "threads", n)
    )
    monkeypatch.setattr(threads, "torch", torch)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(threads, "IdleCores", lambda: lambda: machine.idle + 1 - machine.threads)
    next(tuner := threads.tune_threads())

    def run(seconds_by_threads, fetches):
        """Gives the threads that each fetch had."""
        used = []
        for _ in range(fetches):
            used.append(machine.threads)
            machine.now += seconds_by_threads[machine.threads]
            tuner.send(seconds_by_threads[machine.threads])
        return used

    machine.run = run
    return machine


@pytest.mark.parametrize(
    ("idle", "seconds", "tried", "kept"),
    [
        (15, {1: 0.1, 2: 0.06, 4: 0.04, 8: 0.038}, 8, 4),
        (15, {1: 0.1, 2: 0.09}, 2, 1),
        (2, {1: 0.1, 2: 0.05}, 2, 2),
        (0, {1: 0.1}, 1, 1),
    ],
)
def test_it_keeps_the_idle_cores_that_clearly_pay_and_seldom_tries_others(
    machine, idle, seconds, tried, kept
):
    machine.idle = idle
    used = machine.run(seconds, 10_000)
    assert max(used) == tried
    assert used.count(kept) > 0.97 * len(used)


def test_it_gives_threads_up_at_once_when_the_cores_get_busy(machine):
    machine.idle = 1
    assert machine.run({1: 0.1, 2: 0.05}, 200)[-1] == 2
    assert machine.run({1: 0.1, 2: 1.0}, 100).count(2) <= 2 * threads.FETCHES_PER_TIMING


@pytest.mark.parametrize(("cores", "given", "timed"), [(2, None, 0), (8, 1, 0), (8, None, 1)])
def test_only_a_larger_machine_without_the_setting_tries(monkeypatch, cores, given, timed):
    timings = []

    def tune_threads():
        while True:
            timings.append((yield))

    monkeypatch.setattr(updater, "tune_threads", tune_threads)
    monkeypatch.setattr(threads, "usable_cores", lambda: list(range(cores)))
    settings = LearnerSettings(compile="off", threads=given)
    updater.Updater(make("td3"), SimpleNamespace(settings=settings)).learn()
    assert len(timings) == timed
