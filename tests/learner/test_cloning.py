"""The learner mixes recorded transitions into its fetches, and imitates them at first."""

import numpy as np
import pytest

from learner.auxiliary.cloning import CLONING_UPDATES
from learner.demonstrations import DemonstrationMixer
from learner.learner import Learner
from learner.messages import LearnerTask
from learner.settings import LearnerSettings
from learner.state import decode_state
from replay_server.settings import ReplaySettings
from tests.in_process import LocalHub, LocalReplay
from volley_core.policy.policy import Policy
from volley_core.roles import Sample
from volley_core.spec import ActionSpec, EnvSpec, Sensor
from volley_core.transitions import TransitionLayout

VECTOR, CAMERA = Sensor("vector", (2,)), Sensor("camera", (1, 20, 20), "uint8", "image")


def test_replaced_rows_keep_their_priorities_and_the_share_falls():
    layout = TransitionLayout(1, 1, 1)
    recorded, sample = layout.zeros(100), Sample(layout.zeros(4000), np.full(4000, 2, np.float32))
    recorded["reward"] = 1
    mixer = DemonstrationMixer(recorded, seed=0)
    early, late = mixer.mix(sample, 1000), mixer.mix(sample, 18_000)
    assert not sample.rows["reward"].any()
    for mixed, share in ((early, 0.5), (late, 0.1)):
        replaced = mixed.rows["reward"].ravel() == 1
        assert replaced.mean() == pytest.approx(share, abs=0.03)
        assert (mixed.weights == np.where(replaced, 1, 2)).all()
        assert (np.isnan(mixer.own_errors(np.ones(4000, np.float32))) == replaced).all()


def trained(sensor, fetches=4, **start):
    """No action earns anything, so only imitation can lead to the recorded one."""
    spec = EnvSpec("Game", "Unity 1.x", (sensor,), ActionSpec.unit(1, (3, 2)))
    layout, settings = TransitionLayout.of(spec, 1), LearnerSettings(batch_size=16, policy_average_updates=0)
    rows, random = layout.zeros(500), np.random.default_rng(0)
    rows["mask"] = rows["next_mask"] = True
    recorded = rows[:20].copy()
    recorded["action"] = 0.7, 2, 1
    rows["action"][:, 0] = np.c_[random.uniform(-1, 1, 500), random.integers(0, (3, 2), (500, 2))]
    unlimited = ReplaySettings(warmup=1, shards=2, prioritised=True, max_samples_per_insert=None)
    replay = LocalReplay(unlimited, layout, 64 * 16)
    replay.insert(rows)
    hub = LocalHub()
    task = LearnerTask(settings, spec, layout, prioritised=True, demonstrations=recorded, **start)
    learner = Learner(task, replay, hub)
    for _ in range(fetches):
        learner.step()
    learner.publish()
    return learner


def action_after_learning(sensor, **start):
    parts = Policy.decode(trained(sensor, **start).hub.policy).act(
        [np.zeros((1, *sensor.shape), sensor.dtype)]
    )
    return np.concatenate(parts, axis=None)


def is_imitated(action):
    """SAC's entropy pulls the continuous part towards 0, so that gets only part of the way."""
    return action[0] > 0.2 and action[1:].tolist() == [2, 1]


@pytest.mark.parametrize("sensor", [VECTOR, CAMERA], ids=["vector", "camera"])
def test_a_new_policy_takes_the_recorded_hybrid_action(sensor):
    assert is_imitated(action_after_learning(sensor))


def test_a_late_restart_does_not_imitate_again():
    assert not is_imitated(action_after_learning(VECTOR, updates=CLONING_UPDATES))


def test_its_optimiser_is_checkpointed_until_it_ends():
    def stored(learner):
        tensors = decode_state(learner.state()).tensors
        return {name: each.tolist() for name, each in tensors.items() if name.startswith("auxiliaries.")}

    learner = trained(VECTOR, fetches=2)
    assert stored(learner)["auxiliaries.cloning.adam.steps"] == 32
    assert stored(trained(VECTOR, fetches=0, state=learner.state(), updates=64)) == stored(learner)
    assert stored(trained(VECTOR, fetches=2, updates=CLONING_UPDATES - 1)) == {}
