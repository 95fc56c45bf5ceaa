"""Writes files that appear only once they are whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tfrec_debias.errors import InputError


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in .csv or .parquet.")


def write_table(path: Path, schema: pa.Schema, batches: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    check_destination(path)
    writer, rows = pyarrow.csv.CSVWriter if path.suffix.lower() == ".csv" else pyarrow.parquet.ParquetWriter, 0
    with _replacing(path) as partial, writer(partial, schema) as file:
        for batch in batches:
            file.write_table(batch)
            rows += len(batch)
    return rows


def write_text(path: Path, text: str) -> None:
    with _replacing(path) as partial:
        partial.write_text(text, "utf-8")


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
