"""Small environments for tests and benchmarks, given to Volley as `environments.py:NAME`."""

import os
import time

import gymnasium
import numpy as np


class Echo(gymnasium.Env):
    """The best action repeats the first observation, and scores 0. Random actions score about -6.7.

    The other two observations are a number of this copy's own and its count of steps, so no two
    transitions are alike.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, wait_seconds=0.0, reward_size=1.0, nan_every=0, crash_at=0, observation_scale=1.0):
        self._observation_scale = observation_scale
        self._wait_seconds, self._reward_size = wait_seconds, reward_size
        self._nan_every, self._crash_at = nan_every, crash_at
        self._copy, self._steps = int.from_bytes(os.urandom(3), "little") / 2**24, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 10
        return self._observe(), {}

    def step(self, action):
        if self._wait_seconds:
            time.sleep(self._wait_seconds)
        self._steps, self._left = self._steps + 1, self._left - 1
        if self._steps == self._crash_at:
            raise RuntimeError("the simulator broke")
        reward = -(float(action[0] - self._goal) ** 2) * self._reward_size
        if self._nan_every and self._steps % self._nan_every == 0:
            reward = np.nan
        return self._observe(), reward, not self._left, False, {}

    def _observe(self):
        self._goal = self.np_random.uniform(-1, 1)
        return np.array([self._goal * self._observation_scale, self._copy, self._steps / 2**20], np.float32)


class PlainEcho(Echo):
    """Its other two observations are 0, so a policy that has learnt in one copy also works in another."""

    def _observe(self):
        return super()._observe() * np.float32([1, 0, 0])


class Point(gymnasium.Env):
    """A point steers to a goal for 30 steps, and pays its distance. Going straight scores about -3.3.

    Standing still scores about -31. The arguments give other units, one freak reward, and a costly outer
    wall.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, observation_scale=1.0, reward_size=1.0, freak=0.0, wall=0.0):
        self._observation_scale, self._reward_size = observation_scale, reward_size
        self._freak, self._wall, self._steps = freak, wall, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._places, self._left = self.np_random.uniform(-1, 1, (2, 2)), 30
        return self._observe(), {}

    def step(self, action):
        self._steps, self._left = self._steps + 1, self._left - 1
        at = self._places[0] = np.clip(self._places[0] + 0.15 * action, -2, 2)
        reward = -np.linalg.norm(at - self._places[1]) - self._wall * (np.abs(at).max() > 1.7)
        reward += self._freak * (self._steps == 2000)
        return self._observe(), reward * self._reward_size, False, not self._left, {}

    def _observe(self):
        return (self._places.ravel() * self._observation_scale).astype(np.float32)


class FarPrize(gymnasium.Env):
    """A prize of 100 lies 25 full steps away, against a drift that beats white noise. Moving costs."""

    observation_space = gymnasium.spaces.Box(0, 30, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._at, self._left = 0.0, 200
        return np.float32([0]), {}

    def step(self, action):
        self._at, self._left = max(self._at + float(action[0]) - 0.2, 0), self._left - 1
        won = self._at >= 20
        return np.float32([self._at]), 100 * won - 0.1 * float(action[0]) ** 2, won, not self._left, {}


class Dot(gymnasium.Env):
    """A bright dot lies somewhere along an image's middle row, and the best action says where.

    That scores 0, and any action that ignores the pixels scores -4 or less.
    """

    observation_space = gymnasium.spaces.Box(0, 255, (5, 9, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 10
        return self._observe(), {}

    def step(self, action):
        reward, self._left = -(float(action[0] - self._goal) ** 2), self._left - 1
        return self._observe(), reward, not self._left, False, {}

    def _observe(self):
        image, column = (
            self.np_random.integers(30, size=(5, 9, 3), dtype=np.uint8),
            self.np_random.integers(9),
        )
        image[2, column], self._goal = 255, column / 4 - 1
        return image


class Pays(gymnasium.Env):
    """Each of an episode's five steps earns `pay`, which is also every observation."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, pay=1.0, size=1, wait_seconds=0.0):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self._pay, self._seen, self._wait_seconds = float(pay), np.full(size, pay, np.float32), wait_seconds

    def reset(self, *, seed=None, options=None):
        self._left = 5
        return self._seen, {}

    def step(self, action):
        time.sleep(self._wait_seconds)
        self._left -= 1
        return self._seen, self._pay, not self._left, False, {}


def curriculum(*values, **until):
    """A setting with a lesson for each value. Unless `until` says otherwise, a score of 0 ends each."""
    until = until if "progress" in until else {"score": 0} | until
    lessons = [{"value": value, "until": dict(until)} for value in values[:-1]]
    return {"curriculum": [*lessons, {"value": values[-1]}]}


def spread():
    """Three agents that must cover three landmarks."""
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env(N=3, continuous_actions=True)


class Lottery(gymnasium.Env):
    """One choice between a `wage`, and a ticket that pays `prize` with that `chance`."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, wage=1.0, prize=20.0, chance=0.1):
        self._wage, self._prize, self._chance = wage, prize, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        ticket = self._prize if self.np_random.random() < self._chance else 0.0
        return np.float32([0]), ticket if action else self._wage, True, False, {}


class Insurer(gymnasium.Env):
    """Ten risks each cause a loss of 50, with the chance that is shown. Insuring a share c costs 5 c².

    The best share is 5 times the chance, and scores -33.3. No insurance scores -50, as does full insurance.
    """

    observation_space = gymnasium.spaces.Box(0, 0.2, (1,), np.float32)
    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 10
        return self._observe(), {}

    def step(self, action):
        share, self._left = float(action[0]), self._left - 1
        cost = 5 * share**2 + 50 * (1 - share) * (self.np_random.random() < self._chance)
        return self._observe(), -cost, False, not self._left, {}

    def _observe(self):
        self._chance = self.np_random.uniform(0, 0.2)
        return np.float32([self._chance])


class Doors(gymnasium.Env):
    """Two doors look alike, and one opens. An agent that always tries the same one may never get out."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, limit=12, prize=1.0):
        self._limit, self._prize = limit, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._open, self._steps = self.np_random.integers(2), 0
        return np.float32([0]), {}

    def step(self, action):
        self._steps += 1
        out = bool(action == self._open)
        return np.float32([0]), self._prize * out, out, self._steps == self._limit, {}
