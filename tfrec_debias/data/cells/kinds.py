"""Strict conversion of a column, however it was stored, to the kind that its role needs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.times import EPOCH, SPREADSHEET, lookalike, serial_seconds

_NULL_MARKERS = r"NULL|NaN|nan|NaT|<NA>|\\N"  # only programs write these
_MISSING_WORDS = r"(?i:null|nan|none|na|n/a|#n/a|<na>|nat|\\n)"
NUMBER_PATTERN = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
ISO_TIME_PATTERN = r"^\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?$"
_DIGIT_DATE = r"^((19|20)\d\d[01]\d[0-3]\d|(19[7-9]|20\d)\d[01]\d[0-3]\d[0-2]\d([0-5]\d){0,2})$"
MAX_CELL_BYTES, MAX_LIST_ENTRIES = 100_000, 10_000
EPOCH_LIMIT = 10**11
"""An epoch time this large is in a unit that is a thousand times finer."""


def spellings(na_is_missing: bool) -> tuple[tuple[str, str], ...]:
    """Returns the RE2 rewrites that give a category one spelling. Tables and the served graph both apply them."""
    return (
        (r"^\s+|\s+$", ""),
        (r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1"),
        (f"^(?:{_MISSING_WORDS if na_is_missing else _NULL_MARKERS})$", ""),
        (r"^(?:True|TRUE)$", "true"),
        (r"^(?:False|FALSE)$", "false"),
    )


class Kind(StrEnum):
    CATEGORY = "category"  # text, "" for missing
    LIST = "list"  # comma-separated text
    VECTOR = "vector"  # lists of float32, null for missing
    NUMBER = "number"  # float, null for missing
    INTEGER = "integer"  # null for missing
    FLAG = "flag"  # boolean, null for missing
    TIME = "time"  # epoch seconds as float, null for missing


@dataclass(frozen=True)
class Notation:
    """How a table writes its values, where the table itself cannot show that. These are settings of `data`."""

    time_zone: str = "UTC"
    time_format: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    na_is_missing: bool = False
    columns: Sequence[str] | None = None
    delimiter: str | None = None

    @property
    def time_pattern(self) -> str | None:
        """The `time_format`, unless it is a word that says what plain numbers mean."""
        return None if self.time_format in (EPOCH, SPREADSHEET) else self.time_format


STANDARD = Notation()


class BadValueError(Exception):
    """A cell that cannot be read. The caller knows which file and column it is in."""

    def __init__(self, row: int, value: object, problem: str) -> None:
        super().__init__(f"{str(value)[:80]!r} {problem}")
        self.row = row


def refuse(column: pa.Array, bad: pa.Array, problem: str) -> None:
    """Raises for the first row in which `bad` is true."""
    if pc.any(bad).as_py():
        row = pc.index(bad, True).as_py()
        value = column[row].as_py()
        raise BadValueError(row, "" if value is None else value, problem)


def convert(column: pa.Array | pa.ChunkedArray, kind: Kind, notation: Notation = STANDARD) -> pa.Array:
    column = plain(column)
    try:
        if kind is Kind.TIME:
            return _to_time(column, notation)
        if kind is Kind.VECTOR:
            from tfrec_debias.data.cells.vectors import to_vectors  # it converts its entries through this function

            return to_vectors(column, notation)
        if kind in (Kind.CATEGORY, Kind.LIST):
            to_text = _to_category if kind is Kind.CATEGORY else _to_list
            return _within_limits(to_text(column, notation.na_is_missing), kind)
        return _CONVERTERS[kind](column if kind is Kind.INTEGER else _with_points(column, notation))
    except pa.ArrowException, TypeError:
        problem = f"has the type {column.type}, which cannot be read as a {kind}. Store it as UTF-8 text or a number."
        raise BadValueError(0, column[0].as_py(), problem) from None


def refuse_rounded_ids(column: pa.Array | pa.ChunkedArray) -> None:
    """Raises if ids are too large for the float that held them, since neighbouring ids have then merged."""
    column = plain(column)
    values = plain(column.flatten()) if _is_list(column) else column
    if pa.types.is_floating(values.type):
        limit = 2.0**24 if pa.types.is_float32(values.type) else 2.0**53
        rounded = pc.and_(pc.greater(pc.abs(values), limit), pc.is_finite(values))
    elif pa.types.is_string(values.type) and _may_hold_floats(values):
        # This is how pandas and spreadsheets write such floats. 2^53 has 16 digits, and begins with 9007.
        written = r"\d(\.\d+)?[eE]\+(1[1-9]|[2-9]\d)|(\d{17,}|9(00[89]|0[1-9]\d|[1-9]\d\d|007)\d{12})\.0"
        pattern = rf"(^|[\[,])\s*-?({written})\s*($|[\],])"
        distinct = values.unique()
        rounded = pc.is_in(values, distinct.filter(pc.match_substring_regex(distinct, pattern)))
    else:
        return
    if values is not column:
        rounded = pa.array(np.isin(np.arange(len(column)), pc.list_parent_indices(column).filter(rounded)))
    problem = "is too large for a float to hold its digits, so ids have merged. Export them as integers or as text."
    refuse(column, rounded, problem)


def _may_hold_floats(text: pa.Array) -> bool:
    """Scans the raw bytes, so that most columns need no regular expression."""
    characters = bytes(text.buffers()[2] or b"")
    return b"+" in characters or (b"." in characters and b".0" in characters)


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Returns the same values as one array of an ordinary Arrow type."""
    if isinstance(column, pa.ChunkedArray):
        # Combining copies, which a slice of lists needs: its entries would be those of the whole column.
        whole = column.num_chunks == 1 and not _is_list(column)
        column = column.chunk(0) if whole else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_null(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.string())
    if isinstance(column.type, pa.BaseExtensionType):  # UUIDs, and pandas's intervals and periods
        return pa.array(column.to_pandas().astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_float16(column.type) or (pa.types.is_decimal(column.type) and column.type.scale):
        return column.cast(pa.float64())
    return column


def _within_limits(text: pa.Array, kind: Kind) -> pa.Array:
    lengths = pc.binary_length(text)
    if (pc.max(lengths).as_py() or 0) >= MAX_LIST_ENTRIES:
        refuse(text, pc.greater(lengths, MAX_CELL_BYTES), f"is longer than the limit of {MAX_CELL_BYTES:,} bytes.")
        if kind is Kind.LIST:
            too_many = pc.greater_equal(pc.count_substring(text, ","), MAX_LIST_ENTRIES)
            refuse(text, too_many, f"has more than the limit of {MAX_LIST_ENTRIES:,} entries.")
    return text


def _with_points(column: pa.Array, notation: Notation) -> pa.Array:
    if notation.decimal == "." or not pa.types.is_string(column.type):
        return column
    grouped = pc.match_substring_regex(column, r"^\s*[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*$")
    refuse(column, grouped, 'may have points between its thousands. Remove them, or set data.decimal to ".".')
    return pc.replace_substring(column, ",", ".")


def _is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def blank_to_null(text: pa.Array) -> pa.Array:
    blank = pc.equal(text, "")
    return pc.if_else(blank, None, text) if blank.true_count else text


def text_or_null(column: pa.Array) -> pa.Array:
    """Returns text that is to be parsed as a number or a time. Empty cells and words such as NA become null."""
    return blank_to_null(_to_category(column, na_is_missing=True))


def _to_category(column: pa.Array, na_is_missing: bool = False) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("")
    encoded = column.dictionary_encode()
    values = encoded.dictionary
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):  # Arrow writes large whole numbers with an exponent
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        text = pc.coalesce(pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string()), text)
    if pa.types.is_timestamp(values.type):  # as a CSV file would have it
        text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    for pattern, replacement in spellings(na_is_missing):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return (column if text.equals(values) else text.take(encoded.indices)).fill_null("")


def _to_list(column: pa.Array, na_is_missing: bool) -> pa.Array:
    if _is_list(column):
        column = column.cast(pa.list_(column.type.value_type))
        entries = pa.ListArray.from_arrays(column.offsets, _to_category(plain(column.values), na_is_missing))
        return pc.binary_join(entries, ",")
    text = _to_category(column, na_is_missing)
    # JSON and pandas write a list as ["a", "b"], and NumPy as ['a' 'b'] or [1 2].
    text = pc.replace_substring_regex(text, r"'\s+'", "','")
    numbers = pc.match_substring_regex(text, r"^\[[\d\s]+\]$")
    text = pc.if_else(numbers, pc.replace_substring_regex(text, r"\s+", ","), text)
    bracketed = pc.match_substring_regex(text, r"^\[.*\]$")
    if not bracketed.true_count:
        return text
    entries = text
    for _ in ("odd", "even"):  # without quotes these are missing entries, and two in a row share a comma
        entries = pc.replace_substring_regex(entries, r"([\[,])\s*(?:None|null|nan)([,\]])", r"\1\2")
    entries = pc.replace_substring_regex(entries, r"""^\[['"]?|['"]?\]$|['"]?(,)\s*['"]?""", r"\1")
    return pc.if_else(bracketed, entries, text)


def _to_number(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        try:
            column = blank_to_null(column).cast(pa.float64())
        except pa.ArrowInvalid:
            text = text_or_null(column)
            text = pc.replace_substring_regex(pc.replace_substring_regex(text, "^true$", "1"), "^false$", "0")
            problem = 'is not a number. Write no separator or unit; for a decimal comma, set data.decimal to ",".'
            refuse(column, pc.invert(pc.match_substring_regex(text, NUMBER_PATTERN)), problem)
            column = text.cast(pa.float64())
    if not pa.types.is_float32(column.type):
        column = column.cast(pa.float64(), safe=False)
    nan = pc.is_nan(column)
    return pc.if_else(nan, None, column) if nan.true_count else column


def _has_no_letters(text: pa.Array) -> bool:
    return bool(np.frombuffer(text.buffers()[2] or b"", np.uint8).max(initial=0) <= ord("9"))


def _to_integer(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type) and _has_no_letters(column):  # Arrow would take 0x1F for a number
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    text = text_or_null(column)
    # R writes 100000 as 1e+05. From 1e11 on, the exponent may be a spreadsheet's, which has dropped digits.
    if (short := pc.match_substring_regex(text, r"^-?\d(\.\d+)?[eE]\+?(0?\d|10)$")).true_count:
        text = pc.if_else(short, _to_category(pc.if_else(short, text, None).cast(pa.float64())), text)
    problem = "is not a whole number, as the column's others are. Write them alike."
    refuse(column, pc.invert(pc.match_substring_regex(text, r"^-?\d{1,18}$")), problem)
    return text.cast(pa.int64())


def _to_flag(column: pa.Array) -> pa.Array:
    if pa.types.is_boolean(column.type):
        return column
    problem = "is not 0, 1, true or false. Turn the column into a condition with data.derive."
    try:
        number = _to_number(column)
    except BadValueError as error:
        raise BadValueError(error.row, column[error.row].as_py(), problem) from None
    refuse(column, pc.and_(pc.not_equal(number, 0), pc.not_equal(number, 1)), problem)
    return pc.equal(number, 1)


def _to_time(column: pa.Array, notation: Notation) -> pa.Array:
    time_zone = notation.time_zone
    if pa.types.is_temporal(column.type):
        return pa.array(_epoch_seconds(pd.to_datetime(column.to_pandas()), time_zone), from_pandas=True)
    encoded = column.dictionary_encode()
    text = text_or_null(encoded.dictionary)
    if notation.decimal == ",":  # a serial date has a fraction
        text = pc.replace_substring_regex(text, r"^(\d+),(\d+)$", r"\1.\2")
    is_date = pc.match_substring_regex(text, _DIGIT_DATE)
    is_epoch = pc.match_substring_regex(text, NUMBER_PATTERN)
    # Digits are YYYYMMDD and on to seconds only if every number reads so.
    if pc.all(is_date.filter(is_epoch), min_count=0).as_py():
        is_epoch = pc.and_not(is_epoch, is_date)
    elif pc.mean(is_date.filter(is_epoch)).as_py() >= 0.5:
        is_epoch = pc.and_not(is_epoch, is_epoch)  # a 0 among dates is a mistake, and makes no 1970 of them
    is_date = pc.and_not(is_date, is_epoch)
    seconds = pc.if_else(is_epoch, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        seconds = np.where(np.abs(seconds) >= EPOCH_LIMIT, seconds / 1000, seconds)

    written = pc.if_else(pc.or_(is_date, pc.match_substring_regex(text, ISO_TIME_PATTERN)), text, None)
    written = pc.replace_substring_regex(written, r"^(\d{8})(\d+)$", r"\1T\2")
    written = pc.replace_substring_regex(written, " UTC$", "Z")
    has_offset = pc.match_substring_regex(written, r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$")
    for rows, utc in ((has_offset, True), (pc.invert(has_offset), False)):
        if rows.true_count:
            parsed = pd.to_datetime(written.filter(rows).to_pandas(), format="ISO8601", errors="coerce", utc=utc)
            seconds[rows.fill_null(False).to_numpy(zero_copy_only=False)] = _epoch_seconds(parsed, time_zone)
    is_epoch = is_epoch.fill_null(False).to_numpy(zero_copy_only=False)
    if notation.time_format not in (None, EPOCH):
        if notation.time_pattern:
            stated = formatted_seconds(text, notation)
        else:
            clock = pd.to_datetime(pd.Series(serial_seconds(np.where(is_epoch, seconds, np.nan))), unit="s")
            stated = _epoch_seconds(clock, time_zone)
        seconds, is_epoch = np.where(np.isnan(stated), seconds, stated), is_epoch & np.isnan(stated)
    if notation.time_format != EPOCH and (likely := lookalike(text.filter(is_epoch))):
        problem = f'would be a time in 1970. Set data.time_format to "{likely}"; or to "{EPOCH}", if it counts seconds.'
        refuse(column, pa.array(is_epoch).take(encoded.indices), problem)
    # Years end with 9999, which is within ten times the limit.
    unread = pc.and_(text.is_valid(), pa.array(~(np.abs(seconds) < 10 * EPOCH_LIMIT)))
    problem = (
        "is not a time. Write it as 2024-05-31 18:30:00, as 20240531 or as epoch seconds; "
        'or give the order of day and month in data.time_format, as in "%d/%m/%Y %H:%M".'
    )
    refuse(column, unread.take(encoded.indices), problem)
    return pa.array(seconds, from_pandas=True).take(encoded.indices)


def formatted_seconds(text: pa.Array, notation: Notation) -> np.ndarray:
    """Returns epoch seconds, or NaN where the text does not follow `time_format`."""
    written = notation.time_pattern or ""
    parsed = pd.to_datetime(text.to_pandas(), format=written, errors="coerce", utc="%z" in written)
    return _epoch_seconds(parsed, notation.time_zone)


def _epoch_seconds(times: pd.Series, time_zone: str) -> np.ndarray:
    if times.dt.tz is None:
        summer_time = np.ones(len(times), bool)  # the first reading of an hour that occurs twice
        times = times.dt.tz_localize(time_zone, ambiguous=summer_time, nonexistent="shift_forward")
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


_CONVERTERS: dict[Kind, Callable[[pa.Array], pa.Array]] = {
    Kind.NUMBER: _to_number,
    Kind.INTEGER: _to_integer,
    Kind.FLAG: _to_flag,
}
