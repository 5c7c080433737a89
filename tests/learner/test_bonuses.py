"""Curiosity and the imitation reward take every kind of task, and keep the terms of an auxiliary module."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from learner.auxiliary.cloning import CLONING_UPDATES
from learner.backends import trials
from learner.learner import Learner
from learner.messages import LearnerTask
from learner.reward_settings import CuriositySettings, ImitationSettings
from learner.settings import LearnerSettings
from learner.state import decode_state
from replay_server.settings import ReplaySettings
from tests.in_process import LocalHub, LocalReplay
from tests.learner.rules import needs_cuda
from volley_core.spec import ActionSpec, EnvSpec, Sensor
from volley_core.transitions import TransitionLayout, float_columns

VECTOR = Sensor("vector", (3,))
TASKS = {
    "vector": ((VECTOR,), ActionSpec.unit(2), 1),
    "grid": (
        (Sensor("grid", (5, 5, 2), "float32", "grid", channels_last=True),),
        ActionSpec.unit(0, (3,)),
        1,
    ),
    "camera": ((Sensor("camera", (2, 30, 45), "uint8", "image"), VECTOR), ActionSpec.unit(1, (3, 2)), 1),
    "entities": ((Sensor("others", (4, 2), kind="entities"), VECTOR), ActionSpec.unit(1), 1),
    "memory": ((VECTOR,), ActionSpec.unit(1, (2,)), 1),
    "scene": ((VECTOR,), ActionSpec.unit(1, (2,)), 3),
}
BOTH = {"curiosity": CuriositySettings(enabled=True), "imitation": ImitationSettings(enabled=True)}


def trained(name="vector", fetches=2, reward=1.0, settings=None, **start):
    sensors, actions, agents = TASKS[name]
    spec = EnvSpec("Game", "Unity 1.x", sensors, actions)
    layout, random = TransitionLayout.of(spec, agents), np.random.default_rng(0)
    rows = layout.zeros(200)
    float_columns(rows)[:] = random.random(float_columns(rows).shape)
    rows["action"][..., actions.continuous_size :] = random.integers(2, size=len(actions.branches))
    for column in {"frames", "mask", "next_mask"} & set(layout.columns):
        rows[column] = random.integers(1, 256, rows[column].shape)
    rows["episode"], rows["step"] = np.divmod(np.arange(20, 220), 20)
    rows["discount"] = 0.98 * (rows["step"] < 19)[:, None, None]
    rows["reward"] *= reward
    settings = LearnerSettings(
        **{"batch_size": 16, "batches_per_fetch": 4, "device": "cpu", "compile": "off"} | (settings or {}),
        memory=name == "memory",
        sequence_length=4,
        agents="shared" if agents == 1 else "independent",
    )
    unlimited = ReplaySettings(warmup=1, max_samples_per_insert=None)
    replay = LocalReplay(unlimited, layout, settings.fetch_rows(layout), settings.window(layout))
    replay.insert(rows)
    task = LearnerTask(settings, spec, layout, updates=CLONING_UPDATES, demonstrations=rows[:30], **start)
    learner = Learner(task, replay, LocalHub())
    while learner.report().updates < CLONING_UPDATES + 4 * fetches:
        learner.step()
    return learner


def stored(learner, prefix=""):
    tensors = decode_state(learner.state()).tensors
    return {name: each.tolist() for name, each in tensors.items() if name.startswith(prefix)}


class OnTheDevice(TorchDispatchMode):
    """Refuses what a CUDA graph cannot hold: reading a value, a shape that follows from values, an upload."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in ("_local_scalar_dense", "nonzero", "lift_fresh")
        return operation(*args, **kwargs or {})


def on_the_device(bonus):
    def checked(rule, fetch):
        with OnTheDevice():
            return bonus(rule, fetch)

    return checked


@pytest.mark.parametrize("name", TASKS)
def test_each_row_gets_a_bonus_within_the_critics_room_and_no_value_is_read_on_the_host(name):
    rule = trained(name, reward=0.0, **BOTH)._rule
    modules = dict(rule.auxiliaries)
    assert modules.keys() == {"curiosity", "discriminator"}
    for key, module in modules.items():
        rule.auxiliaries.clear()
        rule.auxiliaries[key] = module
        module.bonus = on_the_device(module.bonus)
        batches = rule.prepare()
        returns = torch.cat([batch.reward / (1 - batch.discount) for batch in batches], 1)
        assert returns.std() > 0 and returns.abs().max() <= module.largest_bonus + 1e-3
    room = sum(module.largest_bonus for module in modules.values())
    assert rule.value_head.support[[0, -1]].tolist() == pytest.approx([-room, room], rel=1e-4)


@pytest.mark.parametrize("module", BOTH)
@pytest.mark.parametrize(
    ("usual", "prize", "discount", "size"),
    [
        (0, 0.1, 0.98, (0.1 + 5 / 64) / 5),
        (0, 5, 0, 1),
        (0, -0.1, 0.98, 1),
        (0.1, 0.1, 0.98, 1),
        (-0.1, 1, 0.98, 1),
    ],
    ids=["a coin", "a prize at the end", "a bump", "a reward in each step", "a coin among costs"],
)
def test_a_bonus_is_as_large_as_the_returns(module, usual, prize, discount, size):
    """In each case the unit expects returns of 5, but one coin in 64 steps earns far less."""

    def bonuses(usual, prize):
        rule = trained(reward=0.0, **{module: BOTH[module]})._rule
        rule.columns["reward"].fill_(usual)[0] = prize
        rule.columns["discount"].fill_(0.98)[0] = discount
        rule.set_discount_power(1)
        rule.prepare()
        rule.columns["reward"].zero_()  # The size outlasts a fetch that has no reward.
        return torch.cat([batch.reward for batch in rule.prepare()], 1).numpy()

    np.testing.assert_allclose(bonuses(usual, prize), size * bonuses(0, 0), rtol=0.01, atol=1e-7)


def test_new_rewards_size_them_anew():
    def sizes(learner):
        return [value for name, value in stored(learner, "auxiliaries.").items() if "return_size" in name]

    learner = trained(**BOTH)
    assert min(sizes(learner)) > 0
    assert sizes(trained(fetches=0, state=learner.state(), new_rewards=True, **BOTH)) == [0, 0]


def test_they_are_checkpointed_and_may_come_and_go():
    learner = trained(**BOTH)
    kept = stored(learner, "auxiliaries.")
    assert kept["auxiliaries.curiosity.rewarded_updates"] == 8
    assert kept["auxiliaries.discriminator.adam.steps"] == 2
    assert stored(trained(fetches=0, state=learner.state(), **BOTH), "auxiliaries.") == kept
    without = trained(state=learner.state())
    assert not stored(without, "auxiliaries.")
    assert stored(trained(state=without.state(), **BOTH), "auxiliaries.").keys() == kept.keys()


def test_the_check_of_a_back_end_finds_the_same_twice():
    rule = trained(**BOTH)._rule
    trials.check(rule, rule.learn, tolerance=1e-6)


@needs_cuda
@pytest.mark.parametrize("name", TASKS)
def test_a_cuda_graph_holds_them(name):
    assert trained(name, settings={"device": "cuda"}, **BOTH)._updater.graphed


def test_without_the_tasks_rewards_they_leave_no_trace():
    def state(reward, **imitation):
        imitation = ImitationSettings(**imitation)
        learner = trained(reward=reward, **BOTH | {"imitation": imitation})
        return stored(learner), decode_state(learner.state()).reward_unit

    unrewarded = state(0.0, enabled=True)
    assert state(1000.0, enabled=True, task_rewards=False) == unrewarded != state(1000.0, enabled=True)
    assert state(1000.0, enabled=False, task_rewards=False) == state(1000.0)
