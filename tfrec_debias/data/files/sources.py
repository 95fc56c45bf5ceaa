"""Tables as streams of Arrow batches. Text files are read as text: nothing is guessed."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias._threads import ahead
from tfrec_debias.config.paths import Location, as_table
from tfrec_debias.data.cells.kinds import STANDARD, Kind, Notation, convert
from tfrec_debias.data.files.delimited import OTHER_ENCODING, Delimited
from tfrec_debias.data.files.formats import (
    ArrowTable,
    Frame,
    Shard,
    batch_rows,
    connect,
    open_file,
    to_arrow,
    unpack,
    without_views,
)
from tfrec_debias.data.files.headers import fold
from tfrec_debias.data.files.listing import Part, list_files, list_parts
from tfrec_debias.errors import InputError, first_line

__all__ = ["Batch", "Source", "batch_rows", "concatenate", "connect", "list_files", "to_arrow"]

MAX_COLUMNS = 20_000
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError)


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


class Source:
    """A table: a DataFrame, an Arrow table, a file, a glob or a folder.

    `expected` names columns that the caller may ask for. They mark the header of a text file, and
    they match headers that differ only in letter case or in spaces.
    """

    def __init__(self, table: Any, expected: Collection[str] = (), notation: Notation = STANDARD) -> None:
        self._shards: dict[str, Shard] = {}
        self._partitions: dict[str, dict[str, str]] = {}
        table = as_table(table)
        if isinstance(table, Location):
            self.name, parts = str(table), list_parts(table)
            for part in parts:
                self._open(part, expected, notation)
            if not self._shards:
                raise InputError(f"{self.name} is empty. It needs named columns and at least one row.")
        else:
            self.name = "the DataFrame" if isinstance(table, pd.DataFrame) else "the Arrow table"
            self._shards[self.name] = Frame(table) if isinstance(table, pd.DataFrame) else ArrowTable(table)
        for origin, shard in self._shards.items():
            if len(shard.header) > MAX_COLUMNS:
                raise InputError(f"{origin} has more than the limit of {MAX_COLUMNS:,} columns.")
        self._headers = {
            origin: _match([*shard.header, *self._partitions.get(origin, ())], expected)
            for origin, shard in self._shards.items()
        }
        self.columns = list(dict.fromkeys(name for header in self._headers.values() for name in header))

    def _open(self, part: Part, expected: Collection[str], notation: Notation) -> None:
        """Passes over the empty files that Spark and Hive write for a task without rows."""
        with _explained(part.name):
            members = unpack(part.path)
        for member, path in members.items():
            with _explained(origin := part.name + member):
                shard = open_file(path, origin, expected, notation)
            if shard and shard.header:
                partitions, own = part.partitions | Part(path, origin).partitions, set(map(fold, shard.header))
                self._shards[origin] = shard
                self._partitions[origin] = {key: value for key, value in partitions.items() if fold(key) not in own}

    @property
    def shared_columns(self) -> list[str]:
        """The columns that every file has."""
        return [name for name in self.columns if all(name in header for header in self._headers.values())]

    @property
    def delimiters(self) -> set[str]:
        return {shard.delimiter for shard in self._shards.values() if isinstance(shard, Delimited)}

    def no_rows_error(self) -> InputError:
        return InputError(f"{self.name} has no rows. It needs at least one below the header.")

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        for origin, shard in self._shards.items():
            header, partitions = self._headers[origin], self._partitions.get(origin, {})
            for name in columns:
                if name not in header:
                    raise InputError(f"{origin} has no column {name!r}, though other files of the table do.")
                if shard.header.count(header[name]) > 1:
                    raise InputError(f"{origin} has two columns named {name!r}. Rename or remove one.")
            stored = [header[name] for name in columns]
            in_file = [name for name in stored if name not in partitions] or shard.header[:1]  # it counts the rows
            first_row = 0
            with _explained(origin):
                for part in ahead(shard.read(in_file)):
                    if len(part):
                        cells = [pa.repeat(partitions[n], len(part)) if n in partitions else part[n] for n in stored]
                        yield Batch(without_views(pa.table(cells, names=columns)), origin, first_row)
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


@contextmanager
def _explained(origin: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, duckdb.Error, csv.Error, OSError, UnicodeError, *_DAMAGED_ARCHIVE) as error:
        reason = first_line(error)
        fix = f" {OTHER_ENCODING}" if re.search("utf-?8|codec", reason, re.IGNORECASE) else ""
        if "Malformed JSON" in reason:
            fix = " JSON Lines has one whole object on each line, and nothing else."
        raise InputError(f"{origin} cannot be read: {reason}{fix}") from None
