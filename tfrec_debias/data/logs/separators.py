"""Lists that are written with another separator than the comma, each of which would be read as one category."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.tables.expressions import as_written
from tfrec_debias.errors import InputError

_SEPARATORS = "|;^\t\x01\x02"
_ALSO_IN_NAMES = " /#:"
_LEAST_SHARE, _REUSE = 0.01, 3


def refuse_other_separators(samples: Mapping[str, pa.Array]) -> None:
    """Raises if lists use another separator. `samples` holds some cells of each list column."""
    marks = {name: mark for name, cells in samples.items() if (mark := _other_separator(cells))}
    if marks:
        found = " and ".join(f"in {name!r} by {mark!r}" for name, mark in marks.items())
        derive = json.dumps({name: with_commas(name, mark) for name, mark in marks.items()}, ensure_ascii=False)
        raise InputError(
            f"Lists are split at commas, and the entries are separated {found}. Add this to data.derive: {derive}. "
            "If the mark belongs to the entries, replace it with '_' instead."
        )


def with_commas(name: str, mark: str) -> str:
    literal = f"'{mark}'" if mark.isprintable() else f"chr({ord(mark)})"
    return f"replace({as_written(name)}, {literal}, ',')"


def _other_separator(cells: pa.Array) -> str | None:
    cells = cells.filter(pc.not_equal(cells, ""))
    has_commas = pc.match_substring(cells, ",").true_count > _LEAST_SHARE * len(cells)
    entries = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(cells.unique(), ","))).unique()
    for mark in _SEPARATORS + ("" if has_commas else _ALSO_IN_NAMES):
        if pc.match_substring(cells, mark).true_count <= _LEAST_SHARE * len(cells):
            continue
        joined = entries.filter(pc.match_substring(entries, mark))
        pieces = pc.list_flatten(pc.split_pattern(joined, mark))
        if has_commas:  # the files of one table may differ, and then the pieces are entries elsewhere
            separates = 2 * pc.is_in(pieces, entries).true_count > len(pieces)
        else:
            numbers = np.all(pc.utf8_is_digit(pieces))
            separates = mark in _SEPARATORS or numbers or len(pieces) >= _REUSE * len(pieces.unique())
        if separates and len(joined):
            return mark
    return None
