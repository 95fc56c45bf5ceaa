"""Infers the kind of a column whose role does not give one. It must hold for all training rows, in any order.

The first batch gives a guess, which is nearly always right and costs no pass of its own. Each later batch is checked
against it, and the tables are read again if one proves it wrong.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells import kinds
from tfrec_debias.data.cells.kinds import STANDARD, Kind, Notation

# Leading zeros, or about as many digits as a double holds. Epoch microseconds have 16, begin with 1 or 2, and fit.
_ID_DIGITS = r"^-?(0\d|(\d{17,}|[3-9]\d{15})$)"
MAX_CONFOUNDER_LEVELS = 64
"""A `propensity_only` column with more distinct numbers than this is taken as numeric."""


class WrongGuessError(Exception):
    """Rows were read in a kind that has now been corrected, so they must be read again."""


def evident_kind(column: pa.Array | pa.ChunkedArray, notation: Notation = STANDARD) -> Kind | None:
    """Returns the narrowest kind that holds every value without loss, or None if no cell is filled."""
    column = kinds.plain(column)
    if column.null_count == len(column):
        return None
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Kind.TIME
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return Kind.NUMBER
    if pa.types.is_nested(column.type):
        return Kind.LIST
    if not notation.time_pattern and _plainly_numbers(column):
        return Kind.NUMBER
    if not len(values := kinds.text_or_null(kinds.convert(column, Kind.CATEGORY).unique()).drop_null()):
        return None

    def all_match(pattern: str) -> bool:
        return pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py()

    if notation.time_pattern and not np.isnan(kinds.formatted_seconds(values, notation)).any():
        return Kind.TIME
    is_number = all_match(kinds.NUMBER_PATTERN.replace(r"\.", f"[.{notation.decimal}]"))
    if is_number and not pc.match_substring_regex(values, _ID_DIGITS).true_count:
        return Kind.NUMBER
    if all_match("^(true|false)$"):
        return Kind.FLAG
    return Kind.TIME if all_match(kinds.ISO_TIME_PATTERN) else Kind.CATEGORY


def _plainly_numbers(column: pa.Array) -> bool:
    """Recognises ordinary numbers without a regular expression, since every training batch is checked."""
    if not (pa.types.is_integer(column.type) or pa.types.is_string(column.type)):
        return False
    is_text = pa.types.is_string(column.type)
    try:
        largest = pc.max(pc.abs((kinds.blank_to_null(column) if is_text else column).cast(pa.float64()))).as_py()
    except pa.ArrowInvalid:
        return False
    if largest is None or not largest < 3e15:
        return False
    if not is_text:
        return True
    with_zeros = column.filter(pc.or_(pc.starts_with(column, "0"), pc.starts_with(column, "-0")))
    return not pc.match_substring_regex(with_zeros, _ID_DIGITS).true_count


def common_kind(first: Kind | None, second: Kind | None) -> Kind | None:
    """Returns the kind of a column whose two parts have these kinds. None stands for a part with no filled cell."""
    both = {first, second} - {None}
    if len(both) < 2:
        return first or second
    if both <= {Kind.INTEGER, Kind.NUMBER, Kind.FLAG}:
        return Kind.NUMBER
    if both == {Kind.TIME, Kind.NUMBER}:  # one file has timestamps, and another epoch times
        return Kind.TIME
    return Kind.LIST if Kind.LIST in both else Kind.CATEGORY


class Guesses:
    """Fills in `guessed`. A kind from a stored model is final, and the others can change only while `revisable`."""

    def __init__(self, guessed: dict[str, Kind]) -> None:
        self.revisable = False
        self.operands: dict[str, tuple[str, tuple[str, ...]]] = {}  # how to find the column behind each key
        self.why_text: dict[str, str] = {}
        self._kinds = guessed
        self._evident: dict[str, Kind | None] = {}
        self._levels: dict[str, set[str]] = {}

    def is_open(self, key: str) -> bool:
        if key not in self._kinds:
            return True
        return self.revisable and self._evident.get(key, Kind.CATEGORY) not in (Kind.CATEGORY, Kind.LIST)

    def revise(self, key: str, kind: Kind | None, *, has_words: bool) -> None:
        """Updates the kind of a column that SQL reads. Words such as NA are text, unless among numbers or times."""
        self._evident[key] = common_kind(self._evident.get(key), kind)
        is_text = has_words or self._kinds.get(key) is Kind.CATEGORY
        self._settle(key, self._evident[key] or (Kind.CATEGORY if is_text else Kind.NUMBER))

    def has_few_levels(self, name: str) -> bool:
        return len(self._levels.get(name, ())) <= MAX_CONFOUNDER_LEVELS

    def revise_confounder(self, name: str, kind: Kind | None, levels: pa.Array | None) -> None:
        """Updates a confounder's kind. `levels`, the batch's distinct values, are needed while it `has_few_levels`."""
        if levels is not None:
            self._levels.setdefault(name, set()).update(levels[: MAX_CONFOUNDER_LEVELS + 1].to_pylist())
        self._evident[name] = common_kind(self._evident.get(name), kind)
        numeric = self._evident[name] is Kind.NUMBER and not self.has_few_levels(name)
        self._settle(name, Kind.NUMBER if numeric else Kind.CATEGORY)

    def _settle(self, key: str, kind: Kind) -> None:
        earlier, self._kinds[key] = self._kinds.get(key, kind), kind
        if earlier is not kind:
            raise WrongGuessError
