"""Prints Stable-Baselines3's TD3 updates per second: WIDTH DEVICE THREADS SECONDS."""

import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import TD3


class Noise(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (17,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (6,), np.float32)

    def reset(self, **_: object) -> tuple[np.ndarray, dict]:
        return self.observation_space.sample(), {}

    def step(self, action: np.ndarray) -> tuple:
        return self.observation_space.sample(), float(action[0]), False, False, {}


def main(width: int, device: str, threads: int, seconds: float) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    networks = {"net_arch": [width, width], "optimizer_kwargs": {"fused": True}}
    model = TD3(
        "MlpPolicy", Noise(), buffer_size=2000, learning_starts=2000, policy_kwargs=networks, device=device
    )
    model.learn(2000)
    model.train(32, 256)
    began, updates = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        model.train(32, 256)
        updates += 32
    print(updates / (time.perf_counter() - began))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
