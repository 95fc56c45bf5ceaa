"""IPS, SNIPS and DR estimates of each metric, and a weighted AUC.

With o for observed, w = 1 / propensity, e the metric at the label and ê the metric at the imputed rate:

    ips = mean(o w e)        snips = sum(o w e) / sum(o w)        dr = mean(ê + o w (e - ê))
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from tfrec_debias.evaluation.estimates import nuisance
from tfrec_debias.evaluation.estimates.bootstrap import Bootstrap, Draws
from tfrec_debias.evaluation.estimates.weighted_table import WeightedTable
from tfrec_debias.evaluation.metrics import cross_entropy

Estimates = dict[str, dict[str, Draws]]
"""The draws of one model, by metric and then by estimator."""

PER_ROW: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "log_loss": cross_entropy,
    "brier": lambda rate, score: rate * (1 - score) ** 2 + (1 - rate) * score**2,
    "mean_rate": lambda rate, _: rate,
}
"""Each metric's expectation for a row whose label has this rate. All are linear in the rate."""

MOST_TRUSTED_FIRST = ("dr", "snips", "ips", "weighted", "observed_only")


def most_trusted(estimators: Collection[str]) -> str | None:
    return next((estimator for estimator in MOST_TRUSTED_FIRST if estimator in estimators), None)


def estimate_all(
    table: WeightedTable, scores: Mapping[str, np.ndarray], imputed: np.ndarray | None = None
) -> dict[str, Estimates]:
    """Returns each model's estimates, all with the same imputed rates. The arrays cover every row of the table."""
    rates = {name: score[table.rows] for name, score in scores.items()}
    corrected = None
    if table.inverse is not None and table.propensity is not None and table.has_unobserved:
        if imputed is None:
            # A propensity that is logged only beside a label cannot help to impute the other rows.
            inputs = [*rates.values(), *([] if np.isnan(table.propensity).any() else [table.propensity])]
            group = table.bootstrap.group[table.rows]
            imputed = nuisance.impute(inputs, table.label, table.label_weight, group)
        else:
            imputed = imputed[table.rows].astype(np.float64)
        corrected = imputed + table.inverse * (table.label - imputed)  # by linearity, DR is the metric at this
    return {name: _estimate(table, rate.astype(np.float64), corrected) for name, rate in rates.items()}


def _estimate(table: WeightedTable, score: np.ndarray, corrected: np.ndarray | None) -> Estimates:
    bootstrap, observed = table.bootstrap, table.observed
    rows, label, plain = table.rows[observed], table.label[observed], table.weight[observed]
    weighted = None if table.inverse is None else table.label_weight[observed]
    population = bootstrap.total(table.weight, table.rows)
    result: Estimates = {}
    for metric, per_row in PER_ROW.items():
        values = per_row(label.astype(np.float64), score[observed])
        draws = result[metric] = {"observed_only": bootstrap.mean(values, plain, rows)}
        if weighted is not None:
            draws["snips"] = bootstrap.mean(values, weighted, rows)
        if weighted is not None and corrected is not None:
            with np.errstate(invalid="ignore"):
                draws["ips"] = bootstrap.total(weighted * values, rows) / population
                draws["dr"] = bootstrap.total(table.weight * per_row(corrected, score), table.rows) / population
    if label.any() and not label.all():
        level = np.unique(score[observed], return_inverse=True)[1]
        weights = {"observed_only": plain} | ({} if weighted is None else {"weighted": weighted})
        result["auc"] = {name: _auc(bootstrap, label, level, weight, rows) for name, weight in weights.items()}
    return result


def _auc(bootstrap: Bootstrap, label: np.ndarray, level: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> Draws:
    """Returns draws of the AUC. They are exact on the table and first-order on a resample, which saves sorting it.

    The AUC is the positives' mean share of negatives below them, and equally the negatives' of positives above.
    """
    positives, negatives = weight * label, weight * ~label

    def share_below(side: np.ndarray) -> np.ndarray:
        at_level = np.bincount(level, side) / side.sum()
        return (at_level.cumsum() - at_level / 2)[level]

    by_positives = bootstrap.mean(share_below(negatives), positives, rows)
    by_negatives = bootstrap.mean(1 - share_below(positives), negatives, rows)
    return (by_positives + by_negatives - by_positives[0]).clip(0, 1)
