"""The learner's copy of replay, fed by real shards."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import ray
import torch
from hypothesis import given
from hypothesis import strategies as st

from learner.messages import LearnerTask
from learner.replay_copy import allocation, shard_copy
from learner.replay_copy.device_replay import DeviceReplay
from learner.replay_copy.shard_copy import ShardCopy
from learner.reward_scale import endless_returns
from learner.settings import LearnerSettings
from learner.state import decode_state
from replay_server.clients import ReplayReader
from replay_server.ray_actor import ShardActor
from replay_server.settings import ReplaySettings
from replay_server.shard import Shard
from tests.in_process import LocalReplay, LocalRun
from tests.learner.rules import needs_cuda
from tests.learner.test_learner import ECHO, SMALL
from tests.live import ENVIRONMENTS
from tests.replay_server.rows import LAYOUT, numbered, numbers
from tests.replay_server.test_fetching import CHI_SQUARED_LIMIT
from tests.replay_server.test_glitches import COLUMNS, usual_rows
from tests.replay_server.test_glitches import LAYOUT as GLITCH_LAYOUT
from tests.support import wait_for
from volley.cluster.embedded import embedded_ray
from volley_core.transitions import TransitionLayout, as_bytes, float_columns, from_bytes

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])

CAMERA = TransitionLayout(1, 0, 1, frame_size=101)
LAYOUTS = (LAYOUT, TransitionLayout(2, 3, 2, mask_size=3), TransitionLayout(2, 1, 1, 7, 3), CAMERA)


class Copied(LocalReplay):
    """Shards with a copy that has room for so many rows of each, or for all."""

    def __init__(self, device, layout=LAYOUT, fetch_rows=64, room=None, recorded=None, **settings):
        settings = {"capacity": 100, "warmup": 1, "max_samples_per_insert": None} | settings
        self.settings, self.layout = ReplaySettings(**settings), layout
        super().__init__(self.settings, layout, fetch_rows)
        learner = LearnerSettings(batch_size=fetch_rows, batches_per_fetch=1, policy_delay=1)
        task = LearnerTask(learner, None, layout, prioritised=self.settings.prioritised, replay=self.settings)
        room = room or self.settings.shard_capacity
        self.copy = DeviceReplay(replace(task, demonstrations=recorded), room, torch.device(device))

    def as_rows(self, tensor):
        return from_bytes(tensor.cpu().numpy(), self.layout.dtype)

    def held(self, shard=0):
        copy = self.copy.shards[shard]
        return self.as_rows(copy.take(copy.held_slots()))

    def catch_up(self):
        before = None
        while before != (before := self.supplier.received_bytes):
            self.deliver(self.copy)

    def sample(self, updates=0, errors=None):
        """The rows and weights of a fetch. `errors` has the TD error for each row's number."""
        assert self.supply(self.copy)
        sample = self.copy.draw(updates, self.flow.size)
        rows = self.as_rows(sample.rows)
        sample.errors[:] = np.nan if errors is None else torch.tensor(errors[numbers(rows)])
        sample.errors.cpu()
        self.copy.finish(sample.ticket)
        return rows, sample.weights.cpu().numpy()


def played(count, layout, episode_steps=1000):
    """Numbered rows, in which each row's next frame is the frame of the next, within an episode."""
    random, rows = np.random.default_rng(0), numbered(0, count, layout)
    float_columns(rows)[:] = random.uniform(size=float_columns(rows).shape)
    for name in {"mask", "next_mask"} & set(layout.columns):
        rows[name] = random.integers(2, size=rows[name].shape)
    if layout.frame_size:
        film = random.integers(256, size=(2 * count, layout.agents, layout.frame_size), dtype=np.uint8)
        steps = np.arange(count) + np.arange(count) // episode_steps
        rows["frames"] = np.stack([film[steps], film[steps + 1]], axis=1)
    return rows


def all_of(shard):
    return shard.slice(0, 2**62).rows


def chi_squared(rows, probabilities):
    counts, expected = np.bincount(numbers(rows), minlength=40), probabilities * len(rows)
    return ((counts - expected) ** 2 / expected).sum()


def two_uneven_shards(device, **settings):
    replay = Copied(device, fetch_rows=100_000, shards=2, **settings)
    for shard, rows in zip(replay.shards, np.split(numbered(0, 40), [5]), strict=True):
        shard.insert(rows)
    return replay


def test_workers_get_no_credit_while_the_copy_lags(device, monkeypatch):
    monkeypatch.setattr(shard_copy, "DELIVERY_BYTES", 10 * LAYOUT.row_bytes)
    replay = Copied(device)
    replay.shards[0].insert(numbered(0, 50))
    replay.deliver(replay.copy)
    assert replay.supplier.credit(0) < 50
    replay.catch_up()
    assert replay.supplier.credit(0) > 50


EVENTS = st.tuples(
    st.integers(0, 2), st.integers(1, 70), st.sampled_from(["wait", "deliver", "check", "lose", "replace"])
)


@given(st.sampled_from(LAYOUTS), st.integers(1, 3), st.booleans(), st.lists(EVENTS, max_size=15))
def test_it_holds_exactly_the_rows_of_replay(device, layout, shards, prioritised, events):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_copy, "DELIVERY_BYTES", 17 * layout.row_bytes)
        replay = Copied(device, layout, shards=shards, capacity=50 * shards, prioritised=prioritised)
    to_come = [played(1200, layout)[start:] for start in (0, 40, 80)]
    for index, count, event in [*events, (0, 1, "check")]:
        index %= shards
        shard, (rows, to_come[index]) = replay.shards[index], np.split(to_come[index], [count])
        shard.insert(rows)
        if event == "deliver":
            replay.deliver(replay.copy)
        elif event == "lose":
            replay.shards[index] = None
            replay.deliver(replay.copy)
            replay.shards[index] = shard
        elif event == "replace":
            replay.shards[index] = Shard(replay.settings, layout, 0)
            replay.shards[index].insert(all_of(shard)[count % 7 :])
        elif event == "check":
            replay.catch_up()
            for each, (original, copy) in enumerate(zip(replay.shards, replay.copy.shards, strict=True)):
                assert np.array_equal(replay.held(each), all_of(original))
                assert len(copy) == len(original.ring)
                assert not prioritised or copy.mass == len(copy)
                if layout.frame_size:
                    frames = all_of(original)["frames"].reshape(-1, layout.agents * layout.frame_size)
                    assert len(copy.frames) == len({frame.tobytes() for frame in frames})


@pytest.mark.parametrize(
    ("layout", "prioritised"), [(LAYOUT, False), (GLITCH_LAYOUT, True), (CAMERA, True)], ids=str
)
def test_each_row_crosses_once_however_often_it_is_sampled(device, layout, prioritised):
    replay = Copied(device, layout, 256, capacity=500, shards=2, prioritised=prioritised)
    rows = played(2000, layout, episode_steps=50)
    for chunk in np.split(rows, 40):
        replay.insert(chunk)
        for _ in range(2):
            sampled, _ = replay.sample(errors=np.ones(2000, np.float32))
            assert np.array_equal(sampled, rows[numbers(sampled)])
    assert 0.5 * rows.nbytes < replay.supplier.received_bytes <= 1.1 * rows.nbytes
    assert (replay.planner.limiter.sampled, replay.planner.limiter.inserted) == (80 * 256, 1950)


def test_sampling_is_uniform_over_uneven_shards_and_mixes_them_in_every_batch(device):
    rows, weights = two_uneven_shards(device).sample()
    assert chi_squared(rows, np.full(40, 1 / 40)) < CHI_SQUARED_LIMIT
    assert (numbers(rows).reshape(-1, 500) < 5).any(axis=1).all()
    assert (weights == 1).all()


@pytest.mark.parametrize(("updates", "beta"), [(0, 0.4), (500, 0.7), (5000, 1.0)])
def test_sampling_matches_the_priorities_and_weights_undo_it(device, updates, beta):
    replay = two_uneven_shards(device, prioritised=True, importance_updates=1000)
    errors = np.random.default_rng(0).uniform(0.1, 10, 40).astype(np.float32)
    errors[:5] *= 20
    replay.sample(errors=errors)
    rows, weights = replay.sample(updates)

    probabilities = errors**0.6 / (errors**0.6).sum()
    assert chi_squared(rows, probabilities) < CHI_SQUARED_LIMIT
    expected = probabilities[numbers(rows)] ** -beta
    np.testing.assert_allclose(weights, expected / expected.mean(), rtol=2e-3)
    for_checkpoints = np.concatenate([shard.priorities().values for shard in replay.shards])
    np.testing.assert_allclose(for_checkpoints, errors**0.6, rtol=2e-3)


def test_a_late_error_is_not_given_to_the_row_that_took_the_slot(device):
    replay = Copied(device, fetch_rows=1000, capacity=4, prioritised=True, priority_exponent=1)
    replay.insert(numbered(0, 4))
    replay.catch_up()
    sample = replay.copy.draw(0, 4)
    replay.insert(numbered(4, 2))
    replay.catch_up()
    sample.errors.fill_(5).cpu()
    replay.copy.finish(sample.ticket)
    assert replay.copy.shards[0].priorities.tolist() == pytest.approx([1, 1, 5, 5], abs=1e-3)


@pytest.mark.parametrize(
    ("layout", "episode_steps", "room", "prioritised"),
    [(LAYOUT, 1, 400, False), (LAYOUT, 1, 400, True), (CAMERA, 50, 400, False), (CAMERA, 1, None, False)],
    ids=["plain", "prioritised", "frames", "more frames than there is room for"],
)
def test_a_cache_gives_every_row_its_share(device, monkeypatch, layout, episode_steps, room, prioritised):
    monkeypatch.setattr("replay_server.shard.FRAME_STRETCH_ROWS", 10)
    replay = Copied(device, layout, 1000, room, shards=2, capacity=3400, prioritised=prioritised)
    rows, errors = played(2000, layout, episode_steps), np.repeat(np.float32([3, 1] * 5), 200)
    replay.shards[0].insert(rows[:300])
    replay.shards[1].insert(rows[300:])
    for _ in range(3):
        replay.deliver(replay.copy)
    sampled = np.concatenate([replay.sample(errors=errors)[0] for _ in range(220)][70:])

    assert len(replay.held(1)) < 1200
    assert np.array_equal(sampled[::50], rows[numbers(sampled[::50])])
    counts, shares = np.bincount(numbers(sampled), minlength=2000), errors**0.6 if prioritised else errors**0
    assert counts.min() > 0
    expected = shares.reshape(10, -1).sum(1) / shares.sum()
    np.testing.assert_allclose(counts.reshape(10, -1).sum(1) / len(sampled), expected, rtol=0.12)


def test_a_cache_takes_in_new_rows_and_gives_up_those_that_replay_has(device):
    replay = Copied(device, room=50, capacity=200)
    for first in range(0, 1000, 20):
        replay.insert(numbered(first, 20))
        replay.sample()
    assert 750 <= numbers(replay.held()).min() < 850 < 950 < numbers(replay.held()).max()


def test_a_new_learner_waits_for_one_whole_shard_but_not_for_a_lost_or_replaced_one(device, monkeypatch):
    monkeypatch.setattr(shard_copy, "DELIVERY_BYTES", 20 * LAYOUT.row_bytes)
    replay = Copied(device, shards=2)
    replay.insert(numbered(0, 50))
    replay.insert(numbered(50, 50))
    assert [replay.supply(replay.copy) for _ in range(3)] == [False, False, True]
    lost, replay.shards[0] = replay.shards[0], None
    replay.shards[1].insert(numbered(100, 1))
    assert (replay.supply(replay.copy), replay.flow.size, numbers(replay.held(1))[-1]) == (True, 50, 100)
    replay.shards[0] = Shard(replay.settings, LAYOUT, 0)
    replay.shards[0].insert(all_of(lost))
    assert [replay.supply(replay.copy) for _ in range(3)] == [True] * 3
    assert numbers(replay.held(0)).tolist() == list(range(50, 100))


@pytest.mark.parametrize("count", [600, 5000])
@pytest.mark.parametrize("size", [-1e9, 1e9])
@pytest.mark.parametrize("column", COLUMNS)
def test_a_glitch_is_kept_as_it_came_and_repaired_in_samples_as_a_shard_would(device, column, size, count):
    replay, rows = Copied(device, GLITCH_LAYOUT, 60_000, capacity=5000), usual_rows(0, count)
    rows["policy_version"], rows[column][0, 0, -1] = np.arange(count), size
    for chunk in np.split(rows, [1, 300]):
        replay.insert(chunk)
        replay.catch_up()
    sampled, repaired = replay.sample()[0], rows.copy()
    replay.shards[0].glitches.repair(repaired)
    assert np.array_equal(replay.held(), rows)
    assert np.array_equal(sampled, repaired[numbers(sampled)])
    assert (numbers(sampled).min(), np.abs(sampled[column]).max() < 1000) == (0, True)


def test_the_host_gets_the_range_of_the_returns_from_a_few_rewards(device):
    replay, rows = Copied(device, GLITCH_LAYOUT, 20_000, capacity=9000), usual_rows(0, 4000)
    rows["discount"][:, 0, 0], rows["reward"][100] = np.tile([0, 0.9, 0.99, 0.99], 1000), -1e6
    ranges = []
    for chunk in (GLITCH_LAYOUT.zeros(1), rows, rows[200:], rows[100:101]):
        replay.insert(chunk)
        replay.catch_up()
        sample = replay.copy.draw(0, replay.flow.size)
        few, every = (endless_returns(each, 0.5) for each in (sample.rewards, replay.as_rows(sample.rows)))
        assert (few.min(), few.max()) == (every.min(), every.max())
        ranges.append((len(few), bool(few.min() < -1e5)))
    # All come once, for the median. The large loss counts only when it has recurred.
    assert ranges == [(2, False), (20_000, False), (6, False), (6, True)]


@pytest.mark.parametrize(("size", "share"), [(1000, 0.5), (18_000, 0.1)])
def test_demonstrations_take_their_share_and_change_no_priority(device, size, share):
    recorded = numbered(size, 100)
    replay = Copied(device, LAYOUT, 4000, None, recorded, capacity=size, prioritised=True)
    replay.insert(numbered(0, size))
    errors = np.concatenate([np.linspace(0, 1, size), np.full(100, 50)]).astype(np.float32)
    replay.sample(errors=errors)
    rows, weights = replay.sample()
    is_recorded = numbers(rows) >= size
    assert is_recorded.mean() == pytest.approx(share, abs=0.03)
    assert len(set(numbers(rows[is_recorded]))) > 90
    assert ((weights == 1) == is_recorded).all()
    assert replay.copy.shards[0].priorities.max() < 1.01


def test_it_learns_from_a_copy_that_becomes_a_cache(device, monkeypatch):
    monkeypatch.setattr(allocation, "budget_bytes", lambda _: 500_000)
    settings = {"device": device, "on_device": True, "prioritised": True, "shards": 2}
    run = LocalRun(ECHO, SMALL | settings | {"batches_per_fetch": 16, "min_samples_per_insert": 8}).train(800)
    assert np.mean([episode.returns for episode in run.episodes[-50:]]) > -2
    assert run.replay.planner.received_bytes == 0
    for copy, shard in zip(run.learner.replay_copy.shards, run.replay.shards, strict=True):
        assert len(copy) < len(shard.ring)
        assert copy.priorities.std() > 0.01


def test_one_glitch_does_not_spoil_the_critics_unit(device):
    run = LocalRun(ECHO, SMALL | {"device": device, "on_device": True, "warmup": 2000}).train(32)
    before, row = decode_state(run.learner.state()).reward_unit, all_of(run.replay.shards[0])[:1].copy()
    row["reward"] = -1e30
    run.replay.insert(row)
    assert decode_state(run.train(192).learner.state()).reward_unit == before > 0


def test_the_update_rule_gets_whole_rows_of_replay_and_of_the_demonstrations(device):
    settings = SMALL | {"device": device, "on_device": True, "batch_size": 16, "batches_per_fetch": 2}
    recorded = LocalRun(f"{ENVIRONMENTS}:Dot", settings).plan.layout.zeros(100)
    run = LocalRun(f"{ENVIRONMENTS}:Dot", settings, demonstrations=recorded).train(4)
    given = {row.tobytes() for row in run.learner._rule.rows.cpu().numpy()}
    own = {row.tobytes() for row in as_bytes(all_of(run.replay.shards[0]))}
    assert (given - own, len(given) > 5) == ({recorded[0].tobytes()}, True)


def test_unset_it_is_on_exactly_on_a_gpu(device):
    runs = (LocalRun(ECHO, SMALL | {"device": device} | given) for given in ({}, {"on_device": False}))
    assert [run.learner.replay_copy is not None for run in runs] == [device == "cuda", False]


@pytest.mark.parametrize(
    ("target", "name", "fault", "cause"),
    [
        (allocation, "budget_bytes", lambda _: 10_000, "room for only"),
        (ShardCopy, "repair", lambda *_: None, "other rows"),
        (ShardCopy, "__init__", lambda *_: torch.empty(2**62, dtype=torch.uint8), "allocate"),
    ],
)
def test_without_a_sound_copy_it_warns_and_the_shards_sample(
    device, monkeypatch, caplog, target, name, fault, cause
):
    monkeypatch.setattr(target, name, fault)
    run = LocalRun(ECHO, SMALL | {"device": device, "on_device": True}).train(32)
    assert "the shards send it every sample" in caplog.text
    assert cause in caplog.text
    assert run.replay.planner.received_bytes == run.plan.fetch_rows * run.plan.layout.row_bytes


@pytest.mark.long
def test_through_ray_a_killed_shard_holds_up_nothing_and_doubles_no_row(device):
    local, rows = (
        Copied(device, CAMERA, shards=2, capacity=1000, min_samples_per_insert=None),
        played(900, CAMERA),
    )

    def shard(replacement=False):
        return ray.remote(num_cpus=0)(ShardActor).remote(local.settings, CAMERA, 0, replacement)

    def supply_until_it_holds(reader, *parts):
        def holds():
            granted = reader.supply(local.copy)
            return granted and all(np.array_equal(local.held(n), part) for n, part in enumerate(parts))

        wait_for(holds)

    with embedded_ray(1, logging_level=logging.ERROR):
        first, second = shard(), shard()
        reader = ReplayReader([first, second], local.settings, 64, 0)
        first.insert.remote(rows[:300])
        second.insert.remote(rows[300:600])
        supply_until_it_holds(reader, rows[:300], rows[300:600])
        assert 0.5 * rows[:600].nbytes < reader.flow.received_bytes <= 1.1 * rows[:600].nbytes

        ray.kill(first)
        second.insert.remote(rows[600:700])
        supply_until_it_holds(reader, rows[:300], rows[300:700])
        wait_for(lambda: reader.supply(local.copy) and reader.flow.size == 400)

        # Until it is opened, a replacement answers no order.
        first = shard(replacement=True)
        reader = ReplayReader([first, second], local.settings, 64, 0)
        second.insert.remote(rows[700:])
        supply_until_it_holds(reader, rows[:300], rows[400:])
        assert reader.flow.received_bytes <= 1.1 * rows[700:].nbytes
        ray.get(first.restore.remote(rows[:250], None))
        first.open.remote()
        supply_until_it_holds(reader, rows[:250], rows[400:])
