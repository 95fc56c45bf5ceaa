"""How the table writes its numbers, lists and times."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.kinds import NUMBER_PATTERN, Kind, Notation, formatted_seconds
from tfrec_debias.data.cells.times import lookalike
from tfrec_debias.workflows.init.draft import flow, question
from tfrec_debias.workflows.init.sample import Column

LIST_WORDS = {"tag", "tags", "ids", "list", "history", "hist", "seq", "genres", "categories", "keywords"}
_WITH_COMMA, _THOUSANDS = r"^[+-]?\d+(,\d+)?([eE][+-]?\d+)?$", r"^[+-]?(0|[1-9]\d{0,2}(,\d{3})?)$"
_GROUPED = r"(\d+|\d{1,3}([,.' \x{a0}\x{202f}’]\d{3})+)([.,]\d+)?"  # noqa: RUF001
_FORMATTED = rf"^[(+\x{{2212}}-]?\p{{Sc}}?[\s\x{{a0}}]?-?{_GROUPED}[\s\x{{a0}}]?[\p{{Sc}}%]?[)-]?$"
_NUMBER = NUMBER_PATTERN.replace(r"\.", "[.,]")
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_DATES = (
    *(order.replace("/", mark) for order in _ORDERS for mark in "/-"),
    *("%d.%m.%Y", "%d.%m.%y", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def with_decimal_commas(columns: list[Column], delimiters: set[str]) -> list[Column]:
    """Returns the columns that show a decimal comma. `3,17` may also be a list, and `1,234` a thousand and more."""
    likely = [
        column
        for column in columns
        if not column.is_list
        and pc.match_substring(column.filled, ",").true_count
        and column.share(_WITH_COMMA) >= _nearly_all(column)
        and not column.words & LIST_WORDS
        and (";" in delimiters or not _repeats_its_entries(column, ","))
    ]
    if likely and all(column.share(_THOUSANDS) == 1 for column in likely):
        row = pc.index(pc.match_substring(likely[0].values, ","), True).as_py()
        raise question(
            f"{likely[0].where(row)}, column {likely[0].name!r}: is the comma in {likely[0].values[row].as_py()!r} a "
            "decimal mark? If it parts thousands, save the file without it.",
            "data.decimal=,",
        )
    return likely


def refuse_spoiled_numbers(column: Column) -> None:
    """Names the cell that keeps a column from being numbers, which would otherwise all become categories."""
    if column.kind is Kind.CATEGORY and (_has_stray_cells(column) or _has_units_or_groups(column)):
        answer = f"features.categorical={flow([column.name])}"
        column.read(Kind.NUMBER, f" {question('Mend the file. Or is it a category?', answer)}")


def _has_stray_cells(column: Column) -> bool:
    """Words among whole numbers may be ids like the rest, unless a spreadsheet or a row of units put them there."""
    if not 0.5 <= (plain := column.share(_NUMBER)) < 1:
        return False
    is_odd = pc.and_not(pc.is_in(column.values, column.filled), pc.match_substring_regex(column.values, _NUMBER))
    has_fractions = column.share(r"^[+-]?\d*\.\d+$") > 0.1 or (
        column.notation.decimal == "," and plain >= 0.98 and column.share(",") > 0.5 and not column.words & LIST_WORDS
    )
    is_unit = is_odd[0].as_py() and is_odd.true_count == 1 and plain >= _nearly_all(column)
    return bool(is_unit or column.share(r"^#[A-Z/0]+[!?]$|^Err:") or (has_fractions and len(column.filled) > 24))


def _has_units_or_groups(column: Column) -> bool:
    if len(column.filled) <= 24 or column.share(_FORMATTED) < 1:
        return False
    are_ids = column.share(r"^0\d") or column.share(r"^\d+$") == 1
    is_list = column.words & LIST_WORDS or any(_repeats_its_entries(column, mark) for mark in ", ")
    return bool(column.share(r"[\p{Sc}%]") or not (are_ids or is_list))


def _nearly_all(column: Column) -> float:
    """The share of the cells that must fit. Even a short table may have one stray cell."""
    return max(0.8, min(0.98, 1 - 1.5 / len(column.values)))


def _repeats_its_entries(column: Column, mark: str) -> bool:
    """Whether the same values stand first and later in the cells, as in lists and not in numbers."""
    pieces = pc.split_pattern(column.filled, mark, max_splits=1)
    first = set(pc.list_element(pieces, 0).to_pylist())
    later = set(pc.list_flatten(pc.split_pattern(pc.list_flatten(pc.list_slice(pieces, 1)), mark)).to_pylist())
    return not any(re.match(r"0\d", each) for each in later) and len(first & later) > 0.5 * len(first | later)


def list_separator(column: Column) -> str | None:
    """Returns the mark that makes lists of the cells. Entries recur, while the halves of `[1,5)` or a name do not."""
    if column.is_list:
        return ","
    for mark in ",|^;\x02\x01\t ":
        if pc.match_substring(column.filled, mark).true_count <= 0.01 * len(column.filled):
            continue
        entries = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(column.filled, mark)))
        distinct, mean_length = len(entries.unique()), len(entries) / len(column.filled)
        if mark == " ":
            is_list = len(entries) >= 3 * distinct or not pc.match_substring_regex(entries, NUMBER_PATTERN).false_count
        else:
            is_list = distinct < len(column.filled) or mean_length >= 3 or bool(column.words & LIST_WORDS)
        if is_list:
            return mark
    return None


def vector_lengths(column: Column, mark: str) -> set[int]:
    """The lengths of the lists if they hold floats, and otherwise none."""
    lists = pc.split_pattern(column.filled, mark)
    entries = pc.utf8_trim_whitespace(pc.list_flatten(lists[:200]))
    entries = entries.filter(pc.not_equal(entries, ""))
    are_numbers = not pc.match_substring_regex(entries, NUMBER_PATTERN).false_count
    if not (are_numbers and pc.match_substring_regex(entries, r"\.|[eE]-").true_count):
        return set()
    return set(pc.list_value_length(lists).to_pylist())


def time_formats(column: Column) -> list[str | None]:
    """Returns each `time_format` under which the column holds times. None stands for those that need no setting."""
    if column.kind is Kind.NUMBER:
        likely = lookalike(pc.replace_substring(column.filled, ",", "."))
        is_plain = np.nanmin(column.numbers) > 1e7 and column.reads_as(Kind.TIME, time_format=None)
        # 20031012 is a day in 2003, or an hour in 2020.
        return [likely] if likely and ("hour" in column.words or not is_plain) else [None] * bool(is_plain)
    if column.kind not in (Kind.TIME, Kind.CATEGORY):
        return []
    if column.reads_as(Kind.TIME, time_format=None) and (column.kind is Kind.TIME or column.share(r"^1\d{18}$") == 1):
        return [None]
    fitting = [each for each in map("".join, product(_DATES, _CLOCKS)) if _fits(column.filled, each)]
    readings = {formatted_seconds(column.filled, Notation(time_format=each)).tobytes(): each for each in fitting}
    return list(readings.values())


def _fits(cells: pa.Array, written: str) -> bool:
    """No log is of the future, which tells 31/05/24 from a day in 2031."""
    with suppress(ValueError):
        datetime.strptime(cells[0].as_py(), written)
        seconds = formatted_seconds(cells, Notation(time_format=written))
        return bool(np.all(seconds < (np.inf if "%Y" in written else datetime.now().timestamp() + 366 * 86_400)))
    return False
