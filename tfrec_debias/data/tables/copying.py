"""Columns that go from a table to its scores unchanged, so that the two can be joined."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.kinds import BadValueError, Kind, convert, plain, refuse
from tfrec_debias.data.files.delimited import fold
from tfrec_debias.data.files.sources import Source
from tfrec_debias.data.tables.reader import Rows
from tfrec_debias.errors import InputError, suggest

_FORMULA, _NUMBER = r"^\s*[=+\-@]", r"^\s*[+-][\d.eE+-]*\s*$"


class Copier:
    """Copies columns from each batch. A column keeps the type of its first batch, or becomes text for a CSV file."""

    def __init__(self, source: Source, names: Sequence[str], taken: Collection[str], *, to_csv: bool) -> None:
        folded = {fold(name): name for name in source.columns}
        self.stored = {name: name if name in source.columns else folded.get(fold(name), "") for name in names}
        for name, stored in self.stored.items():
            if name in taken:
                raise InputError(f"{name!r} cannot be kept, since the model has an output of that name. Rename it.")
            if not stored:
                raise InputError(f"{source.name} has no column {name!r} to keep. {suggest(name, source.columns)}")
        self._to_csv = to_csv
        self._types: dict[str, pa.DataType] = {}

    def __call__(self, rows: Rows) -> dict[str, pa.Array]:
        return {name: self._copy(rows, stored) for name, stored in self.stored.items()}

    def _copy(self, rows: Rows, name: str) -> pa.Array:
        column = plain(rows.batch.table[name])
        wanted = pa.string() if self._to_csv else self._types.setdefault(name, column.type)
        if wanted == pa.string() and pa.types.is_floating(column.type):
            column = convert(column, Kind.CATEGORY)  # ids with a gap, which a cast would write with an exponent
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
