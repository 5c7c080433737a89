"""Turns an environment's steps into n-step transitions.

Steps are only noted as they come. A chunk is assembled all at once, with array operations, so a step costs as
little for a single agent as for agents that come and go. A *stream* is an agent, or a scene of them in step.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from actors.envs.interface import End, Ends, Step
from volley_core.arrays import Bools, Floats, Ints
from volley_core.errors import InputError
from volley_core.transitions import TransitionLayout, Transitions

Visits = dict[str, NDArray[Any]]
"""Arrays with a row for each time that a stream acted or ended."""


class NStepAdder:
    """Call `note` for each step, and `assemble` for each chunk."""

    def __init__(
        self,
        layout: TransitionLayout,
        n_step: int,
        gamma: float,
        group_gamma: float = 1.0,
        seed: int | None = None,
    ) -> None:
        """`group_gamma` discounts what a group earns after an agent has left. `seed` fixes episodes' ids."""
        self._layout, self._group_gamma = layout, group_gamma
        self._discounts = (gamma ** np.arange(n_step + 1)).astype(np.float32)
        self._noted: list[Visits] = []
        self._episodes = _EpisodeCounter(seed)

    def note(self, step: Step, actions: Floats, version: int, explored: Bools | None = None) -> None:
        """Takes a step, and the actions that answer it.

        Earlier transitions end at a step in which an agent `explored`, as in Watkins's Q(λ). What follows
        says nothing of how good their actions are for the policy.
        """
        if (ends := step.ends) is not None:
            if ends.later_rewards:
                later = [polyval(self._group_gamma, [0, *each]) for each in ends.later_rewards]
                ends = replace(ends, rewards=ends.rewards + np.array(later, np.float32))
            no_actions = np.zeros((len(ends.agents), self._layout.action_size), np.float32)
            self._episodes.end(self._note(ends, no_actions, ends.kinds, version, None))
        if len(step.agents):
            self._note(step, actions, np.zeros(len(actions), np.int64), version, explored)

    def assemble(self) -> Transitions:
        """The transitions whose n steps are known. The others wait for the next call."""
        if not self._noted:
            return self._layout.zeros(0)
        visits = {name: np.concatenate([each[name] for each in self._noted]) for name in self._noted[0]}
        ended = visits["end"][:, 0] != 0
        # Without its final observation a step cannot be bootstrapped from, so it is dropped.
        unusable = (visits["end"] == End.CUT).any(axis=1)
        successors = _successors(visits["episode"])

        starts = np.flatnonzero(~ended)
        lasts, lengths = starts, np.zeros(len(starts), np.int64)
        returns = np.zeros((len(starts), self._layout.agents), np.float32)
        growing, still_open = np.ones(len(starts), bool), np.zeros(len(starts), bool)
        for discount in self._discounts[:-1]:
            following = successors[lasts]
            still_open |= growing & (following < 0)
            growing &= (following >= 0) & ~unusable[following]
            returns += np.where(growing[:, None], discount * visits["earned"][following], 0)
            lasts = np.where(growing, following, lasts)
            lengths += growing
            growing &= ~ended[lasts] & ~visits["explored"][lasts].any(axis=1)

        waiting = starts[still_open]
        self._noted = [{name: values[waiting] for name, values in visits.items()}]
        closed = ~still_open & (lengths > 0)
        return self._rows(visits, starts[closed], lasts[closed], returns[closed], lengths[closed])

    def _note(
        self, part: Step | Ends, actions: Floats, ends: Ints, version: int, explored: Bools | None
    ) -> Ints:
        """Returns the streams that it noted."""
        streams = self._streams(part.agents)
        by_agent: Visits = self._values_of(part) | {"action": actions, "earned": part.rewards, "end": ends}
        by_agent["explored"] = np.zeros(len(ends), bool) if explored is None else explored
        visits: Visits = {name: values.reshape(len(streams), -1) for name, values in by_agent.items()}
        visits["episode"], visits["step"] = self._episodes.count(streams)
        visits["policy_version"] = np.full(len(streams), version)
        self._noted.append(visits)
        return streams

    def _values_of(self, part: Step | Ends) -> Visits:
        """The column `x` takes the value `x` of a row's first step, and `next_x` that of its last."""
        values: Visits = {"observation": part.observations}
        if part.frames is not None:
            values["frames"] = part.frames
        if size := self._layout.mask_size:
            values["mask"] = np.ones((len(part.agents), size), bool) if part.masks is None else part.masks
        return values

    def _streams(self, agents: Ints) -> Ints:
        if (size := self._layout.agents) == 1:
            return agents
        scenes = agents[::size] // size
        if len(agents) % size or (agents[size - 1 :: size] != scenes * size + size - 1).any():
            raise InputError(
                f"Independent and MADDPG agents must act and finish together, but only agents "
                f"{agents.tolist()} did, in scenes of {size}. If they finish on their own, add "
                "--set env.end_together=true. Otherwise use --agents shared."
            )
        return scenes

    def _rows(self, visits: Visits, starts: Ints, lasts: Ints, returns: Floats, lengths: Ints) -> Transitions:
        rows = self._layout.zeros(len(starts))
        rows["reward"][..., 0] = returns
        rows["discount"][..., 0] = self._discounts[lengths, None] * (visits["end"][lasts] != End.TERMINATED)
        both = np.stack([starts, lasts], axis=1)
        for name in set(self._layout.columns) - {"reward", "discount"}:
            at = both if name == "frames" else lasts if name.startswith("next_") else starts
            rows[name] = visits[name.removeprefix("next_")].take(at, axis=0).reshape(rows[name].shape)
        return rows


class _EpisodeCounter:
    """Gives each stream's episode an id, and counts its steps."""

    def __init__(self, seed: int | None) -> None:
        # From a random start, so that no other worker or attempt has the same ids.
        self._next_id = 1 + int(np.random.default_rng(seed).integers(2**62))
        self._ids, self._steps = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def count(self, streams: Ints) -> tuple[Ints, Ints]:
        """Each stream's episode, and the number of this step in it. The streams are in rising order."""
        if (missing := streams[-1] + 1 - len(self._ids)) > 0:
            self._ids = np.concatenate([self._ids, self._new_ids(int(missing))])
            self._steps = np.pad(self._steps, (0, missing))
        steps = self._steps[streams]
        self._steps[streams] = steps + 1
        return self._ids[streams], steps

    def end(self, streams: Ints) -> None:
        self._ids[streams], self._steps[streams] = self._new_ids(len(streams)), 0

    def _new_ids(self, count: int) -> Ints:
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)


def _successors(episodes: Ints) -> Ints:
    """For each row, the next one of its episode, or -1."""
    order = np.argsort(episodes, kind="stable")
    same = episodes[order[1:]] == episodes[order[:-1]]
    successors = np.full(len(episodes), -1)
    successors[order[:-1][same]] = order[1:][same]
    return successors
