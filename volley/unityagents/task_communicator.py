"""A built-in task, presented as the Udacity build that it models."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from actors.envs.interface import End, Launch, Step
from actors.envs.settings import EnvSettings
from actors.envs.tasks import open_task
from actors.envs.unity.protocol.communicator import Actions, Behaviour, Communicator, Extras, Frame, Rows
from protos.arrays import Floats

_BRAINS = {"reacher": ("ReacherBrain", 1), "reacher-1": ("ReacherBrain", 1), "tennis": ("TennisBrain", 3)}
"""Each task's brain, and how many moments its observations stack."""


class TaskCommunicator(Communicator):
    protocol = "built-in task"
    lists_everyone = True

    def __init__(self, task: str, launch: Launch) -> None:
        self._task = open_task(task, EnvSettings(), launch)
        self._brain, stacks = _BRAINS[task]
        spec = self._task.spec
        self._no_actions = np.zeros((spec.agents, spec.action_size), np.float32)
        self.academy = "Academy"
        self.parameters = {}
        self.behaviours = {self._brain: Behaviour(self._brain, spec.shapes, spec.action_size, stacks=stacks)}

    def reset(self, fast: bool, parameters: Mapping[str, float]) -> Frame:
        return self._frame(self._task.reset(), self._no_actions)

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        values = actions[self._brain].values if actions else self._no_actions
        return self._frame(self._task.step(values.clip(-1, 1)), values)

    def close(self) -> None:
        self._task.close()

    def _frame(self, step: Step, actions: Floats) -> Frame:
        rewards, kinds = step.rewards.copy(), np.zeros(len(step.agents), np.int64)
        if step.ends:
            rewards[step.ends.agents], kinds[step.ends.agents] = step.ends.rewards, step.ends.kinds
        done, timed_out = kinds > 0, kinds > End.TERMINATED
        extras = partial(Extras, previous_actions=actions.tolist())
        rows = Rows(
            step.agents.tolist(),
            step.observations,
            rewards.tolist(),
            done.tolist(),
            timed_out.tolist(),
            extras,
        )
        return Frame({self._brain: rows})
