"""The worlds of 1.x stand-ins whose agents have any sensors and actions.

A row's observation is a list with an array for each sensor. Pictures are bytes, [channels, height, width].
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from .scenes import CAMERA, Scene, SceneSensor
from .worlds import Row, agent_id

DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


class SensorWorld(ABC):
    """Agents that decide on every tick. It raises an error if one gets a choice that it does not have."""

    def __init__(self, scene, brains, lengths, seed):
        """`brains` and `lengths` give each agent's behaviour and the steps of its episodes."""
        self.scene, self._brains, self._lengths = scene, brains, lengths
        self.action_size = scene.continuous + len(scene.branches)
        self.random = np.random.default_rng(seed)

    @abstractmethod
    def begin(self, agent):
        """Starts an episode."""

    @abstractmethod
    def act(self, agent, action):
        """Returns the reward."""

    @abstractmethod
    def observe(self, agent):
        """Returns an array for each sensor."""

    def times_out(self, agent):
        """Whether the agent's episodes end by a time limit."""
        return True

    def reset(self):
        self._ages, self._masks = [0] * len(self._brains), {}
        for agent in range(len(self._brains)):
            self.begin(agent)
        return [self._row(agent, 0.0) for agent in range(len(self._brains))]

    def step(self, actions):
        ends, decisions = [], []
        for agent, length in enumerate(self._lengths):
            action = actions[agent_id(agent)]
            self._check(action, self._masks[agent])
            row = self._row(agent, self.act(agent, action))
            self._ages[agent] += 1
            if self._ages[agent] == length:
                ends.append(replace(row, done=True, timed_out=self.times_out(agent)))
                self._ages[agent] = 0
                self.begin(agent)
                row = self._row(agent, 0.0)
            decisions.append(row)
        return ends + decisions

    def _row(self, agent, reward):
        allowed = self._masks[agent] = self._draw_mask() if self.scene.masked else None
        return Row(self._brains[agent], 0, agent_id(agent), self.observe(agent), reward, allowed=allowed)

    def _draw_mask(self):
        """Allows at least one choice of each branch. A quarter of the masks are empty, which allows all."""
        if self.random.random() < 0.25:
            return None
        branches = [self.random.random(size) for size in self.scene.branches]
        return np.concatenate([(draws > 0.7) | (draws == draws.max()) for draws in branches])

    def _check(self, action, allowed):
        values, start = action[: self.scene.continuous], 0
        if not all(-1 <= value <= 1 for value in values):
            raise ValueError(f"The continuous actions {values} are out of range")
        for choice, size in zip(action[self.scene.continuous :], self.scene.branches, strict=True):
            if choice not in range(size):
                raise ValueError(f"The choice {choice} is out of range for a branch of {size}")
            if allowed is not None and not allowed[start + int(choice)]:
                raise ValueError(f"The choice {choice} is forbidden")
            start += size


class SceneWorld(SensorWorld):
    """Four agents see random values, which are the same after every reset, and earn their action's mean.

    Their episodes last 5 to 8 steps, and those of every second agent end by a time limit.
    """

    def __init__(self, name, scene, seed, rival=False):
        super().__init__(scene, [name] * 4 + ["Rival"] * rival, [5, 6, 7, 8] + [5] * rival, seed)
        self._seed = seed

    def reset(self):
        self.random = np.random.default_rng(self._seed)
        return super().reset()

    def begin(self, agent):
        pass

    def act(self, agent, action):
        return float(np.mean(action))

    def observe(self, agent):
        return [self._values(sensor) for sensor in self.scene.sensors]

    def times_out(self, agent):
        return agent % 2 == 1

    def _values(self, sensor):
        if len(sensor.shape) == 3:
            return self.random.integers(0, 256, sensor.shape, np.uint8)
        values = self.random.uniform(-1, 1, sensor.shape).astype(np.float32)
        if sensor.kind == "entities":
            values[self.random.integers(len(values) + 1) :] = 0
        return values


class EntityWorld(SensorWorld):
    """Each of 8 agents earns 1 for naming the direction of the one entity that has the wanted colour.

    The buffer lists 2 to 8 entities in any order, each with its colour and position, and the vector holds the
    wanted colour. Both are drawn anew at each of an episode's 10 steps. The best score is 10, and an agent
    that ignores the buffer can expect 2.5.
    """

    AGENTS, COLOURS, MOST_ENTITIES = 8, 4, 8
    SCENE = Scene(
        (
            SceneSensor("BufferSensor", (MOST_ENTITIES, COLOURS + 2), "entities"),
            SceneSensor("Goal", (COLOURS,)),
        ),
        branches=(len(DIRECTIONS),),
    )

    def __init__(self, seed):
        super().__init__(self.SCENE, ["Entities"] * self.AGENTS, [10] * self.AGENTS, seed)
        self._answers, self._seen = {}, {}

    def begin(self, agent):
        random = self.random
        count, wanted = random.integers(2, self.MOST_ENTITIES + 1), random.integers(self.COLOURS)
        colours = (wanted + random.integers(1, self.COLOURS, count)) % self.COLOURS
        colours[target := random.integers(count)] = wanted
        directions = random.integers(len(DIRECTIONS), size=count)
        entities = np.zeros(self.SCENE.sensors[0].shape, np.float32)
        entities[np.arange(count), colours] = 1
        entities[:count, -2:] = 0.75 * DIRECTIONS[directions] + random.uniform(-0.25, 0.25, (count, 2))
        self._answers[agent] = directions[target]
        self._seen[agent] = [entities, np.eye(self.COLOURS, dtype=np.float32)[wanted]]

    def act(self, agent, action):
        reward = float(action[0] == self._answers[agent])
        self.begin(agent)
        return reward

    def observe(self, agent):
        return self._seen[agent]


class CameraWorld(SensorWorld):
    """Each of 8 agents steers a yellow square to the centre of its camera, which is its only sensor.

    The square moves on 5×5 cells that are 16 pixels apart, and jumps to another cell when it reaches the
    centre. A move towards the centre earns 1. An episode has 10 steps, so the best score is 10. Random play
    scores about 4.2.
    """

    AGENTS, REACH, CELL_PIXELS, SQUARE_PIXELS = 8, 2, 16, 10
    BACKGROUND, SQUARE = (30, 60, 120), (250, 220, 40)
    SCENE = Scene((CAMERA,), branches=(len(DIRECTIONS),))

    def __init__(self, seed):
        super().__init__(self.SCENE, ["Camera"] * self.AGENTS, [10] * self.AGENTS, seed)
        self._cells = np.zeros((self.AGENTS, 2), int)

    def begin(self, agent):
        self._cells[agent] = 0
        while not self._cells[agent].any():
            self._cells[agent] = self.random.integers(-self.REACH, self.REACH + 1, 2)

    def act(self, agent, action):
        move = DIRECTIONS[int(action[0])]
        reward = float(move @ self._cells[agent] < 0)
        self._cells[agent] = (self._cells[agent] + move).clip(-self.REACH, self.REACH)
        if not self._cells[agent].any():
            self.begin(agent)
        return reward

    def observe(self, agent):
        picture = np.empty(CAMERA.shape, np.uint8)
        picture.T[:] = self.BACKGROUND
        left, top = (CAMERA.shape[1] - self.SQUARE_PIXELS) // 2 + self.CELL_PIXELS * self._cells[agent]
        picture.T[left : left + self.SQUARE_PIXELS, top : top + self.SQUARE_PIXELS] = self.SQUARE
        return [picture]
