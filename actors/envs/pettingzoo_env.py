"""PettingZoo's parallel environments. Each copy is a scene of its `possible_agents`, in their order."""

from typing import Any

import numpy as np

from actors.envs.copies import Copies, step_seconds
from actors.envs.interface import End, Ends, Step
from actors.envs.spaces import ActionFormat, ObservationFormat
from protos.arrays import Floats, Ints
from protos.errors import InputError, describe_error
from protos.spec import ActionSpec, EnvSpec, vector_sensors

# An agent's number, its padded observation and its reward.
Row = tuple[int, Floats, float]


def is_parallel_env(candidate: object) -> bool:
    """Goes by class name and shape, because PettingZoo may not be installed."""
    if any(base.__name__ == "ParallelEnv" for base in type(candidate).__mro__):
        return True
    return hasattr(candidate, "possible_agents") and not hasattr(candidate, "agent_iter")


class PettingZooEnv(Copies):
    """`make` builds one copy. `first`, if given, is one that is already built, and becomes scene 0.

    An agent that has finished has no rows until its scene starts again.
    """

    def _describe(self, first: Any) -> EnvSpec:
        name = getattr(first, "metadata", {}).get("name") or type(first).__name__
        if not is_parallel_env(first):
            raise InputError(
                f"{name} is not a parallel environment. Where agents take turns (PettingZoo's AEC API), "
                "use the module's parallel_env, or pettingzoo.utils.aec_to_parallel."
            )
        self._names = list(getattr(first, "possible_agents", ()))
        if not self._names:
            raise InputError(
                f"{name} lists no possible_agents. Volley needs them, and their spaces, at start."
            )
        owners = {agent: f"Agent {agent} of {name}" for agent in self._names}
        self._actions = [ActionFormat(first.action_space(agent), owners[agent]) for agent in owners]
        self._observations = [ObservationFormat(first.observation_space(a), owners[a]) for a in owners]
        self._width = max(each.size for each in self._observations)
        self._rows: list[list[Row]] = []
        return EnvSpec(
            name=name,
            kind="PettingZoo",
            sensors=vector_sensors([(self._width,)]),
            actions=self._action_spec(),
            scenes=self._settings.scenes,
            scene_size=len(self._names),
            out_of_step=self._absence(first, name),
            step_seconds=step_seconds(first),
        )

    def _action_spec(self) -> ActionSpec:
        bounds = np.zeros((2, len(self._actions), max(each.size for each in self._actions)))
        for slot, each in enumerate(self._actions):
            bounds[:, slot, : each.size] = each.low, each.high
        if (bounds == bounds[:, :1]).all():
            bounds = bounds[:, :1]
        low, high = (tuple(map(tuple, side)) for side in bounds.tolist())
        return ActionSpec(low, high)

    def _absence(self, first: Any, name: str) -> str | None:
        try:
            first.reset(seed=self._unused_seeds[0])
        except Exception as error:
            raise InputError(f"{name} failed in its first reset(): {describe_error(error)}") from error
        if len(first.agents) == len(self._names):
            return None
        return (
            f"only {len(first.agents)} of the {len(self._names)} possible agents of {name} are there when an "
            "episode starts. Use --agents shared."
        )

    def reset(self) -> Step:
        with self._blaming("reset"):
            self._rows = [self._restart(scene) for scene in range(self.spec.scenes)]
        return Step(*self._stacked([row for rows in self._rows for row in rows]))

    def step(self, actions: Floats) -> Step:
        ended: list[tuple[Row, End]] = []
        start = 0
        with self._blaming("step"):
            for scene, rows in enumerate(self._rows):
                going_on = self._step_scene(scene, actions[start : start + len(rows)], ended)
                self._rows[scene] = going_on or self._restart(scene)
                start += len(rows)
        ends = None
        if ended:
            kinds = np.array([kind for _, kind in ended], np.int64)
            ends = Ends(*self._stacked([row for row, _ in ended]), kinds)
        return Step(*self._stacked([row for rows in self._rows for row in rows]), ends)

    def _step_scene(self, scene: int, actions: Floats, ended: list[tuple[Row, End]]) -> list[Row]:
        """The rows of the agents that go on. Adds the others to `ended`."""
        copy, first = self._copies[scene], scene * len(self._names)
        last = {agent - first: observation for agent, observation, _ in self._rows[scene]}
        observations, rewards, terminated, truncated, _ = copy.step(
            {
                self._names[slot]: self._actions[slot].scale(action[None, : self._actions[slot].size])[0]
                for slot, action in zip(last, actions, strict=True)
            }
        )
        present = {name for name in copy.agents if not (terminated.get(name) or truncated.get(name))}
        finished = any(self._names[slot] not in present for slot in last)
        if self._count_step(scene) or (finished and self._settings.end_together):
            present.clear()
        rows = []
        for slot, name in enumerate(self._names):
            if name in present:
                reward = rewards.get(name, 0.0) if slot in last else 0.0
                rows.append((first + slot, self._padded(slot, observations[name]), reward))
            elif slot in last:
                seen = name in observations
                kind = End.TERMINATED if terminated.get(name) else End.TRUNCATED if seen else End.CUT
                final = self._padded(slot, observations[name]) if seen else last[slot]
                ended.append(((first + slot, final, rewards.get(name, 0.0)), kind))
        return rows

    def _restart(self, scene: int) -> list[Row]:
        observations, present = self._reset_scene(scene), self._copies[scene].agents
        if not present:
            raise ValueError("an episode started with no agents")
        return [
            (scene * len(self._names) + slot, self._padded(slot, observations[name]), 0.0)
            for slot, name in enumerate(self._names)
            if name in present
        ]

    def _padded(self, slot: int, observation: Any) -> Floats:
        row = np.zeros(self._width, np.float32)
        row[: self._observations[slot].size] = self._observations[slot].flatten(observation)
        return row

    @staticmethod
    def _stacked(rows: list[Row]) -> tuple[Ints, Floats, Floats]:
        agents, observations, rewards = zip(*rows, strict=True)
        return np.array(agents, np.int64), np.array(observations), np.array(rewards, np.float32).ravel()
