"""A 1.x player, presented in the manner of API-4.

Notebooks expect one row per agent and step, in a fixed order. So messages in which nobody decides are played
through, and an agent's done row is folded into the decision row that follows it.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from actors.envs.unity.protocol.communicator import Actions, Communicator, Extras, Frame, ProtocolError, Rows

_WAIT_SECONDS = 60.0

_Place = tuple[Rows, int]


@dataclass
class _Agent:
    end: _Place | None = None
    decision: _Place | None = None
    position: int | None = None
    """Among the rows that take an action."""


class FoldedCommunicator(Communicator):
    def __init__(self, link: Communicator) -> None:
        self._link = link
        self.protocol, self.academy, self.behaviours = link.protocol, link.academy, link.behaviours
        self._order: dict[int, int] = {}
        self._positions: dict[str, list[int | None]] = {}

    def reset(self, fast: bool, parameters: Mapping[str, float]) -> Frame:
        self._order.clear()
        frame = self._fold(self._link.reset(fast, parameters))
        return Frame({name: rows.as_first() for name, rows in frame.rows.items()})

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        unfolded = {}
        for name, given in actions.items():
            taking = sorted(
                (at, row) for row, at in enumerate(self._positions.get(name, ())) if at is not None
            )
            unfolded[name] = Actions(given.values.take([row for _, row in taking], axis=0))
        return self._fold(self._link.step(unfolded))

    def close(self) -> None:
        self._link.close()

    def _fold(self, frame: Frame) -> Frame:
        agents: dict[str, dict[int, _Agent]] = {}
        deadline = time.monotonic() + _WAIT_SECONDS
        while not _gather(frame, agents):
            if time.monotonic() > deadline:
                raise ProtocolError(
                    f"ran for {_WAIT_SECONDS:g} s with no agent asking for a decision. "
                    "Give the agents a Decision Requester"
                )
            frame = self._link.step({})
        folded, self._positions = {}, {}
        for name, by_id in agents.items():
            for id_ in by_id:
                self._order.setdefault(id_, len(self._order))
            ids = sorted(by_id, key=self._order.__getitem__)
            self._positions[name] = [by_id[id_].position for id_ in ids]
            folded[name] = _rows(ids, [by_id[id_] for id_ in ids], bool(self.behaviours[name].cameras))
        return Frame(folded)


def _gather(frame: Frame, agents: dict[str, dict[int, _Agent]]) -> bool:
    """Files the frame's rows by agent, and says whether any wants an action."""
    deciding = False
    for name, rows in frame.rows.items():
        position = 0
        for row, id_ in enumerate(rows.ids):
            agent = agents.setdefault(name, {}).setdefault(id_, _Agent())
            if rows.done[row]:
                agent.end = agent.end or (rows, row)
            else:
                agent.decision, agent.position = (rows, row), position
                position += 1
                deciding = True
    return deciding


def _rows(ids: list[int], agents: list[_Agent], has_cameras: bool) -> Rows:
    """An agent that ended and has not decided since shows its final observation."""
    seen = [place for agent in agents if (place := agent.decision or agent.end)]
    earned = [place for agent in agents if (place := agent.end or agent.decision)]
    return Rows(
        ids,
        np.array([rows.observations[row] for rows, row in seen]),
        [rows.rewards[row] for rows, row in earned],
        [rows.done[row] for rows, row in earned],
        [rows.timed_out[row] for rows, row in earned],
        lambda: Extras(images=[rows.extras().images[row] for rows, row in seen] if has_cameras else ()),
    )
