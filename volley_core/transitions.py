"""Transitions as typed columns. A chunk of them is one structured array, which Ray moves as it is."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volley_core.spec import EnvSpec

Transitions = NDArray[np.void]
"""A row for each transition, of a `TransitionLayout.dtype`. `rows["reward"]` is a view of a column."""


@dataclass(frozen=True)
class TransitionLayout:
    """The columns of a transition. One that would be empty is left out.

    | column | dtype | shape | |
    | observation, next_observation | float32 | [agents, obs] | the float32 sensors |
    | action | float32 | [agents, act] | |
    | reward | float32 | [agents, 1] | the n-step return |
    | discount | float32 | [agents, 1] | of the next value: 0 after termination, else γᵏ for k steps |
    | policy_version | uint32 | [] | of the policy that acted |
    | step | uint32 | [] | how many rows of its episode came before it |
    | episode | int64 | [] | the same in all rows of one agent's episode, or 0 if unknown |
    | frames | uint8 | [2, agents, frame] | the uint8 sensors, now and next |
    | mask, next_mask | bool | [agents, choices] | true where a discrete choice is allowed |
    """

    agents: int
    """1 when agents are shared, otherwise the scene's size."""
    observation_size: int
    action_size: int
    frame_size: int = 0
    mask_size: int = 0

    @classmethod
    def in_mode(cls, spec: EnvSpec, mode: str) -> Self:
        """`mode` is the setting learner.agents."""
        return cls.of(spec, 1 if mode == "shared" else spec.scene_size)

    @classmethod
    def of(cls, spec: EnvSpec, agents: int) -> Self:
        return cls(agents, spec.observation_size, spec.action_size, spec.frame_size, spec.actions.mask_size)

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        agents = self.agents
        columns = [
            ("observation", np.float32, (agents, self.observation_size)),
            ("action", np.float32, (agents, self.action_size)),
            ("next_observation", np.float32, (agents, self.observation_size)),
            ("reward", np.float32, (agents, 1)),
            ("discount", np.float32, (agents, 1)),
            ("policy_version", np.uint32, ()),
            ("step", np.uint32, ()),
            ("episode", np.int64, ()),
            ("frames", np.uint8, (2, agents, self.frame_size)),
            ("mask", np.bool_, (agents, self.mask_size)),
            ("next_mask", np.bool_, (agents, self.mask_size)),
        ]
        # Aligned, so that torch can view each column in the bytes of the rows.
        return np.dtype([column for column in columns if all(column[2])], align=True)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    @property
    def row_bytes(self) -> int:
        """In a chunk or a fetch."""
        return self.dtype.itemsize

    @property
    def stored_row_bytes(self) -> int:
        """In replay, where a row's next frame is also a later row's frame."""
        return self.row_bytes - self.agents * self.frame_size

    @property
    def without_frames(self) -> Self:
        return replace(self, frame_size=0)

    def bytes_of(self, column: str) -> slice:
        """Where it lies in a row."""
        assert self.dtype.fields is not None
        kind, start, *_ = self.dtype.fields[column]
        return slice(start, start + kind.itemsize)

    def zeros(self, rows: int) -> Transitions:
        return np.zeros(rows, self.dtype)


def has_frames(rows: Transitions) -> bool:
    return "frames" in (rows.dtype.names or ())


def float_columns(rows: Transitions) -> NDArray[np.float32]:
    """A view of all float32 values as [rows, values]. They are the columns before the version."""
    assert rows.dtype.fields is not None
    end = rows.dtype.fields["policy_version"][1]
    return as_bytes(rows)[:, :end].view(np.float32)


def as_bytes(rows: Transitions) -> NDArray[np.uint8]:
    """A view of [rows, row_bytes], for copying.

    NumPy copies rows column by column, which is several times slower and loses the padding between columns.
    """
    return rows[:, None].view(np.uint8)


def from_bytes(data: NDArray[np.uint8], dtype: np.dtype[np.void]) -> Transitions:
    """The inverse of `as_bytes`, and a view too."""
    return data.view(dtype)[:, 0]
