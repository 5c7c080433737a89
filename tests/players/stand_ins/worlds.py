"""The worlds that stand-in players simulate."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass
class Row:
    """One agent's data. As in 1.x, a done row holds the final observation, and a decision row may
    follow it.
    """

    brain: str
    team: int
    id: int
    observation: np.ndarray | list
    reward: float = 0.0
    done: bool = False
    timed_out: bool = False
    allowed: np.ndarray | None = None
    group: int = 0
    """If it has one, the whole reward is that group's."""


def agent_id(index):
    """Arbitrary and stable, in neither rising nor falling order."""
    return 9000 + 37 * index * (-1) ** index


class TaskWorld:
    """A built-in task under the names of Udacity's builds."""

    def __init__(self, options, seed):
        from actors.envs.interface import Launch
        from actors.envs.settings import EnvSettings
        from actors.envs.tasks import open_task

        self._task = open_task(
            options.task, EnvSettings(max_episode_steps=options.episode_steps), Launch(seed)
        )
        spec, tennis = self._task.spec, options.task == "tennis"
        self.brains = [options.brain or ("TennisBrain" if tennis else "ReacherBrain")]
        self.observation_size, self.action_size = spec.observation_size, spec.action_size
        self.stacks = 3 if tennis else 1
        self._agents = [
            (self.brains[0], index if tennis else 0, agent_id(index)) for index in range(spec.agents)
        ]

    def reset(self):
        return self._rows(self._task.reset())

    def step(self, actions):
        return self._rows(self._task.step(np.array([actions[id_] for *_, id_ in self._agents]).clip(-1, 1)))

    def _rows(self, step):
        rows = []
        if ends := step.ends:
            for agent, *seen, kind in zip(
                ends.agents, ends.observations, ends.rewards, ends.kinds, strict=True
            ):
                rows.append(Row(*self._agents[agent], seen[0], float(seen[1]), True, bool(kind != 1)))
        for agent, observation, reward in zip(
            self._agents, step.observations, step.rewards.tolist(), strict=True
        ):
            rows.append(Row(*agent, observation, reward))
        return rows


class BallWorld:
    """A model of Unity's 3DBall, under a name that has no preset. Each agent balances a ball on a platform.

    An action tilts the platform by up to 2° about each axis. A step earns 0.1, and dropping the ball -1.
    An agent sees two components of the platform's quaternion, and the ball's position and velocity.
    """

    brains, observation_size, action_size, stacks = ("Balance",), 8, 2, 1
    AGENTS, EPISODE_STEPS, STEP_SECONDS = 12, 1000, 0.1
    TURN, FIRST_TILT, MOST_TILT = np.radians([2, 10, 30])
    HALF_WIDTH = 3.0
    ROLLING_GRAVITY = 9.81 * 5 / 7

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self._tilt, self._position, self._velocity = np.zeros((3, self.AGENTS, 2))
        self._age = np.zeros(self.AGENTS, int)

    def reset(self):
        for agent in range(self.AGENTS):
            self._begin(agent)
        return self._rows(np.zeros(self.AGENTS))

    def step(self, actions):
        turns = np.array([actions[agent_id(agent)] for agent in range(self.AGENTS)]).clip(-1, 1)
        self._tilt = (self._tilt + self.TURN * turns).clip(-self.MOST_TILT, self.MOST_TILT)
        self._velocity += self.STEP_SECONDS * self.ROLLING_GRAVITY * np.sin(self._tilt)
        self._position += self.STEP_SECONDS * self._velocity
        self._age += 1
        dropped = (abs(self._position) > self.HALF_WIDTH).any(axis=1)
        ended = dropped | (self._age == self.EPISODE_STEPS)
        rewards = np.where(dropped, -1.0, 0.1)
        rows = self._rows(rewards)
        if not ended.any():
            return rows
        ends = []
        for agent in np.flatnonzero(ended):
            ends.append(replace(rows[agent], done=True, timed_out=not dropped[agent]))
            self._begin(agent)
        return ends + self._rows(np.where(ended, 0.0, rewards))

    def _begin(self, agent):
        self._tilt[agent] = self._random.uniform(-self.FIRST_TILT, self.FIRST_TILT, 2)
        self._position[agent] = self._random.uniform(-1.5, 1.5, 2)
        self._velocity[agent], self._age[agent] = 0, 0

    def _rows(self, rewards):
        slope = -np.tan(self._tilt)
        height, climb = (
            (slope * each).sum(axis=1, keepdims=True) for each in (self._position, self._velocity)
        )
        seen = np.hstack(
            [np.sin(self._tilt / 2), self._position, height, self._velocity, climb], dtype=np.float32
        )
        return [
            Row(self.brains[0], 0, agent_id(agent), seen[agent], reward)
            for agent, reward in enumerate(rewards.tolist())
        ]


@dataclass
class ClockAgent:
    """An agent that earns 1 a tick and sees [its index, its episode, its age in ticks, its last action]."""

    brain: str = "Clock"
    team: int = 0
    length: int = 1_000_000
    """Ticks in an episode."""
    times_out: bool = False
    period: int = 1
    enters: int = 0
    """The tick of its first decision."""
    leaves: bool = False
    """Whether it is removed when its episode ends."""
    pooled: bool = False
    """Whether it is disabled until it enters. A 1.x player then sends its done row in the first message."""
    becomes: str | None = None
    """The behaviour that it switches to, without a done row, at an age of 2 in each episode."""

    episode: int = 0
    age: int = 0
    earned: float = 0.0
    action: float = 0.0
    gone: bool = False


class ClockWorld:
    """A world whose agents follow a fixed timetable, so that tests can predict every row."""

    observation_size, action_size, stacks = 4, 2, 1

    def __init__(self, options):
        self._agents = [ClockAgent(**fields) for fields in options.cast]
        self.brains = list(dict.fromkeys(agent.brain for agent in self._agents))
        self._tick = 0

    def reset(self):
        self._tick = 0
        for agent in self._agents:
            agent.gone = False
            self._begin(agent)
        pooled = [replace(self._row(index), done=True) for index, a in enumerate(self._agents) if a.pooled]
        return pooled + [self._row(index) for index, agent in enumerate(self._agents) if agent.enters == 0]

    def step(self, actions):
        self._tick += 1
        rows = []
        for index, agent in enumerate(self._agents):
            if agent.gone or self._tick < agent.enters:
                continue
            if self._tick > agent.enters:
                agent.action = actions.get(agent_id(index), [agent.action])[0]
                agent.age += 1
                agent.earned += 1
            if agent.age == agent.length:
                rows.append(replace(self._row(index), done=True, timed_out=agent.times_out))
                self._begin(agent)
                agent.gone = agent.leaves
            if not agent.gone and (self._tick - agent.enters) % agent.period == 0:
                rows.append(self._row(index))
        return rows

    def _begin(self, agent):
        agent.episode += 1
        agent.age, agent.earned, agent.action = 0, 0.0, 0.0

    def _row(self, index):
        agent = self._agents[index]
        earned, agent.earned = agent.earned, 0.0
        seen = np.array([index, agent.episode, agent.age, agent.action], np.float32)
        brain = agent.becomes if agent.becomes and agent.age >= 2 else agent.brain
        return Row(brain, agent.team, agent_id(index), seen, earned)
