"""Files and DataFrames as streams of Arrow batches. Text files are read as text: nothing is guessed."""

import csv
import glob
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias._threads import ahead
from tfrec_debias.config.paths import local_path
from tfrec_debias.data.cells.kinds import Kind, convert
from tfrec_debias.data.files.delimited import OTHER_ENCODING, Delimited, fold
from tfrec_debias.errors import InputError, first_line

_BATCH_CELLS = 1 << 23
MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class Batch:
    """Rows of one file, and where they stand in it."""

    table: pa.Table
    origin: str
    first_row: int = 0
    kept: np.ndarray | None = None  # if some rows are gone, where the others stood in the batch

    def filter(self, mask: Any) -> Batch:
        kept = np.flatnonzero(mask) if self.kept is None else self.kept[np.asarray(mask)]
        return Batch(self.table.filter(mask), self.origin, self.first_row, kept)

    def row_number(self, row: int) -> int:
        return self.first_row + (row if self.kept is None else self.kept[row]) + 1


class Shard(Protocol):
    header: list[str]

    def read(self, columns: list[str]) -> Iterator[pa.Table | pa.RecordBatch]: ...


class Source:
    """A table: a DataFrame, a file, a glob or a folder.

    `expected` names columns that the caller may ask for. They mark the header of a text file, and
    they match headers that differ only in letter case or in spaces.
    """

    def __init__(self, table: Any, expected: Collection[str] = (), encoding: str = "utf-8") -> None:
        self._shards: dict[str, Shard] = {}
        if isinstance(table, pd.DataFrame):
            self.name = "the DataFrame"
            self._shards[self.name] = _Frame(table)
        elif not isinstance(table, str | PathLike):
            raise InputError(f"A table must be a pandas DataFrame or a path, got a {type(table).__name__}.")
        else:
            self.name = str(table)
            for path in list_files(local_path(table)):
                with _explained(str(path)):
                    self._shards[str(path)] = _open(path, expected, encoding)
        for origin, shard in self._shards.items():
            if len(shard.header) > MAX_COLUMNS:
                raise InputError(f"{origin} has more than the limit of {MAX_COLUMNS:,} columns.")
        self._headers = {name: _match(shard.header, expected) for name, shard in self._shards.items()}
        self.columns = list(dict.fromkeys(name for header in self._headers.values() for name in header))

    def no_rows_error(self) -> InputError:
        return InputError(f"{self.name} has no rows. It needs at least one below the header.")

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        for origin, shard in self._shards.items():
            header = self._headers[origin]
            for name in columns:
                if name not in header:
                    raise InputError(f"{origin} has no column {name!r}, though other files of the table do.")
                if shard.header.count(header[name]) > 1:
                    raise InputError(f"{origin} has two columns named {name!r}. Rename or remove one.")
            stored = [header[name] for name in columns]
            first_row = 0
            with _explained(origin):
                for part in ahead(shard.read(stored)):
                    if len(part):
                        yield Batch(pa.table(part.select(stored).columns, names=columns), origin, first_row)
                    first_row += len(part)


def concatenate(parts: list[pa.Table]) -> pa.Table:
    """Stacks batches. Where shards disagree on a column's type it becomes text, which loses nothing."""
    columns = {}
    for name in parts[0].column_names:
        pieces = [part[name].combine_chunks() for part in parts]
        if len({piece.type for piece in pieces}) > 1:
            pieces = [convert(p, Kind.LIST if pa.types.is_nested(p.type) else Kind.CATEGORY) for p in pieces]
        columns[name] = pa.chunked_array(pieces)
    return pa.table(columns)


def _match(header: list[str], expected: Collection[str]) -> dict[str, str]:
    """Maps the name that the caller uses to the name in the file."""
    absent = {fold(name): name for name in set(expected).difference(header)}
    others = {absent.pop(fold(name), name.strip()): name for name in header if name not in expected}
    spelled = {stored: name for name, stored in others.items() if name not in header or name == stored}
    return {spelled.get(name, name): name for name in header}


def list_files(path: Path) -> list[Path]:
    """Lists every file of a table whatever its name, so that one of an unknown type is refused and not skipped."""
    if local_path(path).is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = {file for match in matches for file in _files_in(match)}
    if not files:
        raise InputError(
            f"{path}: no such table. Give a CSV, TSV, Parquet, JSON Lines or TFRecord file, a glob or a folder."
        )
    return sorted(files)


def _files_in(path: Path) -> list[Path]:
    """Skips names that begin with a point or an underscore, as the markers and checksums of Spark and Hive do."""
    if path.is_dir():
        return [file for entry in path.iterdir() if entry.name[0] not in "._" for file in _files_in(entry)]
    return [] if path.name[0] == "_" and _suffix(path) not in _FORMATS else [path]


def _suffix(path: Path) -> str:
    return Path(re.sub(r"(-\d+-of-\d+)?(\.(gz|bz2|zst))?$", "", path.name.lower())).suffix


def _open(path: Path, expected: Collection[str], encoding: str) -> Shard:
    if _suffix(path) not in _FORMATS:
        raise InputError(
            f"{path}: unknown file type. Name it with one of {', '.join(_FORMATS)}; "
            "or, if it is no part of the table, move it or give a glob that leaves it out."
        )
    kind, shard = _FORMATS[_suffix(path)], None
    if path.stat().st_size:
        shard = Delimited(path, expected, encoding) if kind is Delimited else kind(path)
    if not (shard and shard.header):
        raise InputError(f"{path} is empty. It needs named columns and at least one row.")
    return shard


@contextmanager
def _explained(origin: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, duckdb.Error, csv.Error, OSError, UnicodeError) as error:
        reason = first_line(error)
        fix = f" {OTHER_ENCODING}" if re.search("utf-?8|codec", reason, re.IGNORECASE) else ""
        raise InputError(f"{origin} cannot be read: {reason}{fix}") from None


def batch_rows(columns: Collection[str]) -> int:
    return min(1 << 18, _BATCH_CELLS // max(len(columns), 1))


class _Frame:
    def __init__(self, frame: pd.DataFrame) -> None:
        in_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = (frame.reset_index(in_index) if in_index else frame).rename(columns=str)
        self.header = list(self._frame.columns)

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        step = batch_rows(columns)
        for start in range(0, len(self._frame), step):
            rows = self._frame.iloc[start : start + step]
            yield pa.table({name: to_arrow(rows[name]) for name in columns})


def to_arrow(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed types, such as 7 beside "7"
        return pa.array(column.map(str, na_action="ignore"), from_pandas=True)


class _Parquet:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.header = pyarrow.parquet.read_schema(path).names

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False, page_checksum_verification=True) as file:
            yield from file.iter_batches(batch_rows(columns), columns=columns)


class _JsonLines:
    def __init__(self, path: Path) -> None:
        self._path = glob.escape(str(path))
        with connect() as database:
            keys = "SELECT DISTINCT json_keys(json) FROM read_ndjson_objects(?)"
            layouts = database.execute(keys, [self._path]).fetchall()
        self.header = list(dict.fromkeys(key for (layout,) in sorted(layouts) for key in layout))

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with connect() as database:
            query = "FROM read_json(?, format = 'newline_delimited', columns = ?, hive_partitioning = false)"
            result = database.sql(query, params=[self._path, dict.fromkeys(columns, "VARCHAR")])
            yield from result.to_arrow_reader(batch_rows(columns))


def _tfrecord(path: Path) -> Shard:
    from tfrec_debias.data.files.tfrecord import Examples  # imports TensorFlow

    return Examples(path)


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    """Opens an in-memory DuckDB that never downloads an extension."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    database.execute("SET enable_progress_bar = false")
    return database


_FORMATS: dict[str, Any] = {
    ".csv": Delimited,
    ".tsv": Delimited,
    ".txt": Delimited,
    ".parquet": _Parquet,
    ".pq": _Parquet,
    ".jsonl": _JsonLines,
    ".ndjson": _JsonLines,
    ".json": _JsonLines,
    ".tfrecord": _tfrecord,
    ".tfrecords": _tfrecord,
}
