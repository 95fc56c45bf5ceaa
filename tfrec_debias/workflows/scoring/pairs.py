"""Scores a table of blocked pairs, and gives each row's part in the sums of `whatif` and `explore`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tfrec_debias.config import Config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import numbers, require
from tfrec_debias.data.tables.reader import Rows
from tfrec_debias.errors import InputError
from tfrec_debias.serving import signatures
from tfrec_debias.workflows.scoring.intervals import error_sums
from tfrec_debias.workflows.scoring.tables import Scoring

TOTAL = "(all)"
SLICES = 9
"""A rule's rows are cut into this many slices of depth, which hold equal shares of its rows in the log."""

Amount = str | float | None
"""A column's name, or one number for all rows."""


@dataclass(frozen=True)
class Pairs:
    """What a table's rows stand for. A row is one impression, unless `impressions` says otherwise."""

    config: Config
    scoring: Scoring
    by: str | None = None
    impressions: Amount = None
    value: Amount = None
    cost: Amount = None

    def __post_init__(self) -> None:
        outputs = self.scoring.graph.outputs
        if "lower" not in outputs:
            raise InputError(f"This needs bounds, and {self.config.method.name} gives none. Train with extradebias.")
        if self.impressions and self.config.data.target.needs_click and "ctr" not in outputs:
            raise InputError("This model was trained on clicked rows alone, so it cannot turn impressions into clicks.")
        for name in ("impressions", "value", "cost"):
            amount = getattr(self, name)
            if not (isinstance(amount, str | None) or (isinstance(amount, Real) and 0 <= float(amount) < np.inf)):
                raise InputError(f"{name} must be the name of a column or a number of 0 or more, got {amount!r}.")

    @property
    def has_errors(self) -> bool:
        return signatures.WITH_ERRORS in getattr(self.scoring.graph, "signatures", ())

    @property
    def has_value(self) -> bool:
        return self.value is not None or "value" in self.scoring.graph.outputs

    def require_errors(self) -> None:
        if not self.has_errors:
            raise InputError("This model does not know its rules and their errors. Train it anew, with extradebias.")

    def scan(self, table: Any, notes: list[str], others: Sequence[str] = ()) -> Iterator[tuple[Rows, pd.DataFrame]]:
        """Yields each batch with its terms, which are indexed by `group`, `rule`, `edge`, `side` and `slice`.

        All columns add up, except `outwards`: the row's value of its rule's `edge`, times the `side` that is blocked.
        """
        target, scoring = self.config.data.target, self.scoring
        scoring = replace(scoring, graph=scoring.graph.with_errors()) if self.has_errors else scoring  # type: ignore[attr-defined]
        columns = [each for each in (self.by, self.impressions, self.value, self.cost) if isinstance(each, str)]
        ends, rows = {"": target.output, "_lower": "lower", "_upper": "upper"}, None
        for rows, scores in scoring.predict(table, notes, [*columns, *others]):
            # A conversion rate is per click, so a pair counts for as many clicks as it is expected to get.
            shown, zeros = _amounts(rows, self.impressions), np.zeros(len(rows))
            ctr = scores.get("ctr_unblocked", scores.get("ctr", 1))  # in format 1, ctr is as if nothing were blocked
            trials = shown * ctr if target.needs_click else shown
            terms = {
                "pairs": zeros + 1,
                "extrapolated": scores.get("extrapolated", zeros).astype(np.float64),
                "impressions": shown,
                "trials": trials,
                "cost": shown * _amounts(rows, self.cost),
                "information": trials * scores[target.output] * (1 - scores[target.output]),
                "outwards": scores.get("edge_side", zeros) * scores.get("edge_value", zeros),
            }
            terms |= {f"events{end}": trials * scores[output] for end, output in ends.items()}
            value = scores.get("value", 1) if self.value is None else _amounts(rows, self.value)
            terms |= {f"revenue{end}": terms[f"events{end}"] * value for end in ends}
            terms |= error_sums(scores, terms["events"]) if self.has_errors else {}
            keys = {
                "group": rows.get(self.by, Kind.CATEGORY).to_numpy(zero_copy_only=False) if self.by else zeros,
                **{name: scores.get(name, np.full(len(rows), b"", object)) for name in ("rule", "edge")},
                "side": scores.get("edge_side", zeros),
                "slice": np.minimum(scores.get("depth", zeros) * SLICES, SLICES - 1).astype(int),
            }
            yield rows, pd.DataFrame(terms, pd.MultiIndex.from_arrays(list(keys.values()), names=list(keys)))
        if rows is None:
            raise InputError("The table has no rows. It needs one for each blocked pair.")


def add_up(terms: pd.DataFrame, levels: Sequence[str] | None = None) -> pd.DataFrame:
    """Joins the rows that agree on these levels of the index, or on all."""
    groups = terms.groupby(level=list(levels or terms.index.names))
    return groups.sum().assign(outwards=groups["outwards"].max())


def rule_name(rule: bytes) -> str:
    return f"({rule.decode() or 'no rule'})"


def in_order(names: Sequence[Any]) -> np.ndarray:
    """The order that puts sorted names which are numbers by their value."""
    return np.argsort(pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").to_numpy(), kind="stable")


def _amounts(rows: Rows, amount: Amount) -> np.ndarray:
    if not isinstance(amount, str):
        return np.full(len(rows), 1.0 if amount is None else amount, np.float64)
    amounts = numbers(rows, amount).astype(np.float64)
    require(rows, amount, np.isfinite(amounts) & (amounts >= 0), "is not an amount of 0 or more.")
    return amounts
