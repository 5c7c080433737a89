"""Writes models of Stable-Baselines3's PPO to start runs from, from weak to good: FOLDER.

Training a good lander would take PPO many minutes, so its network is fitted to Gymnasium's own controller.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic
from stable_baselines3 import PPO


def fitted_lander(task: str) -> PPO:
    env = gymnasium.make(task)
    model, random, states = PPO("MlpPolicy", env, seed=0), np.random.default_rng(0), [env.reset(seed=0)[0]]
    for _ in range(30_000):
        action = env.action_space.sample() if random.random() < 0.2 else heuristic(env, states[-1])
        state, _, *ended, _ = env.step(action)
        states.append(env.reset()[0] if any(ended) else state)
    observed, wanted = (
        torch.tensor(np.array(each)) for each in (states, [heuristic(env, s) for s in states])
    )
    adam = torch.optim.Adam(model.policy.parameters(), 5e-3)
    for rows in torch.randint(len(states), (3000, 256)):
        adam.zero_grad()
        (-model.policy.get_distribution(observed[rows]).log_prob(wanted[rows]).mean()).backward()
        adam.step()
    return model


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    PPO("MlpPolicy", "CartPole-v1", seed=0).learn(2048).save(folder / "weak-pole")
    PPO("MlpPolicy", "Pendulum-v1", gamma=0.9, learning_rate=1e-3, seed=0).learn(16_384).save(
        folder / "weak-pendulum"
    )
    fitted_lander("LunarLander-v3").save(folder / "lander")
    fitted_lander("LunarLanderContinuous-v3").save(folder / "continuous-lander")
