"""Writes a table that arrives in batches."""

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tfrec_debias.errors import InputError


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in .csv or .parquet.")


def write_table(path: Path, schema: pa.Schema, batches: Iterable[pa.Table]) -> int:
    """Returns the number of rows. The file appears only once it is whole."""
    check_destination(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, rows = path.with_name(f".{path.name}.{os.getpid()}"), 0
    writer = pyarrow.csv.CSVWriter if path.suffix.lower() == ".csv" else pyarrow.parquet.ParquetWriter
    try:
        with writer(partial, schema) as file:
            for batch in batches:
                file.write_table(batch)
                rows += len(batch)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return rows
