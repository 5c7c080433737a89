"""Reads games of turns into RLlib's form, in which only the agent that moves next is asked for an action."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from actors.envs.pettingzoo_agents import Agent
from actors.envs.pettingzoo_results import ResultReader, SceneResults
from volley_core.errors import InputError


def aec_within(env: Any) -> Any:
    """The game behind PettingZoo's `turn_based_aec_to_parallel`, or else `env` itself."""
    return env.aec_env if type(env).__name__ == "turn_based_aec_to_parallel_wrapper" else env


class AecReader(ResultReader):
    """For PettingZoo's AEC API. A step is one move, and then the empty steps of the agents that it finished.

    Like PettingZoo's own converters it takes `rewards` after each move. `last()` would report them only when
    an agent is next selected, which is never if the episode is stopped first.
    """

    def __init__(self, possible_agents: Iterable[Any]) -> None:
        super().__init__(possible_agents, all_act=False)
        self._has_paid = False

    def begin(self, env: Any, returned: Any) -> SceneResults:
        """If the deal alone finishes the first agent, nobody acts until a step has taken it away."""
        game = aec_within(env)
        if not game.agents:
            raise InputError("An episode started with no agents. List them in `agents`.")
        observations, infos = dict[Any, Any](), dict(game.infos)
        present = self._observe_mover(game, observations, infos)
        return SceneResults(observations, self._rewards(game), infos, present, self._listed(game))

    def step(self, env: Any, actions: Mapping[Any, Any]) -> SceneResults:
        game, rewards = aec_within(env), dict[Any, Any]()
        for action in actions.values():
            game.step(action)
            rewards = self._rewards(game)
        terminated, truncated = self._flagged(game.terminations), self._flagged(game.truncations)
        is_over, infos = self._listed(game) <= terminated | truncated, dict(game.infos)
        finals: dict[Any, Any] = {}
        # Some games never remove an agent that has finished, so each gets only one empty step.
        while game.agents and (name := game.agent_selection) not in finals and _has_finished(game, name):
            finals[name], reward, is_terminated, _, infos[name] = game.last()
            if reward and not self._has_paid:
                raise InputError(
                    f"last() reports a reward of {reward} that was never in `rewards`. Put each move's "
                    "rewards there, and then call self._accumulate_rewards()."
                )
            (terminated if is_terminated else truncated).add(name)
            game.step(None)
        observations = {name: each for name, each in finals.items() if each is not None}
        listed, finished, present = self._listed(game), terminated | truncated, set[Any]()
        if not (is_over or listed <= finished or (present := self._observe_mover(game, observations, infos))):
            raise InputError(
                f"It selects the agent {game.agent_selection}, which has finished, while others play on. "
                "Begin step() by calling self._was_dead_step(action) for such an agent."
            )
        return SceneResults(observations, rewards, infos, present, listed, finished, terminated)

    def _rewards(self, game: Any) -> dict[Any, Any]:
        rewards = dict(self._by_agent(game.rewards, "rewards"))
        self._has_paid = self._has_paid or any(map(np.any, rewards.values()))
        return rewards

    def _observe_mover(self, game: Any, observations: dict[Any, Any], infos: dict[Any, Any]) -> set[Any]:
        """Adds what the selected agent sees, unless it has finished. Returns the agents that act next."""
        if (name := game.agent_selection) not in self.possible:
            raise InputError(f"It selects the agent {name}. List every agent in `possible_agents`.")
        if name not in game.agents or _has_finished(game, name):
            return set()
        observations[name], *_, infos[name] = game.last()
        return {name}


class MaskedTurnReader(ResultReader):
    """For a game that observes every agent in each step, and forbids all choices to those that must wait."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self._agents = {agent.name: agent for agent in agents}
        super().__init__(self._agents, all_act=True)

    def begin(self, env: Any, returned: Any) -> SceneResults:
        return self._without_waiting(super().begin(env, returned))

    def step(self, env: Any, actions: Mapping[Any, Any]) -> SceneResults:
        """The game may expect an action from each of its agents, so those that wait give their first."""
        listed = self._listed(env)
        everyones = {
            name: actions[name] if name in actions else _first_action(agent)
            for name, agent in self._agents.items()
            if name in listed
        }
        return self._without_waiting(super().step(env, everyones))

    def _without_waiting(self, results: SceneResults) -> SceneResults:
        movers = {name for name in results.present if self._can_move(name, results)}
        return replace(results, present=movers or results.present)

    def _can_move(self, name: Any, results: SceneResults) -> bool:
        *_, mask = self._agents[name].read(results.observations, results.infos)
        return mask is None or bool(mask.any())


def _has_finished(game: Any, agent: Any) -> bool:
    return agent in game.agents and bool(game.terminations[agent] or game.truncations[agent])


def _first_action(agent: Agent) -> Any:
    actions = agent.actions
    return actions.convert(np.zeros((1, actions.continuous_size + len(actions.branches)), np.float32))[0]
