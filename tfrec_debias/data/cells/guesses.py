"""The kinds of columns whose role does not give one. They must hold for all training rows, in whatever order.

The first batch gives a guess, which is nearly always right and costs no pass of its own. Each later batch is checked
against it, and the tables are read again if one proves it wrong.
"""

import pyarrow as pa

from tfrec_debias.data.cells.kinds import Kind

MAX_CONFOUNDER_LEVELS = 64
"""A `propensity_only` column with more distinct numbers than this is taken as numeric."""


class WrongGuessError(Exception):
    """Rows were read in a kind that has now been corrected, so they must be read again."""


def common_kind(first: Kind | None, second: Kind | None) -> Kind | None:
    """The kind of a column whose parts have these. None stands for a part with no filled cell."""
    kinds = {first, second} - {None}
    if len(kinds) < 2:
        return first or second
    if kinds <= {Kind.INTEGER, Kind.NUMBER, Kind.FLAG}:
        return Kind.NUMBER
    if kinds == {Kind.TIME, Kind.NUMBER}:  # one file has timestamps, and another epoch times
        return Kind.TIME
    return Kind.LIST if Kind.LIST in kinds else Kind.CATEGORY


class Guesses:
    """Fills in `kinds`. Those that it holds from a stored model are final, and so are all unless `revisable`."""

    def __init__(self, kinds: dict[str, Kind]) -> None:
        self.revisable = False
        self.operands: dict[str, tuple[str, tuple[str, ...]]] = {}  # how to find the column behind each key
        self.why_text: dict[str, str] = {}
        self._kinds = kinds
        self._evident: dict[str, Kind | None] = {}
        self._levels: dict[str, set[str]] = {}

    def is_open(self, key: str) -> bool:
        if key not in self._kinds:
            return True
        return self.revisable and self._evident.get(key, Kind.CATEGORY) not in (Kind.CATEGORY, Kind.LIST)

    def revise(self, key: str, kind: Kind | None, *, has_words: bool) -> None:
        """For a column that an expression reads. Words such as NA are text unless other cells are numbers or times."""
        self._evident[key] = common_kind(self._evident.get(key), kind)
        is_text = has_words or self._kinds.get(key) is Kind.CATEGORY
        self._settle(key, self._evident[key] or (Kind.CATEGORY if is_text else Kind.NUMBER))

    def has_few_levels(self, name: str) -> bool:
        return len(self._levels.get(name, ())) <= MAX_CONFOUNDER_LEVELS

    def revise_confounder(self, name: str, kind: Kind | None, levels: pa.Array | None) -> None:
        """`levels` are the batch's distinct categories, which are needed only while the column `has_few_levels`."""
        if levels is not None:
            self._levels.setdefault(name, set()).update(levels[: MAX_CONFOUNDER_LEVELS + 1].to_pylist())
        self._evident[name] = common_kind(self._evident.get(name), kind)
        numeric = self._evident[name] is Kind.NUMBER and not self.has_few_levels(name)
        self._settle(name, Kind.NUMBER if numeric else Kind.CATEGORY)

    def _settle(self, key: str, kind: Kind) -> None:
        earlier, self._kinds[key] = self._kinds.get(key, kind), kind
        if earlier is not kind:
            raise WrongGuessError
