"""Rules over encoded features: evaluated on arrays and in the graph, and printed as SQL."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.data.files.sources import connect
from tfrec_debias.data.tables.expressions import quote
from tfrec_debias.extrapolation.ranges import MARGIN
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.layout import Layout
from tfrec_debias.features.tokens import is_concealed

_UNKNOWN = "<unknown>"


@dataclass(frozen=True)
class Threshold:
    """A numeric feature is above, or below, `cut`. The first blocked value seen is `nearest`. Both are scaled."""

    feature: int
    above: bool
    cut: float
    nearest: float

    def holds(self, features: Mapping[str, Any], layout: Layout) -> Any:
        values = features["dense"][:, self.feature]
        beyond = values > self.cut if self.above else values < self.cut
        if layout.numeric[self.feature] in layout.flagged:
            return beyond & ~Missing(self.feature).holds(features, layout)
        return beyond

    def describe(self, encoder: Encoder) -> str:
        """Shows the roundest number that splits the rows as the cut does."""
        last_event = self.cut - MARGIN if self.above else self.cut + MARGIN
        last, first = (encoder.numeric.unscale(self.feature, scaled) for scaled in (last_event, self.nearest))
        half_gap = abs(first - last) / 2
        rounding = min(half_gap / 2, 1e-5 * max(abs(first), abs(last)))
        roundings = (round((first + last) / 2, digits) + 0.0 for digits in range(-38, 46))
        value = next((x for x in roundings if abs(x - (first + last) / 2) <= half_gap + rounding), last)
        operator = (">" if self.above else "<") + "=" * (abs(value - first) <= rounding)
        return f"{_name(encoder.layout.numeric[self.feature])} {operator} {value}"


@dataclass(frozen=True)
class Missing:
    """A numeric feature is missing."""

    feature: int

    def holds(self, features: Mapping[str, Any], layout: Layout) -> Any:
        return features["dense"][:, layout.flag_of(layout.numeric[self.feature])] > 0

    def describe(self, encoder: Encoder) -> str:
        return f"{_name(encoder.layout.numeric[self.feature])} IS NULL"


@dataclass(frozen=True)
class OneOf:
    """A categorical feature, or some entry of a list, is one of `ids`; or, if `negated`, is not."""

    field: int
    ids: tuple[int, ...]
    negated: bool = False

    def holds(self, features: Mapping[str, Any], layout: Layout) -> Any:
        ids = features["ids"][:, layout.slots_of(self.field)]
        if isinstance(ids, np.ndarray):
            found = np.isin(ids, self.ids).any(axis=1)
        else:
            found = tf.reduce_any(ids[:, :, None] == np.array(self.ids, np.int32), axis=[1, 2])
        return ~found if self.negated else found

    def describe(self, encoder: Encoder) -> str:
        field, values = encoder.layout.fields[self.field], self._literals(encoder)
        listed = ", ".join(values[:10]) + (f", ... {len(values) - 10} more" if len(values) > 10 else "")
        if field.is_list:
            return f"{_name(field.name)} {'LACKS' if self.negated else 'HAS'} {listed}"
        return self._compared(_name(field.name), listed)

    def to_sql(self, encoder: Encoder) -> str | None:
        """None for a calendar feature, which is no column, and for ids without a name."""
        field, values = encoder.layout.fields[self.field], self._literals(encoder)
        if not encoder.vocabulary(field.name) or _UNKNOWN in values:
            return None
        name, listed = _name(field.name), ", ".join(values)
        if field.is_list:
            return f"{'NOT ' * self.negated}list_has_any({name}, [{listed}])"
        # SQL sees an empty cell as NULL, which no comparison matches.
        has_gaps = encoder.statistics.categorical[field.name].missing and self.negated != ("''" in values)
        return self._compared(f"coalesce({name}::VARCHAR, '')" if has_gaps else name, listed)

    def _compared(self, column: str, listed: str) -> str:
        if len(self.ids) == 1:
            return f"{column} {'<>' if self.negated else '='} {listed}"
        return f"{column} {'NOT IN' if self.negated else 'IN'} ({listed})"

    def _literals(self, encoder: Encoder) -> list[str]:
        vocabulary = encoder.vocabulary(encoder.layout.fields[self.field].name)

        def literal(index: int) -> str:
            if index < 0 or (vocabulary and is_concealed(vocabulary.tokens[index])):
                return _UNKNOWN
            return "'" + vocabulary.tokens[index].replace("'", "''") + "'" if vocabulary else str(index)

        return sorted(literal(int(row - encoder.layout.first_rows[self.field] - 1)) for row in self.ids)


Condition = Threshold | Missing | OneOf
Rule = tuple[Condition, ...]


def matches(rules: Sequence[Rule], features: Mapping[str, Any], layout: Layout) -> Any:
    """Which rows meet every condition of some rule. Takes arrays or tensors."""
    ids = features["ids"]
    found = np.zeros(len(ids), bool) if isinstance(ids, np.ndarray) else tf.zeros(tf.shape(ids)[:1], tf.bool)
    for rule in rules:
        meets = rule[0].holds(features, layout)
        for condition in rule[1:]:
            meets = meets & condition.holds(features, layout)
        found = found | meets
    return found


def to_json(rule: Rule, layout: Layout) -> list[dict[str, Any]]:
    """Ids are counted from their field's first row, which moves as vocabularies grow."""
    return [vars(_shifted(condition, layout, -1)) for condition in rule]


def key_of(rule: Rule, layout: Layout) -> int:
    """A number under which a warm start finds what an earlier run knew about the rule."""
    return zlib.crc32(json.dumps(to_json(rule, layout)).encode())


def from_json(stored: Sequence[Mapping[str, Any]], layout: Layout) -> Rule:
    kinds = (OneOf if "ids" in each else Threshold if "cut" in each else Missing for each in stored)
    return tuple(_shifted(kind(**each), layout, 1) for kind, each in zip(kinds, stored, strict=True))


def _shifted(condition: Condition, layout: Layout, sign: int) -> Condition:
    if not isinstance(condition, OneOf):
        return condition
    return replace(condition, ids=tuple(int(row + sign * layout.first_rows[condition.field]) for row in condition.ids))


def describe(rule: Rule, encoder: Encoder) -> str:
    return " AND ".join(sorted(condition.describe(encoder) for condition in rule))


def to_sql(rule: Rule, encoder: Encoder) -> str | None:
    """The rule as a condition for `data.blocked`, if it can be written as one."""
    conditions = [each.to_sql(encoder) if isinstance(each, OneOf) else each.describe(encoder) for each in rule]
    return " AND ".join(sorted(filter(None, conditions))) if all(conditions) else None


def _name(column: str) -> str:
    return column if re.fullmatch(r"[A-Za-z_]\w*", column) and column.lower() not in _keywords() else quote(column)


@cache
def _keywords() -> set[str]:
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    with connect() as database:
        return {word for (word,) in database.execute(query).fetchall()}
