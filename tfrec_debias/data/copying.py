"""Columns that go from a table to its scores unchanged, so that the two can be joined."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.kinds import BadValueError, refuse
from tfrec_debias.data.reader import Rows
from tfrec_debias.data.sources import Source
from tfrec_debias.errors import InputError, suggest

_FORMULA, _NUMBER = r"^\s*[=+\-@]", r"^\s*[+-][\d.eE+-]*\s*$"


class Copier:
    """Each column keeps the type of its first batch, which is text for a CSV file."""

    def __init__(self, source: Source, names: Sequence[str], taken: Collection[str], *, to_csv: bool) -> None:
        for name in names:
            if name in taken:
                raise InputError(f"{name!r} cannot be kept, since the model has an output of that name. Rename it.")
            if name not in source.columns:
                raise InputError(f"{source.name} has no column {name!r} to keep. {suggest(name, source.columns)}")
        self._names, self._to_csv = names, to_csv
        self._types: dict[str, pa.DataType] = {}

    def __call__(self, rows: Rows) -> dict[str, pa.Array]:
        return {name: self._copy(rows, name) for name in self._names}

    def _copy(self, rows: Rows, name: str) -> pa.Array:
        column = rows.batch.table[name]
        wanted = pa.string() if self._to_csv else self._types.setdefault(name, column.type)
        try:
            column = column.cast(wanted)
            if self._to_csv:
                runs = pc.and_not(*(pc.match_substring_regex(column, each) for each in (_FORMULA, _NUMBER)))
                refuse(column, runs, "would be a formula in a spreadsheet. Write the scores to a .parquet file.")
        except BadValueError as error:
            raise rows.error(name, error) from None
        except pa.ArrowException:
            raise InputError(
                f"{rows.batch.origin}: the {column.type} column {name!r} cannot be kept as {wanted}."
            ) from None
        return column
