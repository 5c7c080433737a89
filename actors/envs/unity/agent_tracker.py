"""Turns one behaviour's rows into steps. It numbers the agents, and decides when and how episodes end."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from actors.envs.interface import Affiliations, End, Ends, Step, stack_masks
from actors.envs.unity.groups import Groups
from actors.envs.unity.protocol.messages import AgentRows
from volley_core.arrays import Bools, Floats
from volley_core.choices import zero_actions

_MAX_STATES_WAITED = 1000
"""How many states a reset waits for running agents that have stopped sending rows."""
_MAX_EXTRA_AGENTS = 1024
"""With this many extra agents, an API-2 or API-4 player is assumed to be removing its finished ones."""


@dataclass(frozen=True)
class EpisodeRules:
    """The properties of the protocol and the settings that decide when an episode ends."""

    sends_final_observations: bool
    """See `Communicator.sends_final_observations`."""
    end_together: bool = False
    """Whether the first agent to finish ends the episode for all agents."""
    max_steps: int | None = None
    """Volley truncates an episode after this many steps."""
    time_limit_steps: int | None = None
    """An episode of this length was ended by the player's time limit, whether or not the player says so."""


@dataclass(slots=True)
class _RunningEpisode:
    """The episode that one agent is in."""

    agent: int
    rows: AgentRows
    row: int
    """The index in `rows` of the agent's latest row."""
    steps: int = 0
    own_return: float = 0.0
    """The sum of its rewards as ML-Agents counts it: without its group's, and without `early_reward`."""
    early_reward: float = 0.0
    """What the agent earned before its first decision, until that has been handed on."""

    def earn(self, rows: AgentRows, row: int) -> float:
        """Returns the reward for the agent's last action."""
        self.own_return += rows.rewards[row] - (rows.group_rewards[row] if rows.group_rewards else 0.0)
        reward, self.early_reward = rows.rewards[row] + self.early_reward, 0.0
        return reward

    def ended(self, reward: float, kind: End) -> "_EndedEpisode":
        return _EndedEpisode(
            self.agent, self.rows, self.row, reward + self.early_reward, kind, self.own_return
        )


@dataclass(slots=True)
class _EndedEpisode:
    """How one agent's episode ended."""

    agent: int
    rows: AgentRows
    row: int
    """The index in `rows` of the last row that shows the episode."""
    reward: float
    kind: End
    own_return: float
    later_rewards: Sequence[float] = ()


class AgentTracker:
    """Tracks the agents and episodes of one behaviour, and maps the player's ids to Volley's agent numbers.

    A player can only restart all of its agents at once, and doing so for one agent would cut the others'
    episodes short and bias their scores. An agent that reaches `max_steps` alone is therefore *suspended*. It
    is left out of the steps and gets zero actions until its episode ends in the player, or until all agents
    are suspended.

    A player sends an agent's reward only with that agent's next row, and a reset discards what is unsent.
    When a scene ends together, each of the other agents is therefore truncated at its own next row, and the
    reset waits for the last of them.

    A reward that comes before an agent's first decision is added to that decision's, also where it comes with
    the end of an episode that had no decision.

    An agent that leaves a group early keeps its number, and its end is held back until the group's.
    """

    def __init__(self, rules: EpisodeRules, ids: Sequence[int], branches: Sequence[int] = ()) -> None:
        self._rules = rules
        self._branches = branches
        self._initial_numbers = {id_: number for number, id_ in enumerate(ids)}
        self._running: dict[int, _RunningEpisode] = {}
        self._early_rewards: dict[int, float] = {}
        """Those of agents that have no episode yet."""
        self._credited_leavers: set[int] = set()
        """Agents whose last end had later rewards of their group, which their next row may repeat."""
        self._numbers_in_use: set[int] = set()
        self._suspended: set[int] = set()
        self._states_waited = 0
        self._scene_is_ending = self._starts_no_episodes = False
        self._ends: list[_EndedEpisode] = []
        self._groups = Groups()
        self._held_ends: dict[int, _EndedEpisode] = {}
        self._agents = np.empty(0, np.int64)
        self._action_positions: list[int] = []
        """The position of each agent of the last step among the rows that take an action."""
        self._action_row_count = 0
        self._action_masks: Bools | None = None
        """The masks of the rows that take an action."""
        self._fast_path_ids: list[int] | None = None
        """The ids of the last rows, if none was dropped or reordered. Most states repeat these ids."""
        self.needs_reset = False
        """Whether every episode has ended, so that the player must be reset."""
        self.has_excess_agents = False
        """Whether more agents have appeared than the scene started with, in a scene that ends together."""

    @property
    def awaits_last_rows(self) -> bool:
        """Whether the scene's episode is over, but some agents have yet to send their last rewards."""
        return self._scene_is_ending and not self.needs_reset

    @property
    def held_ends(self) -> int:
        """How many episodes are over, but wait for their groups."""
        return len(self._held_ends)

    def restart(self) -> None:
        """Forgets the running episodes. Ends that `take_ends` has not yet returned are kept."""
        self._running.clear()
        self._early_rewards.clear()
        self._credited_leavers.clear()
        self._groups = Groups()
        self._held_ends.clear()
        self._numbers_in_use.clear()
        self._suspended.clear()
        self._states_waited = 0
        self._fast_path_ids = None
        self._scene_is_ending = self._starts_no_episodes = self.needs_reset = False

    def is_running(self, id_: int) -> bool:
        return id_ in self._running

    def ends_scene(self, rows: AgentRows) -> bool:
        """Whether these rows, which have yet to be read, end a scene that ends together."""
        return self._rules.end_together and (
            any(done and id_ in self._running for id_, done in zip(rows.ids, rows.done, strict=True))
            or self._reaches_max_steps(rows)
        )

    def end_scene(self) -> None:
        """Truncates each running episode at its agent's next row."""
        self._scene_is_ending = self._starts_no_episodes = True

    def prepare_reset(self) -> None:
        """Lets the running episodes finish, and starts no others."""
        self._starts_no_episodes = True

    def end_switched(self, rows: AgentRows, candidates: Collection[int]) -> AgentRows:
        """Ends the episodes of those `candidates` that turn up in the `rows` of another behaviour.

        Such a row has the reward for the agent's last action here, but no observation of this behaviour.
        The rows are returned without those rewards.
        """
        rewards, group_rewards = list(rows.rewards), list(rows.group_rewards)
        for row, id_ in enumerate(rows.ids):
            if id_ not in candidates or not (id_ in self._running or id_ in self._suspended):
                continue
            self._suspended.discard(id_)
            if episode := self._running.get(id_):
                self._groups.remove(id_)
                terminated = rows.done[row] and not rows.timed_out[row]
                self._end_episode(id_, episode.earn(rows, row), End.TERMINATED if terminated else End.CUT)
            rewards[row] = 0.0
            if group_rewards:
                group_rewards[row] = 0.0
        return replace(rows, rewards=rewards, group_rewards=group_rewards)

    def read(self, rows: AgentRows, global_done: bool = False) -> Step:
        """Returns a step with the agents that want an action. Ended episodes are kept for `take_ends`."""
        if not self._rules.end_together:
            self._release_ends(self._groups.read(rows))
        if global_done or self.ends_scene(rows):
            self.end_scene()
        if self._can_use_fast_path(rows):
            return self._read_fast_path(rows)
        self._end_done_rows(rows, global_done)
        acting = rows.deciding(self._rules.sends_final_observations)
        visible = sorted(
            (*found, position)
            for position, row in enumerate(acting)
            if (found := self._advance_episode(rows, row))
        )
        waiting = self._starts_no_episodes or bool(self._suspended)
        self._states_waited = self._states_waited + 1 if waiting and not visible else 0
        # A player takes no more steps after `global_done`.
        self.needs_reset = global_done or (
            waiting and (not self._running or self._states_waited > _MAX_STATES_WAITED)
        )
        if self.needs_reset:
            self._release_ends(self._groups.release_all())
            for id_ in list(self._running):
                self._end_episode(id_, 0.0, End.CUT)

        self._agents = np.array([agent for agent, _, _ in visible], np.int64)
        self._action_positions, self._action_row_count = [position for _, _, position in visible], len(acting)
        self._action_masks = None if rows.masks is None else rows.masks.take(acting, axis=0)
        self._fast_path_ids = (
            rows.ids if visible and self._action_positions == list(range(len(rows.ids))) else None
        )
        indices = [acting[position] for position in self._action_positions]
        return Step(
            self._agents,
            rows.observations.take(indices, axis=0),
            np.array([reward for _, reward, _ in visible], np.float32),
            frames=None if rows.frames is None else rows.frames.take(indices, axis=0),
            masks=None if rows.masks is None else rows.masks.take(indices, axis=0),
            affiliations=_select(rows.affiliations, indices),
        )

    def take_ends(self) -> Ends | None:
        """Returns the episodes that have ended since the last call, or None if there are none."""
        if not self._ends:
            return None
        ends = sorted(self._ends, key=lambda end: end.agent)
        self._ends.clear()
        frames = [end.rows.frames[end.row] for end in ends if end.rows.frames is not None]
        masks = [None if end.rows.masks is None else end.rows.masks[end.row] for end in ends]
        later_rewards = [end.later_rewards for end in ends]
        return Ends(
            agents=np.array([end.agent for end in ends], np.int64),
            observations=np.array([end.rows.observations[end.row] for end in ends], np.float32),
            rewards=np.array([end.reward for end in ends], np.float32),
            kinds=np.array([end.kind for end in ends], np.int64),
            frames=np.array(frames) if frames else None,
            masks=stack_masks(masks, sum(self._branches)),
            later_rewards=later_rewards if any(later_rewards) else (),
            own_returns=[end.own_return for end in ends],
        )

    def in_wire_order(self, actions: Floats) -> Floats:
        """Puts the last step's actions in the player's order. Rows that it left out get zero actions."""
        if self._fast_path_ids:
            return actions
        spread = zero_actions(self._action_row_count, actions.shape[1], self._branches, self._action_masks)
        spread[self._action_positions] = actions
        return spread

    def _can_use_fast_path(self, rows: AgentRows) -> bool:
        """Whether the rows list the same agents as the last step, and each one continues or restarts."""
        if (
            self._starts_no_episodes
            or rows.ids != self._fast_path_ids
            or len(rows.ids) != len(self._running)
            or self._reaches_max_steps(rows)
        ):
            return False
        return not (any(rows.done) and (self._rules.end_together or self._rules.sends_final_observations))

    def _read_fast_path(self, rows: AgentRows) -> Step:
        rewards = np.empty(len(rows.ids), np.float32)
        for row, id_ in enumerate(rows.ids):
            episode = self._running[id_]
            episode.steps += 1
            rewards[row] = reward = episode.earn(rows, row)
            if rows.done[row]:
                self._ends.append(episode.ended(reward, self._end_kind(episode.steps, rows.timed_out[row])))
                episode.steps, episode.own_return, rewards[row] = 0, 0.0, 0.0
            episode.rows, episode.row = rows, row
        return Step(
            self._agents,
            rows.observations,
            rewards,
            frames=rows.frames,
            masks=rows.masks,
            affiliations=rows.affiliations,
        )

    def _end_done_rows(self, rows: AgentRows, global_done: bool) -> None:
        for row, id_ in enumerate(rows.ids):
            if not rows.done[row]:
                continue
            if id_ in self._suspended:
                self._suspended.remove(id_)
            elif episode := self._running.get(id_):
                kind = self._end_kind(episode.steps + 1, global_done or rows.timed_out[row])
                if self._rules.sends_final_observations:
                    episode.rows, episode.row = rows, row
                self._end_episode(id_, episode.earn(rows, row), kind)
            else:
                self._keep_early_reward(rows, row)

    def _keep_early_reward(self, rows: AgentRows, row: int) -> None:
        id_, reward = rows.ids[row], rows.rewards[row]
        if rows.group_rewards and (id_ in self._credited_leavers or id_ in self._held_ends):
            reward -= rows.group_rewards[row]
        if reward:
            self._early_rewards[id_] = self._early_rewards.get(id_, 0.0) + reward

    def _end_kind(self, steps: int, timed_out: bool) -> End:
        limit = self._rules.time_limit_steps
        if timed_out or (limit and steps >= limit):
            return End.TRUNCATED if self._rules.sends_final_observations else End.CUT
        return End.TERMINATED

    def _reaches_max_steps(self, rows: AgentRows) -> bool:
        max_steps, running = self._rules.max_steps, self._running
        return max_steps is not None and any(
            running[id_].steps + 1 >= max_steps for id_ in rows.ids if id_ in running
        )

    def _advance_episode(self, rows: AgentRows, row: int) -> tuple[int, float] | None:
        """Records a row, and returns the agent's number and reward, or None if the step leaves it out."""
        id_ = rows.ids[row]
        episode = self._running.get(id_)
        if episode is None:
            return self._start_episode(rows, row)
        episode.steps += 1
        reward = episode.earn(rows, row)
        episode.rows, episode.row = rows, row
        if self._scene_is_ending or episode.steps == self._rules.max_steps:
            self._end_episode(id_, reward, End.TRUNCATED)
            self._suspended.add(id_)
            return None
        return episode.agent, reward

    def _start_episode(self, rows: AgentRows, row: int) -> tuple[int, float] | None:
        id_, expected = rows.ids[row], len(self._initial_numbers)
        if self._starts_no_episodes or id_ in self._suspended:
            return None
        # In API-2 and API-4, a done row looks the same whether the agent restarts or is removed, and a
        # removed agent would keep its number for ever. Once too many agents have accumulated, an episode
        # therefore starts only with the row that follows the done row.
        if rows.done[row] and len(self._running) >= expected + _MAX_EXTRA_AGENTS:
            return None
        agent = self._initial_numbers.get(id_)
        if agent is None or agent in self._numbers_in_use:
            agent = next(number for number in count() if number not in self._numbers_in_use)
        if self._rules.end_together and agent >= expected:
            self.has_excess_agents = True
            return None
        self._numbers_in_use.add(agent)
        if not rows.done[row]:
            self._keep_early_reward(rows, row)
        self._credited_leavers.discard(id_)
        self._running[id_] = _RunningEpisode(agent, rows, row, early_reward=self._early_rewards.pop(id_, 0.0))
        return agent, 0.0

    def _end_episode(self, id_: int, reward: float, kind: End) -> None:
        """Ends an episode at the agent's latest row."""
        self._held_ends[id_] = self._running.pop(id_).ended(reward, kind)
        if not (kind == End.TERMINATED and self._groups.waits(id_)):
            self._release_ends({id_: []})

    def _release_ends(self, later_rewards: dict[int, list[float]]) -> None:
        for id_, rewards in later_rewards.items():
            if end := self._held_ends.pop(id_, None):
                end.later_rewards = rewards
                if any(rewards):
                    self._credited_leavers.add(id_)
                self._numbers_in_use.remove(end.agent)
                self._ends.append(end)


def _select(affiliations: Affiliations | None, indices: list[int]) -> Affiliations | None:
    """The affiliations of the given rows, or None if all of those have team 0 and no group."""
    if affiliations is None:
        return None
    teams, groups = affiliations.teams.take(indices), affiliations.groups.take(indices)
    if not (np.count_nonzero(teams) or np.count_nonzero(groups)):
        return None
    return Affiliations(teams, groups)
