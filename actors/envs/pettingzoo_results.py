"""Reads the dicts that an environment of several agents returns, in PettingZoo's form or in RLlib's."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actors.envs.results import as_reward, first_results
from volley_core.errors import InputError

EVERY_AGENT = "__all__"
COMMON_INFO = "__common__"
"""RLlib's keys for what holds for all agents."""

log = logging.getLogger("volley.worker")


@dataclass(frozen=True, slots=True)
class SceneResults:
    """What a reset or a step has given. Agents go by their names."""

    observations: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    infos: Any
    present: set[Any]
    """The agents that act next."""
    listed: set[Any]
    """Those that are in the game."""
    finished: set[Any] = field(default_factory=set)
    """Those that are terminated or truncated."""
    terminated: set[Any] = field(default_factory=set)
    may_be_idle: bool = False
    """Whether the episode goes on even if no agent acts next, as RLlib's does until it says otherwise."""

    def reward_of(self, agent: Any, is_playing: bool) -> float:
        """A reward for all agents is for those that are playing."""
        reward = self.rewards.get(agent, self.rewards.get(EVERY_AGENT) if is_playing else None)
        return 0.0 if reward is None else as_reward(reward)


class ResultReader:
    """Works out who is there and who has finished, among the `possible_agents`."""

    def __init__(self, possible_agents: Iterable[Any], all_act: bool) -> None:
        """`all_act` is PettingZoo's rule that each agent acts in every step. RLlib's acts when observed."""
        self.possible, self._all_act = set(possible_agents), all_act
        self._warned = False

    def begin(self, env: Any, returned: Any) -> SceneResults:
        """Takes what `reset` has returned."""
        (observations, infos), listed = first_results(returned), self._listed(env)
        observed = observations.keys() if isinstance(observations, Mapping) else ()
        if not (present := listed.intersection(observed)):
            raise InputError(
                "An episode started with no agents. List them in `agents`, and return a dict with an "
                "observation for each."
            )
        return SceneResults(observations, {}, infos, present, listed)

    def step(self, env: Any, actions: Mapping[Any, Any]) -> SceneResults:
        observations, rewards, terminations, truncations, infos = env.step(actions)
        terminations = self._by_agent(terminations, "terminations")
        truncations = self._by_agent(truncations, "truncations")
        terminated, truncated = self._flagged(terminations), self._flagged(truncations)
        if terminations.get(EVERY_AGENT):
            terminated |= self.possible - truncated
        finished = self.possible if truncations.get(EVERY_AGENT) else terminated | truncated
        listed, rewards = self._listed(env), self._by_agent(rewards, "rewards")
        # Some environments leave an agent that has finished in `agents`, and only stop reporting on it.
        present = {name for name in listed - finished if name in observations}
        if self._all_act and (unobserved := actions.keys() & listed - finished - present):
            raise InputError(
                f"It gave no observation for the agent {min(map(str, unobserved))}, which has not finished. "
                "Give one for each of `agents` at every step. In a game of turns, observe only the agent "
                "that moves next, also in reset()."
            )
        self._warn_of_strangers(rewards.keys() - self.possible - {EVERY_AGENT})
        may_be_idle = not self._all_act and EVERY_AGENT in terminations
        return SceneResults(observations, rewards, infos, present, listed, finished, terminated, may_be_idle)

    def info_of(self, agent: Any, infos: Any) -> dict[Any, Any]:
        """The agent's own entries, over those that are no agent's."""
        if not isinstance(infos, Mapping):
            return {}
        info = {key: value for key, value in infos.items() if key not in self.possible}
        for part in (info.pop(EVERY_AGENT, None), info.pop(COMMON_INFO, None), infos.get(agent)):
            info |= part if isinstance(part, Mapping) else {}
        return info

    def _flagged(self, flags: Mapping[Any, Any]) -> set[Any]:
        return {name for name in self.possible if flags.get(name)}

    def _listed(self, env: Any) -> set[Any]:
        """Without `agents`, the observations alone say who is there."""
        listed = set(getattr(env, "agents", self.possible))
        self._warn_of_strangers(listed - self.possible)
        return listed & self.possible

    def _warn_of_strangers(self, names: set[Any]) -> None:
        if names and not self._warned:
            self._warned = True
            log.warning(
                "Some agents are not in `possible_agents`, so they get no actions, and their rewards are in "
                "no score: %s. List every agent there.",
                ", ".join(sorted(map(str, names))),
            )

    def _by_agent(self, values: Any, what: str) -> Mapping[Any, Any]:
        """A single value holds for every agent. Keys that match no agent must not pass for zeros."""
        if not isinstance(values, Mapping):
            if np.size(values) == 1:
                return {EVERY_AGENT: values}
        elif not values or EVERY_AGENT in values or not self.possible.isdisjoint(values):
            return values
        raise InputError(
            f"The {what} are {values!r:.100}. Return a dict whose keys are those of `possible_agents`."
        )
