"""A sample from all of a table, as columns of text that remember where their cells came from."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.guesses import evident_kind
from tfrec_debias.data.cells.kinds import STANDARD, BadValueError, Kind, Notation, convert, text_or_null
from tfrec_debias.data.files.sources import Batch, Source
from tfrec_debias.errors import InputError

_MOST_ROWS, _MOST_BYTES, _LEAST_ROWS = 100_000, 1 << 25, 5_000


def words_of(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: pa.Array  # text, "" for missing
    where: Callable[[int], str]  # the file and the row of a cell
    is_list: bool = False  # stored as one, and now comma-separated
    key: Column | None = None  # for a side table's column, the log's column that it is joined on
    notation: Notation = STANDARD

    @cached_property
    def words(self) -> set[str]:
        return words_of(self.name)

    @cached_property
    def filled(self) -> pa.Array:
        """The distinct values, without words such as NA."""
        return text_or_null(self.values.unique()).drop_null()

    @cached_property
    def codes(self) -> np.ndarray:
        return self.values.dictionary_encode().indices.to_numpy()

    @cached_property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def kind(self) -> Kind | None:
        return Kind.LIST if self.is_list else evident_kind(self.filled, Notation(decimal=self.notation.decimal))

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.read(Kind.NUMBER).to_numpy(zero_copy_only=False)

    @property
    def is_whole(self) -> bool:
        return self.kind is Kind.NUMBER and not np.any(np.nan_to_num(self.numbers) % 1)

    def share(self, pattern: str) -> float:
        """The share of the filled cells that match."""
        cells = self.values.filter(pc.is_in(self.values, self.filled))
        return pc.match_substring_regex(cells, pattern).true_count / max(len(cells), 1)

    def read(self, kind: Kind, advice: str = "") -> pa.Array:
        try:
            return convert(self.values, kind, self.notation)
        except BadValueError as error:
            raise InputError(f"{self.where(error.row)}, column {self.name!r}: {error}{advice}") from None

    def reads_as(self, kind: Kind, **notation: str | None) -> bool:
        try:
            convert(self.filled, kind, replace(self.notation, **notation))  # type: ignore[arg-type]
        except BadValueError:
            return False
        return True

    def describes(self, other: Column | None) -> bool:
        """Whether it has one value for each of the other's, as a shop's rating has, and not by chance."""
        if other is None:
            return False
        first = np.unique(other.codes, return_index=True)[1]
        by_chance = (len(self.codes) - len(first)) * (1 - np.sum((np.bincount(self.codes) / len(self.codes)) ** 2))
        return bool(by_chance >= 10 and np.sum(self.codes != self.codes[first][other.codes]) <= 0.02 * by_chance)


@dataclass(frozen=True)
class Sample:
    name: str
    columns: list[Column]
    unreadable: list[str]
    table_rows: int
    delimiters: set[str]


def draw(source: Source, *, whole: bool = False) -> Sample:
    """Reads all rows once. Each is kept with the same chance, so that no file or day is left out."""
    names, random = [name for name in source.shared_columns if name], np.random.default_rng(0)
    held: list[tuple[Batch, np.ndarray]] = []
    rows, size, chance = 0, 0, 1.0
    for batch in source.batches(names):
        rows, size = rows + len(batch.table), size + batch.table.nbytes
        held.append((batch, random.random(len(batch.table))))
        wanted = np.clip(_MOST_BYTES * rows / (size + 1), _LEAST_ROWS, _MOST_ROWS)
        chance = 1.0 if whole else min(chance, wanted / rows)
        if chance < 1:
            held = [(each.filter(lots < chance), lots[lots < chance]) for each, lots in held if lots.min() < chance]
    if not held:
        raise source.no_rows_error()
    batches = [batch for batch, _ in held]
    starts = np.cumsum([0, *(len(batch.table) for batch in batches)])

    def where(row: int) -> str:
        place = np.searchsorted(starts, row, side="right") - 1
        return f"{batches[place].origin}, row {batches[place].row_number(row - starts[place])}"

    columns, unreadable = [], [name for name in source.columns if name and name not in names]
    for name in names:
        is_list = any(pa.types.is_nested(batch.table[name].type) for batch in batches)
        try:
            values = pa.concat_arrays([_as_text(batch.table[name], is_list) for batch in batches])
        except BadValueError:
            unreadable.append(name)
            continue
        if not is_list and _is_bracketed(values):
            values, is_list = convert(values, Kind.LIST), True
        columns.append(Column(name, values, where, is_list))
    return Sample(source.name, columns, unreadable, rows, source.delimiters)


def _as_text(cells: pa.ChunkedArray, is_list: bool) -> pa.Array:
    return convert(cells, Kind.LIST if is_list else Kind.CATEGORY).fill_null("")


def _is_bracketed(values: pa.Array) -> bool:
    """Whether these are lists as JSON or Python writes them. Ranges such as `[1,5)` are none."""
    filled = values.filter(pc.not_equal(values, ""))
    return len(filled) > 0 and not pc.and_(pc.starts_with(filled, "["), pc.ends_with(filled, "]")).false_count
