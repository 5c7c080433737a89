"""A policy with memory, whose graph counts the steps of its episode and acts by that count."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from actors.controller import Controller
from actors.envs.interface import End, Ends, Environment, Step
from actors.games import Pairing
from actors.rollout import Rollout
from actors.self_play import SelfPlayEnv
from volley_core.errors import InputError
from volley_core.policy import policy_format
from volley_core.policy.graph_network import GraphNetwork, sensor_inputs
from volley_core.policy.policy import Policy
from volley_core.spec import ActionSpec, EnvSpec, vector_sensors

SPEC = EnvSpec("Turns", "test", vector_sensors([(1,)]), ActionSpec.unit(1), scenes=3)
TICK = 1 / 64


def counter(drives=(None,)):
    """Adds each observation to its memory, and acts with the sum of those before."""
    memory = ["batch", 1, 1]
    body = helper.make_graph(
        [
            helper.make_node("Flatten", ["recurrent_in"], ["actions"]),
            helper.make_node("Unsqueeze", ["obs_0"], ["seen"], axes=[1]),
            helper.make_node("Add", ["recurrent_in", "seen"], ["recurrent_out"]),
        ],
        "counter",
        [*sensor_inputs([(1,)]), helper.make_tensor_value_info("recurrent_in", TensorProto.FLOAT, memory)],
        [
            helper.make_tensor_value_info("actions", TensorProto.FLOAT, ["batch", 1]),
            helper.make_tensor_value_info("recurrent_out", TensorProto.FLOAT, memory),
        ],
    )
    graph = helper.make_model(body, ir_version=4, opset_imports=[helper.make_opsetid("", 9)])
    networks = tuple(GraphNetwork(graph.SerializeToString(), {}, SPEC.sensors, agent) for agent in drives)
    return Policy.decode(policy_format.encode(Policy.for_environment(networks, SPEC)))


COUNTER = counter()


class Turns(Environment):
    """In each tick some agents act, and some of those start a new episode. It checks every action."""

    spec = SPEC

    def __init__(self, ticks):
        self._ticks, self._counts, self.checked = iter(ticks), {}, 0

    def reset(self):
        tick = next(self._ticks)
        self._agents = np.int64(sorted(tick))
        ended = np.int64([agent for agent in self._agents if tick[agent] and agent in self._counts])
        for agent, restarts in tick.items():
            self._counts[agent] = 0 if restarts else self._counts.get(agent, -1) + 1
        nothing = np.zeros(len(ended), np.float32)
        ends = Ends(ended, nothing[:, None], nothing, np.full(len(ended), End.TERMINATED))
        seen = np.full((len(tick), 1), TICK, np.float32)
        return Step(self._agents, seen, 0 * seen[:, 0], ends if len(ended) else None)

    def step(self, actions):
        assert (actions[:, 0] / TICK).tolist() == [self._counts[agent] for agent in self._agents]
        self.checked += len(actions)
        return self.reset()

    def close(self):
        pass


@given(st.lists(st.dictionaries(st.integers(0, 2), st.booleans()), max_size=30), st.booleans())
def test_memory_never_leaks_between_agents_or_episodes(ticks, as_opponents):
    env = turns = Turns([*ticks, {}])
    if as_opponents:
        env = SelfPlayEnv(turns, Pairing(0, 1, {"Turns": policy_format.encode(COUNTER)}), Controller.of)
    rollout = Rollout(env, lambda spec: Controller.of(spec, COUNTER))
    for _ in ticks:
        rollout.advance(rollout.choose())
    assert turns.checked == sum(map(len, ticks))


@pytest.mark.parametrize("policy", [COUNTER, counter(drives=(0, 1))])
def test_a_client_carries_the_memory_and_act_names_step(policy):
    seen, memory = [[0.125], [0.25]], None
    for expected in ([0, 0], [0.125, 0.25], [0.25, 0.5]):
        action, memory = policy.step(seen, memory)
        assert action[:, 0].tolist() == expected
    with pytest.raises(InputError, match=r"policy\.step"):
        policy.act(seen)
    with pytest.raises(InputError, match=r"shape \[2, 1\], not \[1, 1\]"):
        policy.step(seen, memory[:1])
