"""Turns a behaviour's rows into steps: numbers its agents, and decides when and how their episodes end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from actors.envs.interface import End, Ends, Step
from actors.envs.unity.protocol.communicator import Rows
from protos.arrays import Floats

_PATIENCE_FRAMES = 1000
"""How long parked agents wait for others that have fallen silent."""
_SPARE_NUMBERS = 1024
"""Once this many agents have piled up, an old player is taken to be one that removes finished agents."""


@dataclass(frozen=True)
class Rules:
    final_observations: bool
    """See `Communicator.sends_final_observations`."""
    together: bool = False
    """The first agent to finish ends the episode of all."""
    max_steps: int | None = None
    time_limit_steps: int | None = None
    """An episode this long was ended by the player's own limit, flagged or not."""


@dataclass(slots=True)
class _Episode:
    agent: int
    rows: Rows
    row: int
    """Where the agent was last seen."""
    steps: int = 0

    @property
    def observation(self) -> Floats:
        return self.rows.observations[self.row]


class Episodes:
    """Follows the episodes of one behaviour. Players know agents by id, and Volley by number.

    A player can only restart all its agents at once. So an agent that reaches `max_steps` alone is *parked*:
    hidden, and given zero actions, until its real episode ends or everyone is parked. Resetting at once
    would cut the others short and bias their scores.
    """

    def __init__(self, rules: Rules, ids: Sequence[int]) -> None:
        self._rules = rules
        self._usual_numbers = {id_: number for number, id_ in enumerate(ids)}
        self._running: dict[int, _Episode] = {}
        self._taken: set[int] = set()
        self._parked: set[int] = set()
        self._silent_frames = 0
        self._ends: list[tuple[int, Floats, float, End]] = []
        self._agents = np.empty(0, np.int64)
        self._positions: list[int] = []
        """Where each agent of the last step is among the `_action_rows` that the player wants answered."""
        self._action_rows = 0
        self._steady_ids: list[int] | None = None
        """The last rows' ids, if they made a step as they stood. Most frames repeat them, and are quick."""
        self.over = False
        """Every episode has ended, and the player must be reset."""
        self.left_out = False
        """An agent has appeared that the scene has no room for."""

    def restart(self) -> None:
        """Forgets the running episodes, but not the ends that are yet to be taken."""
        self._running.clear()
        self._taken.clear()
        self._parked.clear()
        self._silent_frames = 0
        self._steady_ids = None
        self.over = False

    def read(self, rows: Rows, global_done: bool = False) -> Step:
        """The agents that want an action. Ends pile up until `take_ends`."""
        if not global_done and self._is_steady(rows):
            return self._read_steady(rows)
        ended = self._end_done_rows(rows, global_done)
        self.over = global_done or (self._rules.together and (ended or self._reaches_cap(rows)))
        acting = [row for row, done in enumerate(rows.done) if not (done and self._rules.final_observations)]
        shown = sorted(
            (*found, position) for position, row in enumerate(acting) if (found := self._advance(rows, row))
        )
        self._silent_frames = self._silent_frames + 1 if self._parked and not shown else 0
        if self._parked and (not self._running or self._silent_frames > _PATIENCE_FRAMES):
            self.over = True
        if self.over:
            for id_, episode in list(self._running.items()):
                self._end(id_, episode.observation, 0.0, End.CUT)

        self._agents = np.array([agent for agent, _, _ in shown], np.int64)
        self._positions, self._action_rows = [position for _, _, position in shown], len(acting)
        self._steady_ids = rows.ids if shown and self._positions == list(range(len(rows.ids))) else None
        observations = rows.observations.take([acting[position] for position in self._positions], axis=0)
        return Step(self._agents, observations, np.array([reward for _, reward, _ in shown], np.float32))

    def take_ends(self) -> Ends | None:
        if not self._ends:
            return None
        agents, observations, rewards, kinds = zip(*sorted(self._ends, key=lambda end: end[0]), strict=True)
        self._ends.clear()
        return Ends(
            np.array(agents, np.int64),
            np.array(observations, np.float32),
            np.array(rewards, np.float32),
            np.array(kinds, np.int64),
        )

    def in_wire_order(self, actions: Floats) -> Floats:
        """Spreads the last step's actions over the rows that the player expects. Hidden rows get zeros."""
        if self._steady_ids:
            return actions
        spread = np.zeros((self._action_rows, actions.shape[1]), np.float32)
        spread[self._positions] = actions
        return spread

    def _is_steady(self, rows: Rows) -> bool:
        """Whether these are all the agents, as in the last step, and each goes on or restarts in place."""
        if rows.ids != self._steady_ids or len(rows.ids) != len(self._running) or self._reaches_cap(rows):
            return False
        return not (any(rows.done) and (self._rules.together or self._rules.final_observations))

    def _read_steady(self, rows: Rows) -> Step:
        rewards = np.array(rows.rewards, np.float32)
        for row, id_ in enumerate(rows.ids):
            episode = self._running[id_]
            episode.steps += 1
            if rows.done[row]:
                kind = self._kind(episode.steps, rows.timed_out[row])
                self._ends.append((episode.agent, episode.observation, rows.rewards[row], kind))
                episode.steps = rewards[row] = 0
            episode.rows, episode.row = rows, row
        return Step(self._agents, rows.observations, rewards)

    def _end_done_rows(self, rows: Rows, global_done: bool) -> bool:
        ends_before = len(self._ends)
        for row, id_ in enumerate(rows.ids):
            if not rows.done[row]:
                continue
            self._parked.discard(id_)
            if episode := self._running.get(id_):
                kind = self._kind(episode.steps + 1, global_done or rows.timed_out[row])
                seen = rows.observations[row] if self._rules.final_observations else episode.observation
                self._end(id_, seen, rows.rewards[row], kind)
        return len(self._ends) > ends_before

    def _kind(self, steps: int, timed_out: bool) -> End:
        limit = self._rules.time_limit_steps
        if timed_out or (limit and steps >= limit):
            return End.TRUNCATED if self._rules.final_observations else End.CUT
        return End.TERMINATED

    def _reaches_cap(self, rows: Rows) -> bool:
        cap, running = self._rules.max_steps, self._running
        return cap is not None and any(running[id_].steps + 1 >= cap for id_ in rows.ids if id_ in running)

    def _advance(self, rows: Rows, row: int) -> tuple[int, float] | None:
        """The agent's number and reward, or None if the row is hidden."""
        id_ = rows.ids[row]
        episode = self._running.get(id_)
        if episode is None:
            return self._start(rows, row)
        episode.steps += 1
        episode.rows, episode.row = rows, row
        if self.over or episode.steps == self._rules.max_steps:
            self._end(id_, episode.observation, rows.rewards[row], End.TRUNCATED)
            self._parked.add(id_)
            return None
        return episode.agent, rows.rewards[row]

    def _start(self, rows: Rows, row: int) -> tuple[int, float] | None:
        id_, expected = rows.ids[row], len(self._usual_numbers)
        if self.over or id_ in self._parked:
            return None
        # An old player's done row looks the same whether the agent restarts or is removed, and a removed one
        # would hold its number for ever. Where they pile up, an episode starts with the row after.
        if rows.done[row] and len(self._running) >= expected + _SPARE_NUMBERS:
            return None
        agent = self._usual_numbers.get(id_)
        if agent is None or agent in self._taken:
            agent = next(number for number in count() if number not in self._taken)
        if self._rules.together and agent >= expected:
            self.left_out = True
            return None
        self._taken.add(agent)
        self._running[id_] = _Episode(agent, rows, row)
        return agent, 0.0

    def _end(self, id_: int, observation: Floats, reward: float, kind: End) -> None:
        agent = self._running.pop(id_).agent
        self._taken.remove(agent)
        self._ends.append((agent, observation, reward, kind))
