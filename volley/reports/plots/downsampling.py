"""Reading a growing history of any length into a fixed amount of memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from volley.store.history import ELO, METRICS, join_tables, parts, read_part, schema_of


class DownsampledHistory:
    """Keeps at most `limit` evenly spaced rows of a data set, and also its last row."""

    def __init__(self, directory: Path, record: type, limit: int = 2000) -> None:
        self._directory = directory
        self._limit = limit
        self._kept = self._last = schema_of(record).empty_table()
        self._columns = {*self._kept.column_names, ELO.name, METRICS.name}
        self._stride = 1
        self._seen = 0
        self._part = 0
        self._rows_of_part = 0

    def read(self) -> pa.Table:
        """Returns the kept rows. It opens only the files that can have changed since the last call."""
        for first, path in parts(self._directory).items():
            if first >= self._part and (table := read_part(path)) is not None:
                rows = table.slice(self._rows_of_part if first == self._part else 0)
                self._add(rows.select([name for name in rows.column_names if name in self._columns]))
                self._part, self._rows_of_part = first, len(table)
        last_is_kept = (self._seen - 1) % self._stride == 0
        return self._kept if last_is_kept else join_tables([self._kept, self._last])

    def _add(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        # `take` copies, where a slice would keep the whole part alive.
        picked = rows.take(np.arange(-self._seen % self._stride, len(rows), self._stride))
        self._kept = join_tables([self._kept, picked]).combine_chunks()
        self._last = rows.take([len(rows) - 1])
        self._seen += len(rows)
        while len(self._kept) > self._limit:
            self._kept = self._kept.take(np.arange(0, len(self._kept), 2))
            self._stride *= 2
