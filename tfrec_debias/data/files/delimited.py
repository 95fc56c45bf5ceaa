"""CSV and TSV files, as people save them. Every cell is read as text."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrec_debias.errors import InputError

HEADER_BYTES = 1 << 20
OTHER_ENCODING = "Save the file as UTF-8, or name its encoding in data.encoding."
csv.field_size_limit(max(csv.field_size_limit(), HEADER_BYTES))


def fold(name: str) -> str:
    """Returns a form of a header in which letter case and spaces make no difference."""
    return name.strip().casefold().replace(" ", "_")


class Delimited:
    def __init__(self, path: Path, expected: Collection[str], encoding: str) -> None:
        self._path, self._encoding = path, encoding
        with pa.input_stream(path) as stream:
            start = stream.read(HEADER_BYTES).decode(encoding, errors="replace").removeprefix("\ufeff")
        if "\0" in start:
            raise InputError(f"{path} is not {encoding} text. {OTHER_ENCODING}")
        wanted = {fold(name) for name in expected}
        self._delimiter, self._skip, self.header = ",", 0, []
        best = (0, 0, 0)
        # The header is the first row that holds the most expected columns. Failing that, it is the
        # first that is mostly filled and whose width the most rows share.
        for delimiter in ",\t;|":
            reader = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter)
            rows = [(row, reader.line_num) for row in islice(reader, 20)]
            for position, (row, line) in enumerate(rows):
                cells = {fold(cell) for cell in row} - {""}
                mostly_filled = 2 * len(cells) > max(len(row), 2)
                alike = sum(len(later) == len(row) for later, _ in rows[position:]) if mostly_filled else 0
                if (score := (len(cells & wanted), alike, bool(cells))) > best:
                    best, self._delimiter, self._skip, self.header = score, delimiter, line, row
        if any("\ufffd" in name for name in self.header) and not wanted <= set(map(fold, self.header)):
            raise InputError(f"{path} is not {encoding} text. {OTHER_ENCODING}")
        self._has_rows = len(start.splitlines()) > self._skip

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        """Leaves out the rows of bare delimiters with which a spreadsheet ends its file."""
        places, first_row = [self.header.index(name) for name in columns], 0
        waiting: list[pa.RecordBatch] = []
        for batch in filter(len, self._batches(places)):
            self._refuse_open_quotes(batch, first_row)
            first_row += len(batch)
            filled = _count_to_last_filled(batch)
            batch = batch.select(places).rename_columns(columns)
            if filled:
                yield pa.Table.from_batches([*waiting, batch[:filled]])
                waiting = []
            if filled < len(batch):
                waiting.append(batch[filled:])

    def _batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        """Reads every column, since any of them may show that a row is not blank or has swallowed other rows."""
        types = dict.fromkeys(map(str, range(len(self.header))), pa.binary())
        types |= dict.fromkeys(map(str, places), pa.string())
        if self._has_rows:
            yield from pyarrow.csv.open_csv(
                self._path,
                pyarrow.csv.ReadOptions(
                    skip_rows=self._skip, column_names=list(types), block_size=1 << 23, encoding=self._encoding
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=types),
            )

    def _refuse_open_quotes(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Raises if a cell's lines look like rows of the table, which is what an unclosed quote produces."""
        delimiter, width = self._delimiter.encode(), len(self.header) - 1
        for place, column in enumerate(batch.columns):
            if (text := column.buffers()[2]) and b"\n" in text.to_pybytes():
                rows = np.flatnonzero(pc.match_substring(column, "\n"))
                cells = (column[row].as_buffer().to_pybytes().splitlines() for row in rows)
                shapes = ([line.count(delimiter) for line in [first, *filter(None, rest)]] for first, *rest in cells)
                if len(rows) and all(
                    len(shape) > 1 and shape == [width - place, *[width] * (len(shape) - 2), place] for shape in shapes
                ):
                    raise InputError(
                        f"{self._path}, row {first_row + rows[0] + 1}, column {self.header[place]!r}: a quote opens "
                        "here and swallows the rows that follow. Remove it, or put the cell in quotes and double it."
                    )


def _count_to_last_filled(batch: pa.RecordBatch) -> int:
    if any(column[-1].as_py() for column in batch.columns):
        return len(batch)
    lengths = sum(pc.binary_length(column).to_numpy() for column in batch.columns)
    return int(np.flatnonzero(lengths).max(initial=-1)) + 1
