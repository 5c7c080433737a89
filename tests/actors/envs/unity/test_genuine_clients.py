"""Unity's own clients and Volley drive the same stand-ins, and must see and send the same."""

import numpy as np
import pytest

from actors.envs.interface import Launch
from actors.envs.unity.protocol.messages import Actions, AgentRows
from actors.envs.unity.settings import UnitySettings
from actors.envs.unity.startup import connect
from tests.players import run_genuine, stand_in
from tests.support import values_of

SEED, PARAMETERS, STEPS = 7, {"goal_size": 2.5}, 55
IRREGULAR_AGENTS = [
    {"length": 7, "period": 2},
    {"length": 5, "times_out": True, "team": 1},
    {"length": 9, "leaves": True},
    {"enters": 12, "period": 3, "team": 1, "length": 10},
]


def volley_sees(executable, all_actions):
    connection = connect(executable, UnitySettings(), Launch(SEED))
    communicator = connection.communicator
    try:
        state, seen = connection.reset(True, PARAMETERS), []
        (behaviour,) = (behaviour for behaviour in communicator.behaviours.values() if behaviour.external)
        for actions in [*all_actions, None]:
            rows = state.rows.get(behaviour.name, AgentRows.empty(behaviour.float_count))
            seen.append((rows, state.global_done, values_of(communicator.take_statistics())))
            if actions is not None:
                acting = rows.done.count(False) if communicator.sends_final_observations else len(rows.ids)
                state = connection.step({behaviour.name: Actions(actions[:acting])})
        return seen
    finally:
        connection.close()


def as_float32(message):
    """API-2's numbers are text, with as many digits as the client likes."""
    if isinstance(message, dict):
        return {key: as_float32(value) for key, value in message.items()}
    return np.array(message, np.float32).tolist() if isinstance(message, list) else message


@pytest.mark.parametrize(
    ("protocol", "task", "options"),
    [
        ("API-2", "reacher", {"episode_steps": 20, "seed": SEED}),
        ("API-4", "reacher", {"episode_steps": 20}),
        ("API-4", "tennis", {"global_done_steps": STEPS, "bystander": True}),
        ("API-4", "clock", {"cast": IRREGULAR_AGENTS, "shuffle": True}),
        ("1.x", "reacher", {"episode_steps": 20}),
        ("1.x", "tennis", {"old_actions": True}),
        ("1.x", "clock", {"cast": IRREGULAR_AGENTS, "shuffle": True}),
    ],
)
def test_volley_sees_and_sends_what_the_genuine_client_does(tmp_path, recording, protocol, task, options):
    executable = stand_in(tmp_path, protocol, task, record=recording.path, **options)
    shape = (STEPS, 20, 4 if task == "reacher" else 2)
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    theirs = run_genuine(protocol, executable, seed=SEED, parameters=PARAMETERS, actions=actions.tolist())
    they_sent = recording.messages
    recording.path.unlink()
    ours = volley_sees(executable, actions)

    # The goodbye is left out, because a genuine client may kill the player before it arrives.
    count = STEPS + {"API-2": 1, "API-4": 3, "1.x": 2}[protocol]
    assert len(they_sent) >= count
    assert list(map(as_float32, recording.messages[:count])) == list(map(as_float32, they_sent[:count]))
    assert any(any(seen["done"]) for seen in theirs)
    for (rows, global_done, statistics), seen in zip(ours, theirs, strict=True):
        assert (rows.ids, rows.done, rows.timed_out) == (seen["ids"], seen["done"], seen["timed_out"])
        assert (global_done, statistics) == (seen["global_done"], seen.get("statistics", {}))
        assert rows.observations.tolist() == as_float32(seen["observations"])
        np.testing.assert_allclose(rows.rewards, seen["rewards"], rtol=1e-6)
