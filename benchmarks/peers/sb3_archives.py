"""Writes an archive of Stable-Baselines3 for each kind of model, with what it predicts: FOLDER.

Beside X.zip lies X.npz, with `observations` or a Dict's keys, `actions` and any `masks`. The statistics of
VecNormalize are X.pkl, and such a model has a folder of its own.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

VECTOR, FORCES = Box(-3, 5, (6,)), Box(np.float32([-2, 0.1]), np.float32([2, 0.6]))
CAMERA = Box(0, 255, (40, 44, 3), np.uint8)
MIXED = Dict(
    camera=CAMERA,
    cell=Discrete(5),
    dials=MultiDiscrete([2, 3]),
    lamps=MultiBinary(3),
    speed=Box(-9, 9, (2, 2)),
)
ACTIVATIONS = "LeakyReLU ELU SELU GELU SiLU Mish Sigmoid Softplus ReLU6 Identity"
CASES = {
    "ppo": (PPO, VECTOR, FORCES, {}),
    "ppo-discrete": (PPO, VECTOR, Discrete(4), {"net_arch": {"pi": [16, 8, 8], "vf": [8]}}),
    "ppo-branches": (PPO, Discrete(7), MultiDiscrete([3, 2, 4]), {"activation_fn": nn.ReLU}),
    "ppo-switches": (PPO, MultiDiscrete([3, 4]), MultiBinary(3), {"net_arch": []}),
    "ppo-sde": (PPO, VECTOR, FORCES, {}),
    "ppo-sde-squashed": (PPO, VECTOR, FORCES, {"squash_output": True}),
    "ppo-normalised": (PPO, VECTOR, FORCES, {}),
    "ppo-camera": (PPO, CAMERA, Discrete(4), {}),
    "ppo-camera-unshared": (PPO, CAMERA, FORCES, {"share_features_extractor": False}),
    "ppo-camera-floats": (PPO, Box(0, 1, (2, 40, 40)), FORCES, {"normalize_images": False}),
    "ppo-camera-unscaled": (PPO, CAMERA, Discrete(4), {"normalize_images": False}),
    "ppo-flat-picture": (PPO, Box(0, 255, (7, 7, 3), np.uint8), FORCES, {}),
    "ppo-board": (PPO, Box(0, 9, (4, 5), np.uint8), Box(-1, 1, (2, 2)), {}),
    "ppo-dict": (PPO, MIXED, FORCES, {}),
    "ppo-dict-normalised": (PPO, Dict(goal=VECTOR, arm=Box(0, 1, (2, 3), np.float64)), FORCES, {}),
    **{
        f"ppo-{name}": (PPO, VECTOR, FORCES, {"activation_fn": getattr(nn, name)})
        for name in ACTIVATIONS.split()
    },
    "a2c": (A2C, VECTOR, FORCES, {}),
    "a2c-stacked": (A2C, VECTOR, Discrete(3), {}),
    "trpo": (TRPO, VECTOR, FORCES, {}),
    "maskable-ppo": (MaskablePPO, Box(0, 1, (6, 7, 2), np.int8), Discrete(7), {}),
    "dqn": (DQN, VECTOR, Discrete(4), {}),
    "dqn-cells": (DQN, Discrete(16), Discrete(4), {}),
    "dqn-camera-stacked": (DQN, Box(0, 255, (84, 84, 1), np.uint8), Discrete(6), {}),
    "dqn-dict": (DQN, MIXED, Discrete(4), {}),
    "qr-dqn": (QRDQN, VECTOR, Discrete(4), {"n_quantiles": 5}),
    "tqc": (TQC, VECTOR, FORCES, {}),
    "tqc-sde": (TQC, VECTOR, FORCES, {"clip_mean": 0.3}),
    "tqc-dict-normalised": (TQC, Dict(goal=VECTOR, arm=VECTOR), FORCES, {}),
    "sac": (SAC, VECTOR, FORCES, {}),
    "sac-sde": (SAC, VECTOR, FORCES, {}),
    "sac-camera": (SAC, CAMERA, FORCES, {}),
    "td3": (TD3, VECTOR, FORCES, {"activation_fn": nn.ELU}),
    "ddpg": (DDPG, Discrete(5), FORCES, {}),
}
"""The algorithm, its spaces and its policy_kwargs. Words in the name choose the rest."""
ROWS = 200


class Noise(gymnasium.Env):
    """It observes at random."""

    def __init__(self, observations: gymnasium.Space, actions: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observations, actions

    def reset(self, **_: object) -> tuple:
        return self.observation_space.sample(), {}

    def step(self, _: object) -> tuple:
        return self.observation_space.sample(), 1.0, False, False, {}

    def action_masks(self) -> np.ndarray:
        return np.ones(self.action_space.n, bool)


def write(folder: Path, name: str) -> None:
    algorithm, observations, actions, network = CASES[name]
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    env = VecFrameStack(env, 4) if "stacked" in name else env
    env.observation_space.seed(0)
    rows = [env.observation_space.sample() for _ in range(ROWS)]
    is_dict = isinstance(observations, Dict)
    given = seen = (
        {key: np.stack([row[key] for row in rows]) for key in rows[0]} if is_dict else np.stack(rows)
    )
    env = VecNormalize(env, clip_obs=1.5) if "normalised" in name else env
    options = {"use_sde": True} if "sde" in name else {}
    options |= {"n_steps": 64} if algorithm in (PPO, A2C, TRPO, MaskablePPO) else {"buffer_size": 64}
    policy = "MultiInputPolicy" if is_dict else "CnnPolicy" if "camera" in name else "MlpPolicy"
    model = algorithm(policy, env, policy_kwargs=network, seed=0, **options).learn(64)
    # So little training leaves the actions small and alike.
    for parameter in model.policy.parameters():
        parameter.data += (
            torch.randn_like(parameter) * 0.5 / parameter[0].numel() ** 0.5 * (parameter.ndim > 1)
        )
    if isinstance(env, VecNormalize):
        (folder := folder / "normalised" / name).mkdir(parents=True, exist_ok=True)
        env.save(folder / f"{name}.pkl")
        seen = env.normalize_obs(given)
    else:
        (folder := folder / "raw" / "models").mkdir(parents=True, exist_ok=True)
    model.save(folder / f"{name}.zip")
    arrays = dict(given) if is_dict else {"observations": given}
    if algorithm is MaskablePPO:
        arrays["masks"] = np.random.default_rng(0).permuted(
            np.tile(np.arange(actions.n) < 3, (ROWS, 1)), axis=1
        )
    masks = {"action_masks": arrays["masks"]} if "masks" in arrays else {}
    np.savez(folder / name, **arrays, actions=model.predict(seen, deterministic=True, **masks)[0])


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case in CASES:
        write(Path(sys.argv[1]), case)
