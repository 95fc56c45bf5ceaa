"""What the loaders of public data sets have in common."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from tfrec_debias.config.paths import local_path
from tfrec_debias.data.tables.reader import Reader, Rows
from tfrec_debias.errors import InputError


def find(folder: str | PathLike[str], names: list[str]) -> list[Path]:
    if missing := [name for name in names if not (local_path(folder) / name).is_file()]:
        raise InputError(f"{folder} must hold {', '.join(missing)}, as the publisher distributes them.")
    return [Path(folder) / name for name in names]


def scan(path: Path, names: list[str]) -> Iterator[Rows]:
    reader, count = Reader(names), 0
    for rows in reader.scan(reader.open(path), names):
        count += len(filled := rows.without_blanks())
        yield filled
    if not count:
        raise InputError(f"{path} has no rows.")
