"""Stable-Baselines3's TD3 on Volley's Reacher, with Volley's settings. Ends when it is solved."""

import json
import sys
from collections import deque
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.tasks import open_task
from actors.exploration import Explorer
from actors.settings import ExplorationSettings


class Arms(VecEnv):
    """Every arm is one of the vector's environments."""

    def __init__(self, scenes: int, seed: int) -> None:
        self._task = open_task("reacher", EnvSettings(scenes=scenes), Launch(seed))
        super().__init__(20 * scenes, Box(-np.inf, np.inf, (33,), np.float32), Box(-1, 1, (4,), np.float32))
        self._returns = np.zeros(self.num_envs)
        self._running = np.zeros(self.num_envs, bool), [{} for _ in range(self.num_envs)]
        self.scores: deque[float] = deque(maxlen=100)

    def reset(self) -> np.ndarray:
        return self._task.reset().observations

    def step_async(self, actions: np.ndarray) -> None:
        self._step = self._task.step(actions.astype(np.float32))

    def step_wait(self) -> tuple[Any, ...]:
        step, ends = self._step, self._step.ends
        rewards = step.rewards if ends is None else ends.rewards
        self._returns += rewards
        if ends is None:
            return step.observations, rewards, *self._running
        self.scores.extend(self._returns.reshape(-1, 20).mean(axis=1))
        self._returns[:] = 0
        infos = [{"terminal_observation": last, "TimeLimit.truncated": True} for last in ends.observations]
        return step.observations, rewards, np.ones(self.num_envs, bool), infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = lambda *_, **__: None


class ScaledRewards(VecNormalize):
    scale = 1.0

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        return reward * np.float32(self.scale)


class MixedNoise(ActionNoise):
    """Volley's own exploration, so that neither side has the better noise."""

    def __init__(self, settings: dict[str, Any], arms: int, seed: int) -> None:
        self._explorer = Explorer(ExplorationSettings(**settings), 4, seed)
        self._arms, self._transitions = np.arange(arms), 0

    def reset(self, indices: list[int] | None = None) -> None:
        """All arms start their episodes together, which `__call__` sees by counting."""

    def __call__(self) -> np.ndarray:
        if self._transitions % (1000 * len(self._arms)) == 0:
            self._explorer.begin(self._arms)
        self._transitions += len(self._arms)
        self._explorer.set_progress(self._transitions, 0)
        return self._explorer.perturb(self._arms, np.zeros((len(self._arms), 4), np.float32))


class UntilSolved(BaseCallback):
    def __init__(self, arms: Arms) -> None:
        super().__init__()
        self._scores = arms.scores

    def _on_step(self) -> bool:
        return len(self._scores) < 100 or sum(self._scores) < 3000


def main(config: dict[str, Any]) -> None:
    learner, replay, seed = config["learner"], config["replay"], config["run"]["seed"]
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    arms = Arms(config["env"]["scenes"], seed)
    env = ScaledRewards(arms, norm_reward=False)
    env.scale = learner["reward_scale"]
    steps = 16
    model = TD3(
        "MlpPolicy",
        env,
        buffer_size=replay["capacity"],
        learning_starts=replay["warmup"],
        batch_size=learner["batch_size"],
        tau=learner["tau"],
        gamma=learner["gamma"],
        n_steps=learner["n_step"],
        train_freq=steps,
        gradient_steps=round(
            steps * arms.num_envs * replay["min_samples_per_insert"] / learner["batch_size"]
        ),
        target_policy_noise=0.0,
        policy_kwargs={
            "net_arch": {"pi": learner["actor_hidden"], "qf": learner["critic_hidden"]},
            "n_critics": 1,
        },
        seed=seed,
    )
    # It has one learning rate for both networks, which it sets again before every update.
    model._update_learning_rate = lambda _: None
    for network, rate in ((model.actor, learner["actor_lr"]), (model.critic, learner["critic_lr"])):
        network.optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    _, callback = model._setup_learn(10**9, UntilSolved(arms))
    noise = MixedNoise(config["exploration"], arms.num_envs, seed)
    while model.collect_rollouts(
        env, callback, model.train_freq, model.replay_buffer, noise, model.learning_starts
    ).continue_training:
        if model.num_timesteps > model.learning_starts:
            model.train(model.gradient_steps, model.batch_size)
    print(json.dumps({"transitions": model.num_timesteps}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
