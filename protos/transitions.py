"""The transition: one row of float32 values, so that a chunk of them is a single array."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from protos.arrays import Floats

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1


@dataclass(frozen=True)
class TransitionLayout:
    """Where each field lies in a row. Every field but the last holds its agents one after another.

    `reward` is the n-step return. `discount` multiplies the value of `next_observation`: 0 after
    termination, otherwise γᵏ for a window of k steps. The last column holds the bits of a uint32.
    """

    agents: int
    """1 when agents are shared, otherwise the scene's size."""
    observation_size: int
    action_size: int

    @cached_property
    def fields(self) -> dict[str, slice]:
        sizes = {
            "observation": self.agents * self.observation_size,
            "action": self.agents * self.action_size,
            "next_observation": self.agents * self.observation_size,
            "reward": self.agents,
            "discount": self.agents,
        }
        stops = accumulate(sizes.values())
        return {name: slice(stop - sizes[name], stop) for name, stop in zip(sizes, stops, strict=True)}

    @property
    def width(self) -> int:
        return self.fields["discount"].stop + 1

    @property
    def row_bytes(self) -> int:
        return 4 * self.width

    @staticmethod
    def versions(rows: Floats) -> NDArray[np.uint32]:
        """A view of the version of the policy that acted."""
        return rows.view(np.uint32)[:, -1]

    def schema(self) -> "pa.Schema":
        import pyarrow as pa

        fields = [(name, pa.list_(pa.float32(), at.stop - at.start)) for name, at in self.fields.items()]
        metadata = {"format": "volley-replay", "format_version": str(FORMAT_VERSION)}
        return pa.schema([*fields, ("policy_version", pa.uint32())], metadata)

    def to_arrow(self, rows: Floats) -> "pa.Table":
        import pyarrow as pa

        columns = [
            pa.FixedSizeListArray.from_arrays(_arrow_array(rows[:, at]), at.stop - at.start)
            for at in self.fields.values()
        ]
        return pa.Table.from_arrays([*columns, _arrow_array(self.versions(rows))], schema=self.schema())

    def from_arrow(self, table: "pa.Table") -> Floats:
        rows = np.empty((table.num_rows, self.width), np.float32)
        for name, at in self.fields.items():
            values = table[name].combine_chunks().flatten().to_numpy()
            rows[:, at] = values.reshape(len(rows), at.stop - at.start)
        self.versions(rows)[:] = table["policy_version"].to_numpy()
        return rows


def _arrow_array(values: NDArray[np.generic]) -> "pa.Array":
    import pyarrow as pa

    # `pa.array` would import pandas, where it is installed.
    flat = values.ravel()
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
