"""Finds the delimiter and the header of a text file from its first rows."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from tfrec_debias.data.cells.kinds import Notation
from tfrec_debias.errors import InputError

HEADER_BYTES = 1 << 20
STAND_IN = "\x1f"
"""Takes the place of a delimiter of several bytes, which neither Python's parser nor Arrow's takes."""
_DELIMITERS = (",", "\t", ";", "|", "\x01", "::")
_VALUE = re.compile(r"(?i)[+-]?[\d.,]*\d(e[+-]?\d+)?|\d+[-/.]\d+[-/.]\d+([ t]\d.*)?|true|false")
_MISSING = ("", "null", "nan", "na", "\\n")
csv.field_size_limit(max(csv.field_size_limit(), HEADER_BYTES))


class NoHeaderError(InputError):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(
            f"{name} has no header: its first row holds values. Name its {width} columns in data.columns, "
            "or for a side table in the join's `columns`."
        )
        self.name, self.width = name, width


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skipped_lines: int
    header: list[str]


def fold(name: str) -> str:
    """Returns a form of a header in which letter case and spaces make no difference."""
    return name.strip().casefold().replace(" ", "_")


def find_layout(start: str, name: str, expected: Collection[str], notation: Notation) -> Layout:
    """A file that has a header, or lacks the stated delimiter, is read as it is: tables to score often differ."""
    stated = notation.delimiter
    splits = {each: _rows(start, each) for each in ([stated] if stated and stated in start else _DELIMITERS)}
    wanted = {fold(each) for each in (*expected, *(notation.columns or ()))}
    layout, below = _likeliest_header(splits, wanted)
    named = {fold(cell) for cell in layout.header} & wanted
    if not layout.header:
        return layout
    if notation.columns:
        words = [cell for cell in named if not _VALUE.fullmatch(cell)]
        return layout if len(words) >= min(2, len(layout.header)) else _headerless(splits, name, notation.columns)
    if not named and len(layout.header) == 1 and re.search(r"[^\w.-]", layout.header[0].strip()):
        raise InputError(
            f"{name} has only the column {layout.header[0][:60]!r}. If it has more, name what stands between them "
            "in data.delimiter."
        )
    if not named and _holds_values(layout.header, below):
        raise NoHeaderError(name, len(layout.header))
    return layout


def _rows(start: str, delimiter: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of its last line."""
    if len(delimiter.encode()) > 1:
        text = io.StringIO(start.replace(delimiter, STAND_IN), newline="")
        reader = csv.reader(text, delimiter=STAND_IN, quoting=csv.QUOTE_NONE)
    else:
        reader = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter)
    return [(row, reader.line_num) for row in islice(reader, 20)]


def _likeliest_header(
    splits: dict[str, list[tuple[list[str], int]]], wanted: set[str]
) -> tuple[Layout, list[list[str]]]:
    """The first row that holds the most wanted columns; else the first well-filled one whose width most rows share."""
    best, layout, below = (0, 0, 0), Layout(",", 0, []), []
    for delimiter, rows in splits.items():
        for position, (row, line) in enumerate(rows):
            cells = [fold(cell) for cell in row if cell.strip()]
            alike = [later for later, _ in rows[position:] if len(later) == len(row)]
            mostly_filled = 2 * len(cells) > max(len(row), 2) or (len(row) == 2 and row[1] and not row[0])
            if (
                score := (len(wanted.intersection(cells)), len(alike) * bool(mostly_filled), bool(cells) * len(row))
            ) > best:
                best, layout, below = score, Layout(delimiter, line, row), alike[1:]
    return layout, below


def _holds_values(row: list[str], below: list[list[str]]) -> bool:
    """A header shows itself by a word above a column of numbers. Where all is text, values show by repeating."""
    if not below or [cell for cell in row if cell] == list(map(str, range(len(row) - (row[0] == "")))):  # as pandas
        return False
    columns = [[fold(cell) for cell in column if fold(cell) not in _MISSING] for column in zip(*below, strict=True)]
    pairs = [(fold(cell), column) for cell, column in zip(row, columns, strict=True) if fold(cell) not in _MISSING]
    above_numbers = [cell for cell, column in pairs if _are_values(column)]
    if above_numbers:
        # A column of hexadecimal ids may be mostly digits.
        return all(_is_value(cell) or re.fullmatch("[0-9a-f]{8,}", cell) for cell in above_numbers)
    return 2 * sum(cell in column for cell, column in pairs) > len(pairs)


def _are_values(cells: list[str]) -> bool:
    """One may be a unit, or a fault."""
    return sum(map(_is_value, cells)) >= max(len(cells) - 1, len(cells) // 2 + 1)


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.replace("_", " ")))


def _headerless(splits: dict[str, list[tuple[list[str], int]]], name: str, columns: Sequence[str]) -> Layout:
    widths = {delimiter: [len(row) for row, _ in rows if row] for delimiter, rows in splits.items()}
    delimiter = max(widths, key=lambda each: (widths[each].count(len(columns)), widths[each][0]))
    if len(columns) not in widths[delimiter]:
        raise InputError(
            f"{name} has no header, and {widths[delimiter][0]} cells in a row where data.columns names "
            f"{len(columns)}. Name each of them there, or check data.delimiter."
        )
    return Layout(delimiter, 0, list(columns))
