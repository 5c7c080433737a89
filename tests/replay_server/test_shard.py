import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from protos.transitions import TransitionLayout
from replay_server.priorities import SumTree
from replay_server.settings import ReplaySettings
from replay_server.shard import SMALLEST_ERROR, Request, Shard


def numbered(first, count):
    return np.arange(first, first + count, dtype=np.float32)[:, None]


def shard_of(capacity, **settings):
    return Shard(ReplaySettings(capacity=capacity, warmup=0, **settings), width=1, seed=0)


@given(st.integers(1, 20), st.lists(st.integers(0, 45), max_size=12), st.booleans())
def test_a_shard_holds_exactly_the_newest_rows(capacity, chunks, prioritised):
    shard, total = shard_of(capacity, prioritised=prioritised), 0
    for count in chunks:
        rows = numbered(total, count)
        shard.insert(rows)
        rows[:] = -1
        total += count
        newest = list(range(max(0, total - capacity), total))
        assert shard.slice(0, 100).rows[:, 0].tolist() == newest
        reply = shard.serve(Request(1000, 0))
        assert (sorted(set(reply.rows[:, 0])), reply.size, reply.inserted) == (newest, len(newest), total)
        assert not prioritised or reply.ids.tolist() == reply.rows[:, 0].tolist()


def test_a_late_priority_cannot_reach_the_row_that_took_the_slot():
    shard = shard_of(4, prioritised=True, priority_exponent=1)
    shard.insert(numbered(0, 6))
    shard.serve(Request(0, 0, ((np.array([0, 1, 2, 3]), np.float32([50, 50, 7, np.nan])),)))
    np.testing.assert_allclose(shard.slice(0, 4).priorities, [7 + SMALLEST_ERROR, 1, 1, 1])


@given(st.lists(st.sampled_from([0, 1e-9, 0.3, 1, 1e9]), min_size=1, max_size=33).filter(any))
def test_the_tree_never_finds_a_slot_without_priority(priorities):
    tree = SumTree(len(priorities))
    tree[np.arange(len(priorities))] = np.float32(priorities)
    assert np.isclose(tree.total, sum(priorities))
    assert all(priorities[slot] > 0 for slot in tree.find(np.linspace(0, 1, 200)))


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 3), st.integers(1, 9))
def test_rows_survive_arrow_bit_for_bit(agents, observations, actions, count):
    layout = TransitionLayout(agents, observations, actions)
    rows = np.random.default_rng(0).normal(size=(count, layout.width)).astype(np.float32)
    layout.versions(rows)[:] = np.arange(count) + 2**24 + 1
    table = layout.to_arrow(rows)
    assert table["policy_version"].to_pylist() == [2**24 + 1 + i for i in range(count)]
    assert layout.from_arrow(table).tobytes() == rows.tobytes()
