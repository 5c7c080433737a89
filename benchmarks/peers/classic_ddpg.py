"""Single-process DDPG as course scripts have it, on Volley's Reacher. Prints each score."""

import copy
import sys
from collections import deque

import numpy as np
import torch
from torch import nn

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.tasks import open_task

ARMS, CAPACITY, BATCH, GAMMA, TAU = 20, 1_000_000, 128, 0.99, 1e-3


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(33, 400), nn.ReLU())
        self.rest = nn.Sequential(nn.Linear(404, 300), nn.ReLU(), nn.Linear(300, 1))

    def forward(self, observation: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        return self.rest(torch.cat([self.first(observation), action], 1))


def main(seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    random = np.random.default_rng(seed)
    actor = nn.Sequential(
        nn.Linear(33, 400), nn.ReLU(), nn.Linear(400, 300), nn.ReLU(), nn.Linear(300, 4), nn.Tanh()
    )
    critic = Critic()
    for last in (actor[4], critic.rest[2]):
        nn.init.uniform_(last.weight, -3e-3, 3e-3)
    actor_target, critic_target = copy.deepcopy(actor), copy.deepcopy(critic)
    actor_adam, critic_adam = (
        torch.optim.Adam(actor.parameters(), 1e-4),
        torch.optim.Adam(critic.parameters(), 1e-3),
    )
    replay, inserted = torch.empty(CAPACITY, 71), 0

    def update() -> None:
        s, a, r, s2 = replay[torch.randint(min(inserted, CAPACITY), (BATCH,))].split([33, 4, 1, 33], 1)
        with torch.no_grad():
            target = r + GAMMA * critic_target(s2, actor_target(s2))
        critic_adam.zero_grad()
        nn.functional.mse_loss(critic(s, a), target).backward()
        nn.utils.clip_grad_norm_(critic.parameters(), 1)
        critic_adam.step()
        actor_adam.zero_grad()
        (-critic(s, actor(s)).mean()).backward()
        actor_adam.step()
        for slow, fast in ((actor_target, actor), (critic_target, critic)):
            for old, new in zip(slow.parameters(), fast.parameters(), strict=True):
                old.data.lerp_(new.data, TAU)

    env, scores = open_task("reacher", EnvSettings(), Launch(seed)), deque(maxlen=100)
    step = env.reset()
    while len(scores) < 100 or np.mean(scores) < 30:
        noise, score = np.zeros((ARMS, 4)), 0.0
        for tick in range(1000):
            noise += -0.15 * noise + 0.2 * random.standard_normal(noise.shape)
            observations = step.observations
            with torch.no_grad():
                actions = (actor(torch.tensor(observations)).numpy() + noise).clip(-1, 1).astype(np.float32)
            step = env.step(actions)
            after = step.ends or step
            rows = np.hstack([observations, actions, after.rewards[:, None], after.observations])
            replay[inserted % CAPACITY :][:ARMS] = torch.from_numpy(rows)
            inserted, score = inserted + ARMS, score + after.rewards.mean()
            if tick % 2 and inserted > BATCH:
                update()
        scores.append(score)
        print(f"{score:.2f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
