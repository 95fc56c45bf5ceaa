"""Side tables, joined by lookup so that the rows of the log keep their number and order."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tfrec_debias.config import Join
from tfrec_debias.data.cells.kinds import BadValueError, Kind, Notation, convert, refuse
from tfrec_debias.data.files.sources import Source, concatenate, list_files
from tfrec_debias.data.files.writing import restrict
from tfrec_debias.errors import InputError, suggest


def combine_keys(parts: Sequence[pa.Array]) -> pa.Array:
    """Joins category columns into one text key, which is null where any part is missing."""
    return pc.binary_join_element_wise(*(pc.if_else(pc.equal(p, ""), None, p) for p in parts), "\x1f")


class SideTable:
    """A side table, held in memory. For dated snapshots, `time` is the log's column that `as_of` is compared with."""

    def __init__(self, join: Join, expected: Collection[str], notation: Notation, time: str | None) -> None:
        source = Source(join.table, expected, replace(notation, columns=join.columns, delimiter=join.delimiter))
        self.name = "the side DataFrame" if isinstance(join.table, pd.DataFrame) else source.name
        self.files = list_files(join.table)
        self.key, self.time = join.key, join.as_of and (time or join.as_of)
        self.needs = [*self.key, *filter(None, [self.time])]  # from the log
        self._as_of, self._notation = join.as_of, notation
        identifying = [*self.key, *filter(None, [join.as_of])]
        for name in identifying:
            if name not in source.columns:
                raise InputError(f"{self.name} has no key column {name!r}. {suggest(name, source.columns)}")
        self.columns = [name for name in source.columns if name and name not in identifying]
        parts = [batch.table for batch in source.batches(list(dict.fromkeys(identifying + self.columns)))]
        if not parts:
            raise InputError(f"{self.name} has no rows. Fill it or remove it from data.join.")
        self.table = concatenate(parts)
        self._used = [name for name in self.table.column_names if name in identifying or name in expected]
        self._converted: dict[tuple[str, Kind], pa.Array] = {}

    def column(self, name: str, kind: Kind, *, filled: pa.Array | None = None) -> pa.Array:
        """Returns a column in the given kind. `filled` marks the rows that must have a value."""
        if (name, kind) not in self._converted:
            try:
                column = convert(self.table[name], kind, self._notation)
                if filled is not None:
                    refuse(column, pc.and_(filled, column.is_null()), "is empty. Give every snapshot a time.")
            except BadValueError as error:
                raise InputError(f"{self.name}, row {error.row + 1}, column {name!r}: {error}") from None
            self._converted[name, kind] = column
        return self._converted[name, kind]

    def locate(self, keys: Sequence[pa.Array], times: pa.Array | None = None) -> pa.Array:
        """Returns each key's row in this table, or null. Among snapshots it takes the latest up to that time."""
        distinct, moments, places, rows = self._index
        key = _number(combine_keys(keys), distinct)
        if times is None:
            return pa.array(rows[key], mask=key < 0)
        moment = np.searchsorted(moments, times.fill_null(-np.inf).to_numpy(), side="right") - 1
        place = np.searchsorted(places, key * len(moments) + moment, side="right") - 1
        return pa.array(rows[place], mask=(place < 0) | (places[place] // len(moments) != key))

    @cached_property
    def _index(self) -> tuple[pd.Index, np.ndarray, np.ndarray, np.ndarray]:
        """The distinct keys, the distinct times, the sorted codes of (key, time), and the row of each code."""
        keys = combine_keys([self.column(name, Kind.CATEGORY) for name in self.key])
        rows = np.flatnonzero(keys.is_valid())
        if not len(rows):
            raise InputError(f"{self.name} has no row with a whole key {', '.join(self.key)}.")
        times = np.zeros(len(keys))
        if self._as_of:
            times = self.column(self._as_of, Kind.TIME, filled=keys.is_valid()).to_numpy(zero_copy_only=False)
        key, distinct = pd.factorize(keys.to_numpy(zero_copy_only=False)[rows])
        moments, moment = np.unique(times[rows], return_inverse=True)
        order = np.argsort(places := key * len(moments) + moment, kind="stable")
        if len(repeated := rows[order[1:]][np.diff(places[order]) == 0]):
            value = keys[repeated[0]].as_py().replace("\x1f", ", ")
            which = f" of one {self._as_of}" if self._as_of else ""
            raise InputError(
                f"{self.name}: the key {', '.join(self.key)} = {value!r} is on more than one row{which}. "
                "Keep one row for each key, or name the column that tells them apart in `key` or in `as_of`."
            )
        return pd.Index(distinct, dtype=object), moments, places[order], rows[order]

    def save(self, path: Path) -> None:
        """Writes the columns that the config uses, with no permission that the source files lack."""
        with path.open("xb") as file:
            restrict(path, self.files)
            pyarrow.parquet.write_table(self.table.select(self._used), file)


def _number(keys: pa.Array, distinct: pd.Index) -> np.ndarray:
    """Returns each key's place among the `distinct` ones, or -1. The index reuses its hash table for each batch."""
    encoded = keys.dictionary_encode(null_encoding="encode")
    known = distinct.get_indexer(pd.Index(encoded.dictionary.to_numpy(zero_copy_only=False), dtype=object))
    return known[encoded.indices.to_numpy()]
