"""Trains RLtools' SAC, with MKL, until it reaches a score: TASK SEED TARGET.

It first compiles its C++ for the task and the settings, unless the result is in the temporary folder. Its own
evaluations are off.

- Pendulum has its defaults, which are also its authors' settings for that task.
- Hopper has the sizes, rates and replay ratio with which Volley learns it on a CPU. An update then has about
  an eighth of the arithmetic of the authors' own, which has 256 units and 256 rows.
"""

import sys
from typing import Any

import gymnasium
import numpy as np
import rltools
from stop_rules import stop_rule

SETTINGS = {
    "Pendulum-v1": {"REPLAY_BUFFER_CAP": 10**5},
    "Hopper-v5": {
        "REPLAY_BUFFER_CAP": 10**6,
        "N_WARMUP_STEPS": 5000,
        "ACTOR_HIDDEN_DIM": 128,
        "CRITIC_HIDDEN_DIM": 128,
        "ACTOR_BATCH_SIZE": 128,
        "CRITIC_BATCH_SIZE": 128,
        "CRITIC_TRAINING_INTERVAL": 4,
        "CRITIC_TARGET_UPDATE_INTERVAL": 4,
        "ACTOR_TRAINING_INTERVAL": 8,
        "CRITIC_POLYAK": 0.98,
    },
}


class UnitActions(gymnasium.Wrapper):
    """Takes actions in [-1, 1], as RLtools needs, and adds each episode's score to a list."""

    def __init__(self, task: str, seed: int, scores: list[float]) -> None:
        super().__init__(gymnasium.make(task, disable_env_checker=True))
        self._high, self._scores = self.env.action_space.high, scores
        self.action_space = gymnasium.spaces.Box(-1, 1, self._high.shape, np.float32)
        self.reset(seed=seed)

    def reset(self, **arguments: Any) -> tuple[Any, ...]:
        self._score = 0.0
        return self.env.reset(**arguments)

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        _, reward, terminated, truncated, _ = result = self.env.step(action * self._high)
        self._score += reward
        if terminated or truncated:
            self._scores.append(self._score)
        return result


def main(task: str, seed: int, target: float) -> None:
    scores: list[float] = []
    settings = SETTINGS[task] | {"STEP_LIMIT": 10**9, "enable_evaluation": False}
    module = rltools.SAC(lambda: UnitActions(task, seed, scores), **settings)
    state, steps = module.State(seed), 0
    rule = stop_rule(
        task, target, lambda: UnitActions(task, 1000 + seed, []), lambda seen: state.action(np.float32(seen))
    )
    while not rule.reached():
        state.step()
        steps += 1
        if scores:
            rule.add(scores.pop(), steps)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
