"""Trains Stable-Baselines3 on discrete actions until it reaches a score: TASK SEED TARGET PPO|DQN.

The settings are RL Zoo's tuned ones. Its schedules span the Zoo's number of steps. A run that needs more goes
on at the last exploration rate, and at a tenth of the first learning rate and clip range.
"""

import sys
from functools import partial

import gymnasium
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stop_rules import stop_rule

MOST_STEPS = 10**8
WIDE = {"net_arch": [256, 256]}


def falling(first: float, steps: int, remaining: float) -> float:
    return first * max(1 - (1 - remaining) * MOST_STEPS / steps, 0.1)


SETTINGS = {
    ("CartPole-v1", "PPO"): {
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": partial(falling, 1e-3, 100_000),
        "clip_range": partial(falling, 0.2, 100_000),
    },
    ("LunarLander-v3", "PPO"): {
        "n_steps": 1024,
        "batch_size": 64,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
    ("CartPole-v1", "DQN"): {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16 * 50_000 / MOST_STEPS,
        "exploration_final_eps": 0.04,
        "policy_kwargs": WIDE,
    },
    ("LunarLander-v3", "DQN"): {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12 * 100_000 / MOST_STEPS,
        "exploration_final_eps": 0.1,
        "policy_kwargs": WIDE,
    },
}
PPO_ENVIRONMENTS = {"CartPole-v1": 8, "LunarLander-v3": 16}


def main(task: str, seed: int, target: float, algorithm: str) -> None:
    torch.set_num_threads(1)
    make = partial(gymnasium.make, task)
    env = make_vec_env(make, PPO_ENVIRONMENTS[task] if algorithm == "PPO" else 1, seed)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=seed, **SETTINGS[task, algorithm])
    rule = stop_rule(task, target, make, lambda seen: model.predict(seen, deterministic=True)[0])

    def goes_on(variables: dict, _: dict) -> bool:
        for info in variables["infos"]:
            if "episode" in info:
                rule.add(info["episode"]["r"], model.num_timesteps)
        return not rule.reached()

    model.learn(MOST_STEPS, goes_on, log_interval=None)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
