import pytest

from learner.messages import LearnerReport
from tests.volley.coordinator.samples import Clock, worker_report
from volley.coordinator.roles.counters import Counters
from volley.coordinator.throughput import ThroughputMeter
from volley_core.roles import Flow


def learner_report(flow):
    return LearnerReport(updates=0, version=1, flow=flow, device="cpu", critic_loss=None, actor_loss=None)


@pytest.mark.parametrize(
    ("warm_before", "each_worker_waits", "learner_waits", "sampled", "floor", "bottleneck"),
    [
        (False, 0.9, 0.0, 800, 8, "starting"),
        (True, 0.15, 0.0, 800, 8, "workers"),
        (True, 0.9, 0.3, 800, 8, "learner"),
        (True, 0.0, 0.5, 800, 8, "replay"),
        (True, 0.9, 0.0, 1600, 8, "replay"),
        (True, 0.9, 0.0, 800, None, "replay"),
    ],
)
def test_the_bottleneck_is_named(warm_before, each_worker_waits, learner_waits, sampled, floor, bottleneck):
    meter, counters = ThroughputMeter(floor, clock := Clock()), Counters()
    counters.add_learner_report(learner_report(Flow(warm=warm_before)))
    meter.measure(counters)
    clock.now += 1
    for index in range(4):
        counters.add_worker_report(index, worker_report(waited_seconds=each_worker_waits), 0)
    flow = Flow(warm=True, inserted=100, sampled=sampled, fetch_seconds=learner_waits)
    counters.add_learner_report(learner_report(flow))
    throughput = meter.measure(counters)
    assert (throughput.bottleneck, throughput.samples_per_insert) == (bottleneck, sampled / 100)


def test_a_learner_that_is_still_on_the_same_fetch_is_the_bottleneck():
    meter, counters = ThroughputMeter(8, clock := Clock()), Counters()
    counters.add_learner_report(learner_report(Flow(warm=True, inserted=10, sampled=1600)))
    meter.measure(counters)
    clock.now += 1
    counters.add_worker_report(0, worker_report(waited_seconds=1), 0)
    assert meter.measure(counters).bottleneck == "learner"


def test_rates_are_those_of_the_last_few_seconds():
    meter, counters = ThroughputMeter(None, clock := Clock()), Counters()
    for rate in [1000] * 10 + [10] * 5:
        clock.now += 1
        counters.transitions += rate
        counters.updates += 2 * rate
        throughput = meter.measure(counters)
    assert (throughput.transitions_per_second, throughput.updates_per_second) == (10, 20)


def test_a_slow_learners_rate_holds_between_its_fetches_and_falls_once_they_stop():
    meter, counters, rates = ThroughputMeter(None, clock := Clock()), Counters(), []
    for second in range(200):
        clock.now += 1
        counters.updates = 64 * min(second // 16, 4)
        rates.append(meter.measure(counters).updates_per_second)
    assert set(rates[16:80]) == {4}
    assert rates[-1] < 0.5


@pytest.mark.parametrize(("idle_cores", "helps"), [(None, True), (1.0, True), (0.1, False)])
def test_more_workers_help_only_where_there_are_cores_for_them(idle_cores, helps):
    clock, counters = Clock(), Counters()
    meter = ThroughputMeter(8, clock, idle_cores and (lambda: idle_cores))
    for sampled in (800, 1600):
        clock.now += 1
        counters.add_learner_report(learner_report(Flow(warm=True, inserted=10, sampled=sampled)))
        throughput = meter.measure(counters)
    assert (throughput.bottleneck, throughput.more_workers_help) == ("workers", helps)
