"""Turns stored rows into checked columns, a batch at a time, through joins, derived columns and conversions."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.config import DataConfig, FeaturesConfig, Join
from tfrec_debias.config.loading import one_message
from tfrec_debias.data.cells.guesses import Guesses, evident_kind
from tfrec_debias.data.cells.kinds import STANDARD, BadValueError, Kind, Notation, convert, refuse_rounded_ids
from tfrec_debias.data.cells.vectors import VectorLengths
from tfrec_debias.data.files.sources import Batch, Source
from tfrec_debias.data.tables.expressions import Expression, ExpressionError
from tfrec_debias.data.tables.joins import SideTable
from tfrec_debias.errors import InputError, suggest

BLOCKED = "data.blocked or data.hide"
"""The name under which the region's rule is computed, like one more derived column."""


def notation_of(data: DataConfig) -> Notation:
    return Notation(**{name: getattr(data, name) for name in vars(STANDARD)})


def parse_notation(settings: Mapping[str, Any]) -> Notation:
    """Builds a notation from keywords, and checks them as a config would."""
    for name in settings.keys() - vars(STANDARD):
        raise InputError(f"Unknown setting {name!r}. {suggest(name, vars(STANDARD))}")
    with one_message("data"):
        return notation_of(DataConfig.model_validate({**settings, "train": "", "click": "any"}))


class Reader:
    """Gives any table the columns of a config.

    A column is derived if it can be, else taken from the table, else from the one side table that
    has it. `expression_kinds` holds the kind in which SQL sees each column. It is inferred from the
    training tables and stored with the model, so that an expression means the same at scoring time.
    """

    def __init__(
        self,
        names: Collection[str],
        *,
        joins: Sequence[Join] = (),
        derive: Mapping[str, str] | None = None,
        notation: Notation = STANDARD,
        side_notation: Notation | None = None,
        time: str | None = None,
        expression_kinds: Mapping[str, Kind] | None = None,
        pair_within: str | None = None,
        ids: Collection[str] = (),
        lists: Collection[str] = (),
        lacks_side_tables: bool = False,
    ) -> None:
        self.ids = {*ids, *(name for join in joins for name in join.key)}
        self._pair_within = pair_within  # users and items both carry this column, and agree on it
        self.notation, self._lacks_side_tables = notation, lacks_side_tables
        self.expression_kinds = dict(expression_kinds or {})
        self.expressions = {
            name: Expression(sql, name if name == BLOCKED else f"data.derive.{name}", notation.time_zone)
            for name, sql in (derive or {}).items()
        }
        self.lists = {*lists, *(name for expression in self.expressions.values() for name in expression.lists)}
        self.guesses = Guesses(self.expression_kinds)
        self.vector_lengths = VectorLengths()
        self._checked_ids: set[tuple[SideTable, str]] = set()
        self.expected = {
            *names,
            *(name for join in joins for name in [*join.key, join.as_of] if name),
            *(name for expression in self.expressions.values() for name in expression.columns),
        }
        self.side_tables = [SideTable(join, self.expected, side_notation or notation, time) for join in joins]

    @classmethod
    def for_config(
        cls,
        data: DataConfig,
        features: FeaturesConfig,
        expression_kinds: Mapping[str, Kind] | None = None,
        trained: DataConfig | None = None,
    ) -> Self:
        """Builds the reader of a config. Side tables keep the notation that the model was `trained` with."""
        roles = [data.user, data.item, data.time, data.weight, data.propensity, data.pair_within]
        roles += [column for _, column in data.outcomes]
        return cls(
            [*features.columns, *features.propensity_only, *filter(None, roles)],
            joins=data.join,
            derive={**data.derive, **({BLOCKED: data.rule} if data.rule else {})},
            notation=notation_of(data),
            side_notation=notation_of(trained or data),
            time=data.time,
            expression_kinds=expression_kinds,
            pair_within=data.pair_within,
            ids=[*features.categorical, *filter(None, [data.user, data.item])],
            lists=[name for name in features.listed if name not in data.derive],
            lacks_side_tables=bool(trained and trained.join and not data.join),
        )

    def open(self, table: Any, other_names: Collection[str] = ()) -> Source:
        return Source(table, {*self.expected, *other_names}, self.notation)

    def scan(self, source: Source, names: Collection[str], stored: Collection[str] = ()) -> Iterator[Rows]:
        """Yields the batches of `source`, with the columns needed to compute `names` and the `stored` ones."""
        unmatched: Counter[SideTable] = Counter()
        needed = self.inputs(names, source.columns, source.name)
        for batch in source.batches(list(dict.fromkeys([*needed, *stored]))):
            yield Rows(self, batch, unmatched)

    def inputs(self, names: Collection[str], stored: Collection[str], origin: str) -> list[str]:
        """Returns those of the `stored` columns that are needed to compute `names`."""
        needed = (column for name in names for column in self._inputs(name, stored, origin, ()))
        return list(dict.fromkeys(needed))

    def can_compute(self, name: str, stored: Collection[str]) -> bool:
        try:
            self.inputs([name], stored, "")
        except InputError:
            return False
        return True

    def require_derivable(self, log: Source, candidates: Source | None, *, continues: bool) -> None:
        """Raises if an expression lacks an input. Falling back on a stored column would hide a typo in training.

        An expression may be for the candidates alone. A run that `continues` another checks only those that it used.
        """
        for name, expression in self.expressions.items():
            if continues and not {_operand_key(each, (name,)) for each in expression.columns} <= {
                *self.expression_kinds
            }:
                continue
            if candidates and all(self.can_compute(column, candidates.columns) for column in expression.columns):
                continue
            for column in expression.columns:
                self._inputs(column, log.columns, log.name, (name,))

    def check_ids(self, side: SideTable, name: str) -> None:
        if (side, name) not in self._checked_ids:
            try:
                refuse_rounded_ids(side.table[name])
            except BadValueError as error:
                raise InputError(f"{side.name}, row {error.row + 1}, column {name!r}: {error}") from None
            self._checked_ids.add((side, name))

    def provider(
        self, name: str, stored: Collection[str], origin: str, pending: tuple[str, ...]
    ) -> Expression | SideTable | None:
        """Returns the expression or side table that gives a column, or None if the table itself holds it.

        `pending` names the derived columns being computed, so that `price: ln(price)` is no loop.
        """
        sides = [side for side in self.side_tables if name in side.columns]
        if name in self.expressions and name not in pending:
            try:
                for column in self.expressions[name].columns:
                    self._inputs(column, stored, origin, (*pending, name))
                return self.expressions[name]
            except InputError:
                if name not in stored:
                    raise
        if name in stored:
            return None
        if len(sides) > 1 and name != self._pair_within:
            raise InputError(f"Both {sides[0].name} and {sides[1].name} have a column {name!r}. Rename one.")
        if sides:
            return sides[0]
        known = [*stored, *(column for side in self.side_tables for column in side.columns)]
        purpose = f", which {pending[-1]!r} needs" if pending else ""
        advice = suggest(name, filter(None, known))
        if self._lacks_side_tables:
            advice += " If it is in a side table, join it first, or give the run folder, which holds those."
        raise InputError(f"{origin} has no column {name!r}{purpose}. {advice}")

    def _inputs(self, name: str, stored: Collection[str], origin: str, pending: tuple[str, ...]) -> list[str]:
        provider = self.provider(name, stored, origin, pending)
        if provider is None:
            return [name]
        if pending.count(name) > 1:
            raise InputError(f"{origin} has no column {name!r}, and the joins need it to find it.")
        parents = provider.needs if isinstance(provider, SideTable) else provider.columns
        return [column for parent in parents for column in self._inputs(parent, stored, origin, (*pending, name))]


class Rows:
    """One batch, whose columns are computed when asked for. `unmatched` counts keys that a join missed."""

    def __init__(self, reader: Reader, batch: Batch, unmatched: Counter[SideTable] | None = None) -> None:
        self.batch = batch
        self.unmatched = Counter() if unmatched is None else unmatched
        self._reader = reader
        self._stored = set(batch.table.column_names)
        self._derived: dict[Expression, pa.Array] = {}
        self._converted: dict[tuple[str, Kind, tuple[str, ...]], pa.Array] = {}
        self._positions: dict[SideTable, pa.Array] = {}

    def __len__(self) -> int:
        return len(self.batch.table)

    def without_blanks(self) -> Rows:
        """Drops the rows that are nothing but delimiters, which spreadsheets leave behind."""
        table = self.batch.table
        blank = pa.repeat(True, len(table))
        for column in table.columns:
            empty = pc.equal(column, "").fill_null(True) if column.type == pa.string() else column.is_null()
            if not pc.any(blank := pc.and_(blank, empty)).as_py():
                return self
        return self.filter(pc.invert(blank))

    def filter(self, kept: Any) -> Rows:
        return Rows(self._reader, self.batch.filter(kept), self.unmatched)

    def get(self, name: str, kind: Kind, pending: tuple[str, ...] = (), *, as_ids: bool = True) -> pa.Array:
        """Returns a column in the given kind. With `as_ids`, it refuses ids that a float has rounded."""
        provider = self._reader.provider(name, self._stored, self.batch.origin, pending)
        as_ids = as_ids and kind in (Kind.CATEGORY, Kind.LIST, Kind.INTEGER)
        if isinstance(provider, SideTable):
            if as_ids:
                self._reader.check_ids(provider, name)
            column = provider.column(name, kind).take(self.locate(provider, (*pending, name)))
            return column.fill_null("") if kind in (Kind.CATEGORY, Kind.LIST) else column
        if (key := (name, kind, pending)) not in self._converted:
            try:
                if as_ids:
                    refuse_rounded_ids(self._as_stored(name, pending))
                self._converted[key] = convert(self._as_stored(name, pending), kind, self._reader.notation)
            except BadValueError as error:
                raise self.error(name, error) from None
        return self._converted[key]

    def vectors(self, name: str) -> pa.Array:
        """Returns a column as vectors of its one length. A wrong length is reported in the table that holds it."""
        lengths, side = self._reader.vector_lengths, self._reader.provider(name, self._stored, self.batch.origin, ())
        if isinstance(side, SideTable):
            try:
                lengths.check(name, side.column(name, Kind.VECTOR))
            except BadValueError as error:
                raise InputError(f"{side.name}, row {error.row + 1}, column {name!r}: {error}") from None
        try:
            return lengths.padded(name, self.get(name, Kind.VECTOR))
        except BadValueError as error:
            raise self.error(name, error) from None

    def evident_kind(self, name: str, pending: tuple[str, ...] = ()) -> Kind | None:
        try:
            return evident_kind(self._as_stored(name, pending), self._reader.notation)
        except BadValueError as error:
            raise self.error(name, error) from None

    def revise_guesses(self) -> None:
        for name, pending in list(self._reader.guesses.operands.values()):
            with suppress(ExpressionError):
                self._expression_kind(name, pending)

    def error(self, name: str, error: BadValueError) -> InputError:
        row = self.batch.row_number(error.row)
        return InputError(f"{self.batch.origin}, row {row}, column {name!r}: {error}")

    def _as_stored(self, name: str, pending: tuple[str, ...]) -> pa.Array:
        provider = self._reader.provider(name, self._stored, self.batch.origin, pending)
        if not isinstance(provider, Expression):
            return (provider or self.batch).table[name]
        if provider not in self._derived:
            pending = (*pending, name)
            kinds = {column: self._expression_kind(column, pending) for column in provider.columns}
            inputs = {column: self.get(column, kind, pending) for column, kind in kinds.items()}
            try:
                self._derived[provider] = provider.evaluate(inputs, kinds, len(self))
            except ExpressionError as error:
                reasons = [why for column, why in self._reader.guesses.why_text.items() if column in kinds]
                if reasons and "VARCHAR" in str(error):
                    raise ExpressionError(f"{error} It sees a column as text: {reasons[0]}") from None
                raise
        return self._derived[provider]

    def _expression_kind(self, name: str, pending: tuple[str, ...]) -> Kind:
        guesses, key = self._reader.guesses, _operand_key(name, pending)
        if guesses.is_open(key):
            kind = Kind.LIST if name in self._reader.lists else self.evident_kind(name, pending)
            if kind is Kind.NUMBER and name in self._reader.ids:
                # As a float, the id 7 would turn into the text "7.0".
                values = convert(self._as_stored(name, pending), Kind.NUMBER, self._reader.notation)
                kind = Kind.INTEGER if pc.all(pc.equal(pc.floor(values), values)).as_py() else Kind.NUMBER
            if kind is Kind.CATEGORY:
                try:
                    self.get(name, Kind.NUMBER, pending)
                except InputError as error:
                    guesses.why_text[name] = str(error)
            guesses.operands[key] = name, pending
            has_words = kind is None and self.get(name, Kind.CATEGORY, pending).unique().to_pylist() != [""]
            guesses.revise(key, kind, has_words=has_words)
        return self._reader.expression_kinds[key]

    def locate(self, side: SideTable, pending: tuple[str, ...] = ()) -> pa.Array:
        if side not in self._positions:
            for key in side.key:
                self._reader.check_ids(side, key)
            keys = [self.get(key, Kind.CATEGORY, pending) for key in side.key]
            self._positions[side] = side.locate(keys, self.get(side.time, Kind.TIME, pending) if side.time else None)
            self.unmatched[side] += self._positions[side].null_count
        return self._positions[side]


def _operand_key(name: str, pending: tuple[str, ...]) -> str:
    return f"{name} before derive" if name in pending else name


def describe_misses(unmatched: Counter[SideTable], rows: int, origin: str) -> list[str]:
    """Returns a note for each join that missed keys."""
    return [
        f"{count:,} of {rows:,} rows of {origin} have no match in {side.name} on {', '.join(side.needs)}; "
        "its columns count as missing there."
        for side, count in unmatched.items()
        if count
    ]


def describe_counts(counts: Counter[str], origin: str) -> list[str]:
    return [f"{count:,} rows of {origin} {what}." for what, count in counts.items() if count]
