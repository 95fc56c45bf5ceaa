"""Plans an exploration: a chance of being shown for each blocked pair, and the intervals to expect."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit, logit

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.allocation import Allocation
from tfrec_debias.evaluation.assignment import assign_exploration
from tfrec_debias.evaluation.metrics import LEAST_ERROR, Z_90
from tfrec_debias.workflows.scoring.intervals import LEAST_RATE, group_errors
from tfrec_debias.workflows.scoring.pairs import SLICES, Pairs, add_up, in_order, rule_name
from tfrec_debias.workflows.scoring.tables import Scores

_BANDS = ("near", "middle", "far")
_OF_A_BAND = 0.5  # of its variance: a trend may turn, so a plan must not learn one band from the others alone


@dataclass(frozen=True)
class Plan:
    """What `Model.explore` returns.

    Attributes:
        rows: For each pair, its `explore_probability`; and whether it is `explored`, if keys were given.
        groups: For each group, its impressions, and its 90% interval now and as expected afterwards.
        margin: The wanted half-width of every group's interval, as a share of its rate.
        needed: The impressions that this takes, or None if even showing every pair would not do.
    """

    rows: pd.DataFrame
    groups: pd.DataFrame
    margin: float
    needed: int | None


class PlannedRows:
    """Hands out a plan's columns as if it scored each batch, so that they are written as scores are."""

    def __init__(self, plan: Plan) -> None:
        self._rows, self._done, self.outputs = plan.rows, 0, [*map(str, plan.rows)]

    def score(self, table: pa.Table) -> Scores:
        self._done += len(table)
        return {name: self._rows[name].to_numpy()[self._done - len(table) : self._done] for name in self.outputs}


def explore(
    pairs: Pairs,
    table: Any,
    notes: list[str],
    *,
    impressions: float | None,
    margin: float,
    keys: Sequence[str],
    salt: str,
) -> Plan:
    """`Model.explore` describes the arguments."""
    pairs.require_errors()
    for name, number in {"impressions": 1 if impressions is None else impressions, "margin": margin}.items():
        if not (isinstance(number, Real) and 0 < float(number) < np.inf):
            raise InputError(f"{name} must be a number above 0, got {number!r}.")
    sums, per_pair, ids = [], [], []
    for rows, terms in pairs.scan(table, notes, keys):
        terms = terms.rename(lambda each: each * len(_BANDS) // SLICES, level="slice")
        sums.append(add_up(terms))
        per_pair.append(terms[["impressions", "information", "cost"]])
        ids.append(pd.DataFrame({key: rows.get(key, Kind.CATEGORY).to_pandas() for key in keys}))
    strata, each = add_up(pd.concat(sums)), pd.concat(per_pair)
    views = each["impressions"].to_numpy()
    if (impressions or 0) > views.sum() or not views.any():
        raise InputError(
            f"The table's pairs can be shown only {views.sum():,.0f} times. Lower the impressions, or name a column "
            "of expected views if a pair comes up more than once."
        )
    groups = _Groups(strata, by_column=bool(pairs.by))
    information, cost = (each[name].to_numpy() / np.maximum(views, 1e-300) for name in ("information", "cost"))
    stratum = strata.index.get_indexer(each.index)
    allocation = Allocation(stratum, views, information, cost, groups.stratum_errors, groups.errors)
    needed = _budget_for(margin, allocation, groups)
    if impressions is None and needed is None:
        raise InputError(f"No exploration of these pairs brings every group within {margin:.0%}. Widen the margin.")
    chances = allocation.probabilities(impressions or needed or 1)
    result = pd.DataFrame({"explore_probability": chances.astype(np.float32)})
    if keys:
        drawn = assign_exploration(pd.concat(ids), result["explore_probability"], salt=salt)
        result.insert(0, "explored", drawn.astype(np.int8))
    spent = {"impressions": views * chances} | ({"cost": views * chances * cost} if pairs.cost is not None else {})
    spent = {name: np.bincount(groups.of_stratum[stratum], column) for name, column in spent.items()}
    summary = groups.summary(pairs.config.data.target.output, spent, allocation.variances(chances))
    return Plan(result.set_axis(table.index) if isinstance(table, pd.DataFrame) else result, summary, margin, needed)


class _Groups:
    """The groups whose rates are wanted: those of a column, or else each band of depth behind each rule."""

    def __init__(self, strata: pd.DataFrame, *, by_column: bool) -> None:
        names = [
            str(group) if by_column else rule_name(rule) + (f" {_BANDS[band]}" if side else "")
            for group, rule, _, side, band in strata.index
        ]
        self.of_stratum, self._names = pd.factorize(np.array(names, object))
        self._totals = strata.groupby(self.of_stratum).sum()
        self._rate = (self._totals["events"] / self._totals["trials"]).fillna(0).clip(LEAST_RATE, 1 - LEAST_RATE)
        shares = self._totals["events"] / max(strata["events"].sum(), 1e-300)
        errors = [
            group_errors(cells.groupby(level="rule").sum(), share)
            for (_, cells), share in zip(strata.groupby(self.of_stratum), shares, strict=True)
        ]
        self._now, self._lasting, _ = np.transpose(errors)
        # Each rule has causes of its own, and all share the level's.
        rule = pd.factorize(strata.index.get_level_values("rule"))[0]
        band = rule * len(_BANDS) + strata.index.get_level_values("slice")
        of_rule = strata.filter(like="rule_error").to_numpy()
        shared = (np.eye(rule.max() + 1)[rule][:, :, None] * of_rule[:, None]).reshape(len(rule), -1)
        alone = np.eye(band.max() + 1)[band] * np.linalg.norm(of_rule, axis=1)[:, None]
        own = np.hstack([np.sqrt(1 - _OF_A_BAND) * shared, np.sqrt(_OF_A_BAND) * alone])
        events = strata["events"].to_numpy() + 1e-300
        level = np.sqrt(np.maximum((strata["level_error"].to_numpy() / events) ** 2 - LEAST_ERROR**2, 1e-6))
        sums = np.column_stack([own, level * events])
        self.stratum_errors = sums / events[:, None]
        self.errors = pd.DataFrame(sums).groupby(self.of_stratum).sum().to_numpy()
        self.errors = self.errors / np.bincount(self.of_stratum, events)[:, None]

    def margins(self, variances: np.ndarray) -> np.ndarray:
        """Half of each interval's width, as a share of the rate, for the groups that have any pair to show."""
        lower, upper = self._interval(np.sqrt(variances + self._lasting**2))
        return ((upper - lower) / 2 / self._rate.to_numpy())[self._totals["events"] > 0]

    def summary(self, output: str, spent: dict[str, np.ndarray], variances: np.ndarray) -> pd.DataFrame:
        now, then = self._interval(self._now), self._interval(np.sqrt(variances + self._lasting**2))
        columns = {"pairs": self._totals["pairs"].to_numpy(int), **spent, output: self._rate.to_numpy()}
        columns |= dict(
            zip([f"{output}_lower", f"{output}_upper", "then_lower", "then_upper"], [*now, *then], strict=True)
        )
        return pd.DataFrame(columns, self._names).iloc[in_order(list(self._names))]

    def _interval(self, error: np.ndarray) -> np.ndarray:
        return expit(logit(self._rate.to_numpy()) + np.outer([-Z_90, Z_90], error))


def _budget_for(margin: float, allocation: Allocation, groups: _Groups) -> int | None:
    def excess(log_budget: float) -> float:
        variances = allocation.variances(allocation.probabilities(np.exp(log_budget)))
        return float(groups.margins(variances).max() - margin)

    least, most = np.log([1e-3, allocation.views.sum()])
    if excess(most) > 0:
        return None
    return 0 if excess(least) <= 0 else int(min(np.ceil(np.exp(brentq(excess, least, most, xtol=0.01))), np.exp(most)))
