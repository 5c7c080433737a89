"""A preallocated ring of rows."""

import numpy as np

from protos.arrays import Floats, Ints


class Ring:
    """A row's id is the number of rows inserted before it, so no two rows ever share one."""

    def __init__(self, capacity: int, width: int) -> None:
        self.capacity = capacity
        self.inserted = 0
        self._rows = np.empty((capacity, width), np.float32)

    def __len__(self) -> int:
        return min(self.inserted, self.capacity)

    @property
    def oldest(self) -> int:
        return self.inserted - len(self)

    def insert(self, rows: Floats) -> None:
        """Copies the rows, so that Ray can free the memory that they came in."""
        kept = rows[-self.capacity :]
        start = (self.inserted + len(rows) - len(kept)) % self.capacity
        before_wrap = min(len(kept), self.capacity - start)
        self._rows[start : start + before_wrap] = kept[:before_wrap]
        self._rows[: len(kept) - before_wrap] = kept[before_wrap:]
        self.inserted += len(rows)

    def take(self, slots: Ints) -> Floats:
        return self._rows.take(slots, axis=0)

    def ids_at(self, slots: Ints) -> Ints:
        return self.oldest + (slots - self.oldest) % self.capacity
