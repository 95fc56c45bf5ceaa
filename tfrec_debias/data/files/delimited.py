"""Delimited text files, as people save them. Every cell is read as text."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrec_debias.data.cells.kinds import Notation
from tfrec_debias.data.files.headers import HEADER_BYTES, STAND_IN, find_layout, fold
from tfrec_debias.errors import InputError

OTHER_ENCODING = "Save the file as UTF-8, or name its encoding in data.encoding."


class Delimited:
    def __init__(self, path: Path, name: str, expected: Collection[str], notation: Notation) -> None:
        self._path, self._name, self._encoding = path, name, notation.encoding
        with pa.input_stream(path) as stream:
            start = stream.read(HEADER_BYTES).decode(self._encoding, errors="replace").removeprefix("\ufeff")
        if "\0" in start:
            raise InputError(f"{name} holds NUL bytes, so it is not {self._encoding} text. {OTHER_ENCODING}")
        layout = find_layout(start, name, expected, notation)
        self.delimiter, self._skip, self.header = layout.delimiter, layout.skipped_lines, layout.header
        has_all = expected and set(map(fold, expected)) <= set(map(fold, self.header))
        if any("\ufffd" in column for column in self.header) and not has_all:
            raise InputError(f"{name} is not {self._encoding} text. {OTHER_ENCODING}")
        self._has_rows = len(start.splitlines()) > self._skip

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        """Leaves out the rows of bare delimiters with which a spreadsheet ends its file."""
        places, first_row = [self.header.index(name) for name in columns], 0
        waiting: list[pa.RecordBatch] = []
        last = None
        for batch in filter(len, self._batches(places)):
            self._refuse_open_quotes(batch, first_row)
            first_row += len(batch)
            filled = _count_to_last_filled(batch)
            last = batch[:filled] if filled else last
            batch = batch.select(places).rename_columns(columns)
            if filled:
                yield pa.Table.from_batches([*waiting, batch[:filled]])
                waiting = []
            if filled < len(batch):
                waiting.append(batch[filled:])
        if last is not None and _ends_in_totals(last):
            row = first_row - sum(map(len, waiting))
            raise InputError(f"{self._name}, row {row} holds the totals of the rows above it. Delete it.")

    def _batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        """Reads every column, since any of them may show that a row is not blank or has swallowed other rows."""
        types = dict.fromkeys(map(str, range(len(self.header))), pa.binary())
        types |= dict.fromkeys(map(str, places), pa.string())
        if not self._has_rows:
            return
        is_long = len(self.delimiter.encode()) > 1
        with pa.input_stream(self._path) as stream:
            text = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
            yield from pyarrow.csv.open_csv(
                _with_stand_ins(text, self.delimiter.encode()) if is_long else text,
                pyarrow.csv.ReadOptions(skip_rows=self._skip, column_names=list(types), block_size=1 << 23),
                pyarrow.csv.ParseOptions(
                    delimiter=STAND_IN if is_long else self.delimiter,
                    quote_char=False if is_long else '"',
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=types),
            )

    def _refuse_open_quotes(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Raises if a cell's lines look like rows of the table, which is what an unclosed quote produces."""
        delimiter, width = self.delimiter.encode(), len(self.header) - 1
        for place, column in enumerate(batch.columns):
            if (text := column.buffers()[2]) and b"\n" in text.to_pybytes():
                rows = np.flatnonzero(pc.match_substring(column, "\n"))
                cells = (column[row].as_buffer().to_pybytes().splitlines() for row in rows)
                shapes = ([line.count(delimiter) for line in [first, *filter(None, rest)]] for first, *rest in cells)
                if len(rows) and all(
                    len(shape) > 1 and shape == [width - place, *[width] * (len(shape) - 2), place] for shape in shapes
                ):
                    raise InputError(
                        f"{self._name}, row {first_row + rows[0] + 1}, column {self.header[place]!r}: a quote opens "
                        "here and swallows the rows that follow. Remove it, or put the cell in quotes and double it."
                    )


def _count_to_last_filled(batch: pa.RecordBatch) -> int:
    if any(column[-1].as_py() for column in batch.columns):
        return len(batch)
    lengths = sum(pc.binary_length(column).to_numpy() for column in batch.columns)
    return int(np.flatnonzero(lengths).max(initial=-1)) + 1


def _with_stand_ins(stream: pa.NativeFile, delimiter: bytes) -> pa.NativeFile:
    unfinished = b""

    def replace(chunk: pa.Buffer) -> bytes:
        nonlocal unfinished  # a chunk may end within a delimiter
        lines, end, rest = (unfinished + chunk.to_pybytes()).rpartition(b"\n")
        whole, unfinished = (lines + end, rest) if len(chunk) else (unfinished, b"")
        return whole.replace(delimiter, STAND_IN.encode())

    return pa.TransformInputStream(stream, replace)


def _ends_in_totals(batch: pa.RecordBatch) -> bool:
    """Whether the last row calls itself a total, and has a number as large as the sum of those above it."""
    cells = (column[-1].as_buffer().to_pybytes().strip() for column in batch.columns)
    if not any(re.fullmatch(rb"(?i)(grand )?(totals?|sum):?", cell) for cell in cells):
        return False
    for column in batch.columns:
        text = column.cast(pa.binary()).to_pandas().str.decode("utf-8", "replace")
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
        if (numbers[:-1] > 0).sum() > 2 and numbers[-1] >= 0.999 * np.nansum(numbers[:-1]) > np.nanmax(numbers[:-1]):
            return True
    return False
