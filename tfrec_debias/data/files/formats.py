"""The readers of one file or one table in memory, and which of them a file needs."""

import bz2
import glob
import lzma
import re
import shutil
import zipfile
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.data.cells.kinds import Notation
from tfrec_debias.data.files.delimited import Delimited
from tfrec_debias.data.files.stores import scratch_folder
from tfrec_debias.errors import InputError

_BATCH_CELLS = 1 << 23
_TEXT = (".csv", ".tsv", ".txt", ".dat", ".data", ".psv", ".tab")
_JSON, _RECORDS = (".jsonl", ".ndjson", ".json"), (".tfrecord", ".tfrecords")
_COLUMNAR = {".parquet": "parquet", ".pq": "parquet", ".orc": "orc", ".arrow": "ipc", ".feather": "ipc"}
_MAGIC = {b"PAR1": "parquet", b"ORC": "orc", b"ARROW1": "ipc"}
_SUFFIXES = (*_TEXT, *_COLUMNAR, *_JSON, *_RECORDS)


class Shard(Protocol):
    header: list[str]

    def read(self, columns: list[str]) -> Iterator[pa.Table | pa.RecordBatch]: ...


def has_known_suffix(path: Path) -> bool:
    return _suffix(path) in _SUFFIXES


def _suffix(path: Path) -> str:
    """Looks past a shard's number, a rotated log's and the compression."""
    return Path(re.sub(r"(-\d+-of-\d+|\.\d+)?(\.(gz|bz2|zst|lz4))?$", "", path.name.lower(), count=1)).suffix


def open_file(path: Path, name: str, expected: Collection[str], notation: Notation) -> Shard | None:
    """Returns None for a file that holds nothing. Hive gives its files no suffix, so the first bytes tell."""
    if not path.stat().st_size:
        return None
    suffix = _suffix(path)
    if suffix in _RECORDS:
        from tfrec_debias.data.files.tfrecord import Examples  # imports TensorFlow

        return Examples(path)
    with pa.input_stream(path) as stream:
        start = stream.read(8)
    magic = (kind for mark, kind in _MAGIC.items() if start.startswith(mark) and suffix not in _TEXT)
    if kind := next(magic, _COLUMNAR.get(suffix)):
        return _Parquet(path) if kind == "parquet" else _Columnar(path, kind)
    if suffix in _JSON or (not suffix and start.startswith(b'{"')):
        return _JsonLines(path)
    if suffix and suffix not in _TEXT:
        raise InputError(
            f"{name}: unknown file type. Name it with one of {', '.join(_SUFFIXES)}; "
            "or, if it is no part of the table, move it or give a glob that leaves it out."
        )
    return Delimited(path, name, expected, notation)


def unpack(path: Path) -> dict[str, Path]:
    """Returns the files in an archive by their names. A file that its reader can stream is returned as it is."""
    packing = path.suffix.lower()
    if packing in (".zip", ".xz") or (packing == ".bz2" and _suffix(path) in _JSON):
        return _unpacked(path.absolute(), path.stat().st_size, path.stat().st_mtime_ns)
    return {"": path}


@cache
def _unpacked(path: Path, *_state: int) -> dict[str, Path]:
    folder = scratch_folder()
    if path.suffix.lower() != ".zip":
        opener: Any = lzma.open if path.suffix.lower() == ".xz" else bz2.open
        with opener(path) as packed, (folder / path.stem).open("wb") as file:
            shutil.copyfileobj(packed, file)
        return {"": folder / path.stem}
    with zipfile.ZipFile(path) as archive:
        names = [name for name in sorted(archive.namelist()) if not re.search(r"(^|/)[._]|/$", name)]
        return {f"/{name}": Path(archive.extract(name, folder)) for name in names}


def batch_rows(columns: Collection[str]) -> int:
    return min(1 << 18, _BATCH_CELLS // max(len(columns), 1))


class Frame:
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


class ArrowTable:
    def __init__(self, table: pa.Table) -> None:
        self._table, self.header = table, table.column_names

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        step = batch_rows(columns)
        for start in range(0, len(self._table), step):
            yield self._table.select(columns).slice(start, step)


def without_views(table: pa.Table) -> pa.Table:
    """Polars holds text as views, which few of Arrow's functions take."""

    def ordinary(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_string_view(kind):
            return pa.large_string()
        if pa.types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, ordinary(kind.value_type), kind.ordered)
        is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        return pa.large_list(ordinary(kind.value_type)) if is_list and "string_view" in str(kind) else kind

    schema = pa.schema(field.with_type(ordinary(field.type)) for field in table.schema)
    return table if schema.equals(table.schema) else table.cast(schema)


class _Parquet:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.header = pyarrow.parquet.read_schema(path).names

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False, page_checksum_verification=True) as file:
            yield from file.iter_batches(batch_rows(columns), columns=columns)


class _Columnar:
    def __init__(self, path: Path, kind: str) -> None:
        import pyarrow.dataset

        self._dataset = pyarrow.dataset.dataset(path, format=kind)
        self.header = self._dataset.schema.names

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._dataset.to_batches(columns=columns, batch_size=batch_rows(columns), batch_readahead=1)


class _JsonLines:
    def __init__(self, path: Path) -> None:
        self._path = glob.escape(str(path))
        with connect() as database:
            keys = "SELECT DISTINCT json_keys(json) FROM read_ndjson_objects(?, hive_partitioning = false)"
            layouts = database.execute(keys, [self._path]).fetchall()
        self.header = list(dict.fromkeys(key for (layout,) in sorted(layouts) for key in layout))

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with connect() as database:
            query = "FROM read_json(?, format = 'newline_delimited', columns = ?, hive_partitioning = false)"
            result = database.sql(query, params=[self._path, dict.fromkeys(columns, "VARCHAR")])
            yield from result.to_arrow_reader(batch_rows(columns))


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    """Opens an in-memory DuckDB that never downloads an extension."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    database.execute("SET enable_progress_bar = false")
    return database
