"""What the loaders of public data sets have in common."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.columns import require
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.reader import Reader, Rows
from tfrec_debias.errors import InputError


def find(folder: str | PathLike[str], names: list[str]) -> list[Path]:
    if missing := [name for name in names if not (Path(folder) / name).is_file()]:
        raise InputError(f"{folder} must hold {', '.join(missing)}, as the publisher distributes them.")
    return [Path(folder) / name for name in names]


def scan(path: Path, names: list[str]) -> Iterator[Rows]:
    reader, count = Reader(names), 0
    for rows in reader.scan(reader.open(path), names):
        count += len(filled := rows.without_blanks())
        yield filled
    if not count:
        raise InputError(f"{path} has no rows.")


def whole_numbers(rows: Rows, name: str, *, required: bool = True) -> pa.Array:
    column = rows.get(name, Kind.NUMBER)
    valid = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53)).fill_null(not required)
    require(rows, name, valid.to_numpy(zero_copy_only=False), "is not a whole number.")
    return column.cast(pa.int64())
