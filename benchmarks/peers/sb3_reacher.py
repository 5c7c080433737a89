"""Trains Stable-Baselines3's TD3 on Volley's Reacher until it reaches a score: reacher SEED TARGET.

Nobody has published settings for it on this task, so it has those that were tuned for Volley 0.1, with the
same exploration and the same 200 compiled arms. It also has fused Adam, and a single critic.
"""

import sys
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import TD3
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stop_rules import TrainingTarget

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.tasks import EPISODE_STEPS, open_task

SCENES = 10
REWARD_SCALE = np.float32(10)
NOISE_SCALES = (0.4, 0.8)


class Arms(VecEnv):
    """Every arm is one of the vector's environments."""

    def __init__(self, scenes: int, seed: int, rule: TrainingTarget) -> None:
        self._task = open_task("reacher", EnvSettings(scenes=scenes), Launch(seed))
        super().__init__(20 * scenes, Box(-np.inf, np.inf, (33,), np.float32), Box(-1, 1, (4,), np.float32))
        self._returns = np.zeros(self.num_envs)
        self._running = np.zeros(self.num_envs, bool), [{} for _ in range(self.num_envs)]
        self._rule, self._transitions = rule, 0

    def reset(self) -> np.ndarray:
        return self._task.reset().observations

    def step_async(self, actions: np.ndarray) -> None:
        self._step = self._task.step(actions.astype(np.float32))

    def step_wait(self) -> tuple[Any, ...]:
        step, ends = self._step, self._step.ends
        rewards = step.rewards if ends is None else ends.rewards
        self._returns += rewards
        self._transitions += self.num_envs
        if ends is None:
            return step.observations, rewards, *self._running
        for score in self._returns.reshape(-1, 20).mean(axis=1):
            self._rule.add(score, self._transitions)
        self._returns[:] = 0
        infos = [{"terminal_observation": last, "TimeLimit.truncated": True} for last in ends.observations]
        return step.observations, rewards, np.ones(self.num_envs, bool), infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = lambda *_, **__: None


class ScaledRewards(VecNormalize):
    """Standardises the observations, and multiplies the rewards by a constant."""

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        return reward * REWARD_SCALE


class MixedNoise(ActionNoise):
    """Gaussian noise, whose deviation each arm draws for an episode."""

    def __init__(self, arms: int, seed: int) -> None:
        self._random, self._arms, self._steps = np.random.default_rng(seed), arms, 0

    def reset(self, indices: list[int] | None = None) -> None:
        """All arms start their episodes together, which `__call__` sees by counting."""

    def __call__(self) -> np.ndarray:
        if self._steps % EPISODE_STEPS == 0:
            self._scales = np.exp(self._random.uniform(*np.log(NOISE_SCALES), (self._arms, 1)))
        self._steps += 1
        return self._scales * self._random.standard_normal((self._arms, 4), np.float32)


def main(seed: int, target: float) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rule = TrainingTarget(target, 100)
    env = ScaledRewards(Arms(SCENES, seed, rule), norm_reward=False)
    model = TD3(
        "MlpPolicy",
        env,
        buffer_size=200_000,
        learning_starts=10_000,
        batch_size=512,
        tau=0.25,
        gamma=0.92,
        n_steps=2,
        train_freq=16,
        gradient_steps=6,  # About one sample per insert.
        target_policy_noise=0.0,
        policy_kwargs={"net_arch": [64, 64], "n_critics": 1},
        seed=seed,
    )
    # It has one learning rate for both networks, which it sets again before every update.
    model._update_learning_rate = lambda _: None
    for network, rate in ((model.actor, 1.5e-3), (model.critic, 3e-3)):
        network.optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    # `learn` would make the noise for each arm in a call of its own.
    _, callback = model._setup_learn(10**9, lambda *_: not rule.reached())
    noise = MixedNoise(env.num_envs, seed)
    while model.collect_rollouts(
        env, callback, model.train_freq, model.replay_buffer, noise, model.learning_starts
    ).continue_training:
        if model.num_timesteps > model.learning_starts:
            model.train(model.gradient_steps, model.batch_size)


if __name__ == "__main__":
    main(int(sys.argv[2]), float(sys.argv[3]))
