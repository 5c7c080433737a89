"""What other threads get from a learner that is in the middle of a long fetch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from learner import learner as learner_module
from learner.state import decode_state
from learner.trainable import Trainable
from tests.in_process import LocalRun
from tests.live import ENVIRONMENTS

SMALL = {"actor_hidden": 8, "critic_hidden": 8, "batch_size": 8, "warmup": 50, "capacity": 1000}
SMALL |= {"min_samples_per_insert": 1, "batches_per_fetch": 8, "algo": "ddpg"}


@pytest.mark.parametrize(("earlier_updates", "held_at"), [(0, 0), (0, 3), (16, 3)])
def test_it_shows_each_update_and_gives_its_state_without_waiting(monkeypatch, earlier_updates, held_at):
    monkeypatch.setattr(learner_module, "SLOW_FETCH_SECONDS", 0)
    run = LocalRun(f"{ENVIRONMENTS}:Echo", SMALL).train(earlier_updates)
    learner, before = run.learner, decode_state(run.learner.state())
    held, released, minimise, calls = threading.Event(), threading.Event(), Trainable.minimise, []

    def hold(self, loss):
        # Each update trains the critic and then the actor network.
        if len(calls) == 2 * held_at:
            held.set()
            assert released.wait(120)
        calls.append(minimise(self, loss))

    monkeypatch.setattr(Trainable, "minimise", hold)
    with ThreadPoolExecutor() as threads:
        training = threads.submit(run.train, 1)
        try:
            assert held.wait(60)
            assert learner.updates_made == earlier_updates + held_at
            assert learner.in_first_updates == (held_at == 0)
            given = decode_state(threads.submit(learner.state).result(30))
            assert given.updates == earlier_updates
            np.testing.assert_equal(given.tensors, before.tensors)
            threads.submit(learner.publish).result(30)
        finally:
            released.set()
        training.result()
    assert decode_state(learner.state()).updates == earlier_updates + 8
