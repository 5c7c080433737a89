"""Self-play in a worker. Clock agents see [index, episode, age, last action]."""

import numpy as np
import pytest

from actors.controller import Controller
from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.env import UnityEnv
from actors.envs.unity.settings import UnitySettings
from actors.games import Pairing
from actors.self_play import SelfPlayEnv
from tests.players import stand_in
from tests.policies import constant_policy
from tests.rollouts import random_rollout
from volley_core.policy import policy_format

INDEX, ACTION = 0, 3


def always(action):
    return policy_format.encode(constant_policy(action))


class Watched(UnityEnv):
    """It notes the first action of each agent, by the agent's index."""

    def reset_all(self):
        self.actions, self._steps = [], super().reset_all()
        return dict(self._steps)

    def step_all(self, actions):
        self.actions.append(
            {
                int(seen[INDEX]): round(float(row[0]), 3)
                for name, rows in actions.items()
                for seen, row in zip(self._steps[name].observations, rows, strict=True)
            }
        )
        self._steps = super().step_all(actions)
        return dict(self._steps)


def watched(folder, task, **options):
    return Watched(stand_in(folder, "1.x", task, **options), EnvSettings(), UnitySettings(), Launch(0))


def test_only_one_team_is_shown_and_no_episode_changes_hands(tmp_path):
    with watched(tmp_path, "clock", cast=[{"length": 4}, {"team": 1, "length": 4}]) as player:
        env = SelfPlayEnv(player, Pairing(1, 0, {"Clock": always(0.1)}), Controller.of)
        rollout, shown, episodes = random_rollout(env), [], []
        for tick in range(8):
            if tick == 2:
                env.pairing = Pairing(2, 1, {"Clock": always(0.2)})
            shown += rollout.steps["Clock"].observations[:, INDEX].tolist()
            episodes += rollout.advance({"Clock": np.full((1, 2), 0.9, np.float32)})
    assert shown == [0] * 4 + [1] * 4
    assert player.actions == [{0: 0.9, 1: 0.1}] * 4 + [{0: 0.2, 1: 0.9}] * 4
    assert [(episode.game.pairing, episode.returns) for episode in episodes] == [(1, (4,)), (2, (4,))]


def test_in_an_asymmetric_game_each_behaviour_has_its_own_opponent(tmp_path):
    cast = [{"brain": "Striker"}, {"brain": "Goalie", "team": 1}, {"brain": "Referee", "team": 1}]
    with watched(tmp_path, "clock", cast=cast) as player:
        pairing = Pairing(1, 0, {"Striker": always(0.1), "Goalie": always(0.2)})
        steps = (env := SelfPlayEnv(player, pairing, Controller.of)).reset_all()
        counts = {name: len(step.agents) for name, step in steps.items()}
        env.step_all({name: np.full((count, 2), 0.9, np.float32) for name, count in counts.items()})
    assert counts == {"Striker": 1, "Goalie": 0, "Referee": 1}
    assert player.actions == [{0: 0.9, 1: 0.2, 2: 0.9}]


@pytest.mark.parametrize("team", [0, 1])
def test_a_game_in_turns_has_its_result_and_obeys_both_sides_masks(tmp_path, team):
    """The player exits if a taken square is chosen."""
    with watched(tmp_path, "noughts", grouped=False) as player:
        rollout = random_rollout(SelfPlayEnv(player, Pairing(1, team, {"Noughts": None}), Controller.of))
        episodes = [episode for _ in range(100) for episode in rollout.advance(rollout.choose())]
    assert {(each.game.result, each.returns) for each in episodes} == {(1, (1,)), (0, (0,)), (-1, (-1,))}
