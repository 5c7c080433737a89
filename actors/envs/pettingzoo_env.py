"""PettingZoo's parallel environments. Each copy is a scene of its `possible_agents`, in their order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from actors.envs.copies import Copies, step_seconds
from actors.envs.interface import End, Ends, MultiBehaviourEnvironment, Step
from actors.envs.pettingzoo_agents import AgentGroup, Row, describe_agents, into_behaviours
from protos.arrays import Floats
from protos.choices import zero_actions
from protos.errors import InputError, describe_error
from protos.spec import EnvSpec


def is_parallel_env(candidate: object) -> bool:
    """Goes by class name and shape, because PettingZoo may not be installed."""
    if any(base.__name__ == "ParallelEnv" for base in type(candidate).__mro__):
        return True
    return hasattr(candidate, "possible_agents") and not hasattr(candidate, "agent_iter")


@dataclass
class _Rows:
    """One behaviour's part of a step."""

    group: AgentGroup
    by_scene: list[list[Row]] = field(default_factory=list)
    ended: list[tuple[Row, End]] = field(default_factory=list)

    def take_step(self) -> Step:
        ends, ended, self.ended = None, self.ended, []
        if ended:
            kinds = np.array([kind for _, kind in ended], np.int64)
            last = self.group.stacked([row for row, _ in ended])
            ends = Ends(last.agents, last.observations, last.rewards, kinds, last.frames, last.masks)
        return self.group.stacked([row for rows in self.by_scene for row in rows], ends)

    def zero_actions(self) -> Floats:
        spec, step = self.group.spec, self.group.stacked([row for rows in self.by_scene for row in rows])
        return zero_actions(len(step.agents), spec.action_size, spec.actions.branches, step.masks)


class PettingZooEnv(Copies, MultiBehaviourEnvironment):
    """`make` builds one copy. `first`, if given, is one that is already built, and becomes scene 0.

    An agent that has finished has no rows until its scene starts again.
    """

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return self._specs

    def _describe(self, first: Any) -> EnvSpec:
        name = getattr(first, "metadata", {}).get("name") or type(first).__name__
        if not is_parallel_env(first):
            raise InputError(
                f"{name} is not a parallel environment. Where agents take turns (PettingZoo's AEC API), "
                "use the module's parallel_env, or pettingzoo.utils.aec_to_parallel."
            )
        if not getattr(first, "possible_agents", None):
            raise InputError(
                f"{name} lists no possible_agents. Volley needs them, and their spaces, at start."
            )
        behaviours = into_behaviours(describe_agents(first, name), name, self._settings.split_agents)
        self._behaviours = {
            behaviour: _Rows(AgentGroup(behaviour, agents, self._settings.scenes))
            for behaviour, agents in behaviours.items()
        }
        names = tuple(sorted(behaviours)) if len(behaviours) > 1 else ()
        out_of_step, seconds = self._absence(first, name), step_seconds(first)
        self._specs = {
            behaviour: replace(
                rows.group.spec, behaviours=names, out_of_step=out_of_step, step_seconds=seconds
            )
            for behaviour, rows in self._behaviours.items()
        }
        return next(iter(self._specs.values()))

    def _absence(self, first: Any, name: str) -> str | None:
        try:
            first.reset(seed=self._unused_seeds[0])
        except Exception as error:
            raise InputError(f"{name} failed in its first reset(): {describe_error(error)}") from error
        if len(first.agents) == len(first.possible_agents):
            return None
        return (
            f"only {len(first.agents)} of the {len(first.possible_agents)} possible agents of {name} are "
            "there when an episode starts. Use --agents shared."
        )

    def reset_all(self) -> dict[str, Step]:
        for rows in self._behaviours.values():
            rows.by_scene = [[] for _ in self._copies]
        with self._blaming("reset"):
            for scene in range(len(self._copies)):
                self._restart(scene)
        return {name: rows.take_step() for name, rows in self._behaviours.items()}

    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]:
        by_scene: list[dict[Any, Any]] = [{} for _ in self._copies]
        with self._blaming("step"):
            for name, rows in self._behaviours.items():
                given, group = iter(actions[name] if name in actions else rows.zero_actions()), rows.group
                for chosen, acting in zip(by_scene, rows.by_scene, strict=True):
                    for slot in (row.agent % len(group.agents) for row in acting):
                        chosen[group.agents[slot].name] = group.action(slot, next(given))
            for scene, chosen in enumerate(by_scene):
                self._step_scene(scene, chosen)
        return {name: rows.take_step() for name, rows in self._behaviours.items()}

    def _step_scene(self, scene: int, actions: dict[Any, Any]) -> None:
        copy = self._copies[scene]
        observations, rewards, terminated, truncated, infos = copy.step(actions)
        present = {name for name in copy.agents if not (terminated.get(name) or truncated.get(name))}
        if self._count_step(scene) or (self._settings.end_together and not present >= actions.keys()):
            present.clear()
        for rows in self._behaviours.values():
            group = rows.group
            last = {row.agent % len(group.agents): row for row in rows.by_scene[scene]}
            rows.by_scene[scene] = going_on = []
            for slot, name in enumerate(agent.name for agent in group.agents):
                reward = rewards.get(name, 0.0) if slot in last else 0.0
                if name in present:
                    going_on.append(group.row(scene, slot, reward, observations, infos))
                elif slot in last:
                    seen = name in observations
                    kind = End.TERMINATED if terminated.get(name) else End.TRUNCATED if seen else End.CUT
                    final = group.row(scene, slot, reward, observations, infos) if seen else last[slot]
                    rows.ended.append((final._replace(reward=reward), kind))
        if not any(rows.by_scene[scene] for rows in self._behaviours.values()):
            self._restart(scene)

    def _restart(self, scene: int) -> None:
        (observations, infos), present = self._reset_scene(scene), self._copies[scene].agents
        if not present:
            raise ValueError("an episode started with no agents")
        for rows in self._behaviours.values():
            rows.by_scene[scene] = [
                rows.group.row(scene, slot, 0.0, observations, infos)
                for slot, agent in enumerate(rows.group.agents)
                if agent.name in present
            ]
