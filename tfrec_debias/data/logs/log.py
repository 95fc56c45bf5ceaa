"""The checked training table: features on disk, and a few bytes for each row in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.sources import batch_rows
from tfrec_debias.data.logs.frontier import Frontier
from tfrec_debias.data.logs.outcomes import Outcomes


@dataclass(frozen=True)
class Log:
    """The rows of `train`, then of `validation`, then the candidates."""

    path: Path
    kinds: dict[str, Kind]  # of the columns in the file
    outcomes: Outcomes
    validation: np.ndarray
    candidate: np.ndarray
    candidate_rate: float
    time: np.ndarray | None
    user: np.ndarray | None
    blocked: np.ndarray | None  # by the `blocked` rule
    notes: list[str]
    rows_read: int  # from `train` and `validation`, before any were skipped, unfolded or thinned
    file_rows: np.ndarray | None = None  # each row's place in the file, rising; None if the log has every row
    unobserved_rate: float = 1.0  # the share of the logged rows without a label that are left
    weight_unit: float = 1.0  # the table's weights were divided by this
    frontier: Frontier | None = None

    def __len__(self) -> int:
        return len(self.validation)

    def column(self, name: str) -> pa.ChunkedArray:
        with self._open() as file:
            column = file.read([name])[name]
        return column if self.file_rows is None else column.take(self.file_rows)

    def batches(self, rows: np.ndarray | None = None, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yields the features of all rows, or of the numbered `rows`, which must be in rising order."""
        places, size = self.file_rows if rows is None else self.places(rows), batch_rows(self.kinds)
        with self._open() as file:
            if places is None:
                yield from file.iter_batches(size, columns=columns)
                return
            starts = np.cumsum([0, *(self._footer.row_group(at).num_rows for at in range(file.num_row_groups))])
            groups = np.flatnonzero(np.diff(np.searchsorted(places, starts)))
            if not len(groups):
                return
            start = starts[groups[0]]
            for batch in file.iter_batches(size, range(groups[0], groups[-1] + 1), columns):
                own = places[slice(*np.searchsorted(places, [start, start + len(batch)]))] - start
                yield from (batch.take(own[first : first + size]) for first in range(0, len(own), size))
                start += len(batch)

    def take(self, rows: np.ndarray, *notes: str) -> Self:
        """Returns a log of the numbered `rows`, which must be in rising order, and adds the `notes` to it."""
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        arrays["file_rows"] = self.places(rows)
        return replace(self, **arrays, outcomes=self.outcomes.take(rows), notes=[*self.notes, *notes])

    @property
    def sampling_rate(self) -> np.ndarray:
        """For each row, the share of the rows of its kind that sampling has kept."""
        logged = np.where(
            self.outcomes.observed | self.outcomes.explored, np.float32(1), np.float32(self.unobserved_rate)
        )
        return np.where(self.candidate, np.float32(self.candidate_rate), logged)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Returns where the numbered rows stand in the file."""
        return rows if self.file_rows is None else self.file_rows[rows]

    def _open(self) -> pyarrow.parquet.ParquetFile:
        text = [name for name, kind in self.kinds.items() if kind in (Kind.CATEGORY, Kind.LIST)]
        return pyarrow.parquet.ParquetFile(self.path, metadata=self._footer, read_dictionary=text, pre_buffer=False)

    @cached_property
    def _footer(self) -> pyarrow.parquet.FileMetaData:
        return pyarrow.parquet.read_metadata(self.path)
