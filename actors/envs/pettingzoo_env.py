"""PettingZoo's parallel environments. Each copy is a scene of its `possible_agents`, in their order."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from actors.envs.copies import Copies, step_seconds
from actors.envs.interface import End, Ends, Step
from actors.envs.spaces import ActionFormat, ObservationFormat
from protos.arrays import Bools, Bytes, Floats
from protos.errors import InputError, describe_error
from protos.spaces import Space
from protos.spec import ActionSpec, EnvSpec, Sensor, describe_sensors, vector_sensors


class Row(NamedTuple):
    """One agent's part of a step, padded to the sizes of the scene."""

    agent: int
    reward: float
    observation: Floats
    frame: Bytes | None
    mask: Bools | None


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
        self._observations = [
            ObservationFormat(first.observation_space(agent), actions.space, owners[agent])
            for agent, actions in zip(owners, self._actions, strict=True)
        ]
        self._rows: list[list[Row]] = []
        spec = EnvSpec(
            name=name,
            kind="PettingZoo",
            sensors=self._shared_sensors(name),
            actions=_shared_actions(self._actions),
            scenes=self._settings.scenes,
            scene_size=len(self._names),
            out_of_step=self._absence(first, name),
            step_seconds=step_seconds(first),
            observation_space=_if_alike([each.space for each in self._observations]),
            action_space=_if_alike([each.space for each in self._actions]),
        )
        self._observation_size = spec.observation_size
        self._grid_size = sum(s.size for s in spec.sensors if s.is_spatial and s.dtype == "float32")
        self._columns = [_own_columns(each, spec.actions) for each in self._actions]
        self._own_choices = [_own_choices(each, spec.actions) for each in self._actions]
        return spec

    def _shared_sensors(self, name: str) -> tuple[Sensor, ...]:
        """The longest vector, and the images and grids, which cannot be padded."""
        spatial = [tuple(s for s in each.sensors if s.is_spatial) for each in self._observations]
        for agent, own in zip(self._names, spatial, strict=True):
            if own != spatial[0]:
                found = [
                    " and ".join(f"{s.name} ({s.dtype} {describe_sensors([s])})" for s in sensors) or "none"
                    for sensors in (spatial[0], own)
                ]
                raise InputError(
                    f"The agents of {name} must observe the same images and grids, but {self._names[0]} has "
                    f"{found[0]} and {agent} has {found[1]}. Wrap it so that their names and shapes match."
                )
        sizes = [s.size for each in self._observations for s in each.sensors if not s.is_spatial]
        return vector_sensors([(max(sizes),)] if sizes else []) + spatial[0]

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
        return self._stacked([row for rows in self._rows for row in rows])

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
            last = self._stacked([row for row, _ in ended])
            ends = Ends(last.agents, last.observations, last.rewards, kinds, last.frames, last.masks)
        return self._stacked([row for rows in self._rows for row in rows], ends)

    def _step_scene(self, scene: int, actions: Floats, ended: list[tuple[Row, End]]) -> list[Row]:
        """The rows of the agents that go on. Adds the others to `ended`."""
        copy, first = self._copies[scene], scene * len(self._names)
        last = {row.agent - first: row for row in self._rows[scene]}
        observations, rewards, terminated, truncated, infos = copy.step(
            {
                self._names[slot]: self._actions[slot].convert(action[None, self._columns[slot]])[0]
                for slot, action in zip(last, actions, strict=True)
            }
        )
        present = {name for name in copy.agents if not (terminated.get(name) or truncated.get(name))}
        finished = any(self._names[slot] not in present for slot in last)
        if self._count_step(scene) or (finished and self._settings.end_together):
            present.clear()
        rows = []
        for slot, name in enumerate(self._names):
            reward = rewards.get(name, 0.0) if slot in last else 0.0
            if name in present:
                rows.append(self._row(scene, slot, reward, observations, infos))
            elif slot in last:
                seen = name in observations
                kind = End.TERMINATED if terminated.get(name) else End.TRUNCATED if seen else End.CUT
                final = self._row(scene, slot, reward, observations, infos) if seen else last[slot]
                ended.append((final._replace(reward=reward), kind))
        return rows

    def _restart(self, scene: int) -> list[Row]:
        (observations, infos), present = self._reset_scene(scene), self._copies[scene].agents
        if not present:
            raise ValueError("an episode started with no agents")
        return [
            self._row(scene, slot, 0.0, observations, infos)
            for slot, name in enumerate(self._names)
            if name in present
        ]

    def _row(self, scene: int, slot: int, reward: float, observations: Any, infos: Any) -> Row:
        name = self._names[slot]
        info = infos.get(name) if isinstance(infos, Mapping) else None
        try:
            values, frame, mask = self._observations[slot].read(observations[name], info)
        except InputError as error:
            raise InputError(f"Agent {name}: {error}") from None
        observation = np.zeros(self._observation_size, np.float32)
        vector_size = len(values) - self._grid_size
        observation[:vector_size] = values[:vector_size]
        if self._grid_size:
            observation[-self._grid_size :] = values[vector_size:]
        if self.spec.actions.agent_branches:
            own_mask, mask = mask, self._own_choices[slot].copy()
            if own_mask is not None:
                # The agent's own branches come first, so its choices are the first ones that are allowed.
                mask[np.flatnonzero(mask)[: len(own_mask)]] = own_mask
        return Row(scene * len(self._names) + slot, reward, observation, frame, mask)

    def _stacked(self, rows: list[Row], ends: Ends | None = None) -> Step:
        agents, rewards, observations, frames, masks = zip(*rows, strict=True)
        stacked_masks = None
        if any(mask is not None for mask in masks):
            everything = np.ones(self.spec.actions.mask_size, np.bool_)
            stacked_masks = np.array([everything if mask is None else mask for mask in masks])
        return Step(
            np.array(agents, np.int64),
            np.array(observations),
            np.array(rewards, np.float32).ravel(),
            ends,
            None if frames[0] is None else np.array(frames),
            stacked_masks,
        )


def _shared_actions(formats: Sequence[ActionFormat]) -> ActionSpec:
    """Pads continuous values with bounds of (0, 0), and gives a missing branch a single choice."""
    bounds = np.zeros((2, len(formats), max(each.continuous_size for each in formats)))
    for slot, each in enumerate(formats):
        bounds[:, slot, : each.continuous_size] = each.low, each.high
    if (bounds == bounds[:, :1]).all():
        bounds = bounds[:, :1]
    low, high = (tuple(map(tuple, side)) for side in bounds.tolist())
    count = max(len(each.branches) for each in formats)
    own = tuple(each.branches + (1,) * (count - len(each.branches)) for each in formats)
    alike = len({each.branches for each in formats}) == 1
    return ActionSpec(low, high, tuple(map(max, zip(*own, strict=True))), () if alike else own)


def _own_columns(own: ActionFormat, shared: ActionSpec) -> slice | list[int]:
    """Where an agent's own values lie in a padded row."""
    if not own.branches or own.continuous_size == shared.continuous_size:
        return slice(own.continuous_size + len(own.branches))
    choices = range(shared.continuous_size, shared.continuous_size + len(own.branches))
    return [*range(own.continuous_size), *choices]


def _own_choices(own: ActionFormat, shared: ActionSpec) -> Bools:
    """The mask that forbids only an agent's spare choices."""
    sizes = own.branches + (1,) * (len(shared.branches) - len(own.branches))
    pairs = zip(sizes, shared.branches, strict=True)
    return np.array([choice < size for size, largest in pairs for choice in range(largest)], np.bool_)


def _if_alike(spaces: Sequence[Space]) -> Space | None:
    return spaces[0] if len(set(spaces)) == 1 else None
