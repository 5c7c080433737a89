"""PettingZoo's and RLlib's environments. Each copy is a scene of its `possible_agents`, in their order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium

from actors.envs.copies import Copies, step_seconds
from actors.envs.interface import AgentView, End, MultiBehaviourEnvironment, Step
from actors.envs.pettingzoo_agents import (
    Account,
    Agent,
    AgentGroup,
    describe_agents,
    into_behaviours,
    into_teams,
    possible_agents,
)
from actors.envs.pettingzoo_results import ResultReader, SceneResults
from actors.envs.pettingzoo_turns import AecReader, MaskedTurnReader, aec_within
from actors.envs.results import failure
from volley_core.arrays import Bytes, Floats
from volley_core.errors import InputError
from volley_core.spec import EnvSpec


def is_parallel_env(candidate: object) -> bool:
    """Goes by class name and shape, because PettingZoo and RLlib may not be installed."""
    if _derives_from(candidate, "ParallelEnv") or _derives_from(candidate, "MultiAgentEnv"):
        return True
    has_one_space = isinstance(getattr(candidate, "action_space", None), gymnasium.Space)
    if isinstance(candidate, gymnasium.Env) and has_one_space:
        return False
    return hasattr(candidate, "possible_agents") and not hasattr(candidate, "agent_iter")


def _derives_from(candidate: object, name: str) -> bool:
    return any(base.__name__ == name for base in type(candidate).__mro__)


class PettingZooEnv(Copies, MultiBehaviourEnvironment):
    """An agent has no rows while it waits for its turn, nor from its finish until its scene starts again."""

    _last_frame: Bytes | None = None

    @property
    def specs(self) -> Mapping[str, EnvSpec]:
        return self._specs

    def _describe(self, first: Any, name: str | None) -> EnvSpec:
        name = name or getattr(first, "metadata", {}).get("name") or type(first).__name__
        if not possible_agents(first):
            raise InputError(
                f"{name} lists no possible_agents. Volley needs them, and their spaces, at start."
            )
        everyone = describe_agents(first, name, self._settings.plain_observations)
        try:
            self._reader, takes_turns, present = self._first_look(first, everyone)
        except Exception as error:
            raise InputError(str(failure(name, "reset", error))) from error
        everyone = into_teams(everyone, takes_turns)
        behaviours = into_behaviours(everyone, name, self._settings.split_agents)
        self._groups = {
            behaviour: AgentGroup(behaviour, agents, self._settings.scenes)
            for behaviour, agents in behaviours.items()
        }
        names = tuple(sorted(behaviours)) if len(behaviours) > 1 else ()
        out_of_step, seconds = _out_of_step(name, takes_turns, present, len(everyone)), step_seconds(first)
        self._specs = {
            behaviour: replace(
                group.spec,
                behaviours=names,
                out_of_step=out_of_step,
                takes_turns=takes_turns,
                step_seconds=seconds,
            )
            for behaviour, group in self._groups.items()
        }
        return next(iter(self._specs.values()))

    def _left_out(self) -> list[str]:
        agents = [agent for group in self._groups.values() for agent in group.agents]
        return [name for agent in agents for name in agent.observations.left_out]

    def _first_look(self, first: Any, agents: Sequence[Agent]) -> tuple[ResultReader, bool, int]:
        """Starts an episode. Gives its reader, whether agents take turns, and how many act first."""
        names, returned = [agent.name for agent in agents], first.reset(seed=self._unused_seeds[0])
        if hasattr(aec_within(first), "agent_iter"):
            return AecReader(names), len(names) > 1, 1
        all_act = not _derives_from(first, "MultiAgentEnv")
        reader = ResultReader(names, all_act)
        begun = reader.begin(first, returned)
        if len(begun.present) == 1 and len(begun.listed if all_act else names) > 1:
            return ResultReader(names, all_act=False), True, 1
        if all_act and len(begun.present) > 1 and all(agent.actions.branches for agent in agents):
            masked = MaskedTurnReader(agents)
            if len(masked.begin(first, returned).present) == 1:
                return masked, True, 1
        return reader, False, len(begun.present)

    def last_frame(self) -> Bytes | None:
        return self._last_frame

    def view(self, behaviour: str, agent: int) -> AgentView:
        group = self._groups[behaviour]
        return group.view(agent, self._copies[agent // len(group.agents)])

    def reset_all(self) -> dict[str, Step]:
        self._metrics.forget()
        for scene in range(len(self._copies)):
            self._restart(scene)
        return {name: group.step() for name, group in self._groups.items()}

    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]:
        by_scene: list[dict[Any, Any]] = [{} for _ in self._copies]
        with self._blaming("step"):
            for name, group in self._groups.items():
                given = iter(actions[name] if name in actions else group.zero_actions())
                for chosen, slots in zip(by_scene, group.acting, strict=True):
                    for slot in slots:
                        chosen[group.agents[slot].name] = group.action(slot, next(given))
            results = [self._step_scene(scene, chosen) for scene, chosen in enumerate(by_scene)]
        ends = {name: group.take_ends() for name, group in self._groups.items()}
        for scene, each in enumerate(results):
            if each is None:
                if scene == 0 and self._is_recorded and self.spec.takes_turns:
                    self._last_frame = self.render()
                self._restart(scene)
                continue
            with self._blaming("step"):
                for group in self._groups.values():
                    group.ask(scene, each.present, each.observations, each.infos)
        return {name: group.step(ends[name]) for name, group in self._groups.items()}

    def _step_scene(self, scene: int, actions: dict[Any, Any]) -> SceneResults | None:
        """Pays every agent, and ends the episodes that are over. None means that the scene's is."""
        # The environment gets a copy, since some change the dict.
        results = self._reader.step(self._copies[scene], dict(actions))
        is_over = self._count_step(scene) or self._is_over(scene, results)
        for group in self._groups.values():
            for slot, (agent, account) in enumerate(zip(group.agents, group.accounts[scene], strict=True)):
                name, acts_next = agent.name, agent.name in results.present and not is_over
                is_in_game = (account.has_acted or account.is_seated) and not account.has_finished
                account.reward += results.reward_of(name, is_in_game)
                if account.takes_part and not (account.has_finished or acts_next):
                    self._note_absence(group, scene, slot, results, is_over)
                if is_over or (acts_next and account.has_acted and account.has_finished):
                    group.end(scene, slot)
                if self._metrics.watched and not is_over and (acts_next or account.is_playing):
                    self._metrics.see((scene, name), self._reader.info_of(name, results.infos))
        return None if is_over else results

    def _is_over(self, scene: int, results: SceneResults) -> bool:
        if results.present and not self._settings.end_together:
            return False
        playing = {
            agent.name
            for group in self._groups.values()
            for agent, account in zip(group.agents, group.accounts[scene], strict=True)
            if account.is_playing
        }
        if self._settings.end_together and not playing <= results.listed - results.finished:
            return True
        return not (results.present or (results.may_be_idle and playing - results.finished))

    def _note_absence(
        self, group: AgentGroup, scene: int, slot: int, results: SceneResults, is_over: bool
    ) -> None:
        """For an agent that does not act next. Unless it has finished, it waits for its turn."""
        name, account = group.agents[slot].name, group.accounts[scene][slot]
        account.has_finished = is_over or name in results.finished
        account.info |= self._reader.info_of(name, results.infos)
        is_observed = account.has_acted and name in results.observations
        if is_observed and (account.kind is End.CUT or account.has_finished):
            group.observe(scene, slot, 0.0, results.observations, results.infos)
            account.kind = End.TRUNCATED
        if name in results.terminated:
            account.kind = End.TERMINATED
        if account.has_finished:
            account.metrics = self._metrics.finish((scene, name), account.info)

    def _restart(self, scene: int) -> None:
        with self._blaming("reset"):
            results = self._reader.begin(self._copies[scene], self._reset_scene(scene))
            seated = results.listed if self.spec.takes_turns else set()
            for group in self._groups.values():
                group.accounts[scene] = [
                    Account(results.reward_of(agent.name, False), is_seated=agent.name in seated)
                    for agent in group.agents
                ]
                group.ask(scene, results.present, results.observations, results.infos)


def _out_of_step(name: str, takes_turns: bool, present: int, possible: int) -> str | None:
    if takes_turns:
        return f"the agents of {name} take turns. Use --agents shared, or its parallel_env if it has one."
    if present < possible:
        return (
            f"only {present} of the {possible} possible agents of {name} are there when an episode starts. "
            "Use --agents shared."
        )
    return None
