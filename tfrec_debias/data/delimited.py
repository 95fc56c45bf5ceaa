"""CSV and TSV files, as people save them. Every cell is read as text."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from tfrec_debias.errors import InputError

HEADER_BYTES = 1 << 20
OTHER_ENCODING = "Save the file as UTF-8, or name its encoding in data.encoding."
csv.field_size_limit(max(csv.field_size_limit(), HEADER_BYTES))


def fold(name: str) -> str:
    """Headers that differ only in letter case or in spaces are the same."""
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
                alike = sum(len(later) == len(row) for later, _ in rows[position:]) * (
                    2 * len(cells) > max(len(row), 2)
                )
                if (score := (len(cells & wanted), alike, bool(cells))) > best:
                    best, self._delimiter, self._skip, self.header = score, delimiter, line, row
        if any("\ufffd" in name for name in self.header) and not wanted <= set(map(fold, self.header)):
            raise InputError(f"{path} is not {encoding} text. {OTHER_ENCODING}")
        self._has_rows = len(start.splitlines()) > self._skip

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        """Leaves out the rows of bare delimiters with which a spreadsheet ends its file."""
        waiting = []
        for batch in self._batches(columns):
            waiting.append(batch)
            if len(batch) and any(column[-1].as_py().strip() for column in batch.columns):
                yield pa.Table.from_batches(waiting)
                waiting = []
        if waiting:
            table = pa.Table.from_batches(waiting)
            yield table[: max(len(table) - self._count_trailing_blanks(), 0)]

    def _count_trailing_blanks(self) -> int:
        """From the text itself, since the columns that are not read may hold values."""
        count = 0
        with io.TextIOWrapper(pa.input_stream(self._path), self._encoding, errors="replace") as lines:
            for line in lines:
                separators = line.count(self._delimiter)
                count = (
                    0 if line.replace(self._delimiter, "").strip() else count + (0 < separators == len(self.header) - 1)
                )
        return count

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if self._has_rows:
            yield from pyarrow.csv.open_csv(
                self._path,
                pyarrow.csv.ReadOptions(
                    skip_rows=self._skip, column_names=self.header, block_size=1 << 23, encoding=self._encoding
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(include_columns=columns, column_types=dict.fromkeys(columns, pa.string())),
            )
