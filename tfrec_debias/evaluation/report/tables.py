"""Prepares metrics for a reader: each population once, each metric beside its baseline, and none from a few labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfrec_debias.evaluation.estimates.estimators import PER_ROW, most_trusted
from tfrec_debias.evaluation.metrics import CONSTANT, Metrics
from tfrec_debias.evaluation.skill import fewest

FEWEST_FOR_AN_ORDER = 10
"""Labels of either kind. With fewer, a metric of the order is mostly noise."""
_CHANCE = {"auc": 0.5, "user_auc": 0.5, "gini": 0.0, "ks": 0.0, "lift": 1.0}
_OF_THE_ORDER = ("auc", "user_auc", "gini", "ks", "lift", "recall", "ndcg")


@dataclass(frozen=True)
class Population:
    """One output on one set of rows. `baselines` are a constant rate's, and `same` names sets with the same rows."""

    output: str
    rows: str
    values: Metrics
    baselines: Metrics
    is_too_small: bool
    same: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.output} on {self.rows}"


def populations(result: Mapping[str, Any], weighted_constant: float | None = None) -> list[Population]:
    """`weighted_constant` is a constant rate's log loss on the first of the propensity-weighted populations."""
    found: list[Population] = []
    for output, by_rows in result.items():
        seen: list[tuple[Metrics, Population]] = []
        for rows, metrics in by_rows.items() if output != "debiased" else ():
            if twin := next((population for other, population in seen if _repeats(metrics, other)), None):
                twin.same.append(rows)
                continue
            if rows.endswith("_weighted") and weighted_constant:
                metrics, weighted_constant = {CONSTANT + "log_loss": weighted_constant} | metrics, None
            found.append(_population(output, rows, metrics))
            seen.append((metrics, found[-1]))
    return found


def _population(output: str, rows: str, metrics: Metrics) -> Population:
    is_too_small = "positives" in metrics and fewest(metrics) < FEWEST_FOR_AN_ORDER
    values: Metrics = {
        name: value
        for name, value in metrics.items()
        if value is not None and not name.startswith(CONSTANT) and not (is_too_small and _kind(name) in _OF_THE_ORDER)
    }
    baselines = {name: metrics.get(CONSTANT + name, _CHANCE.get(_kind(name))) for name in values}
    return Population(output, rows, values, baselines | {"predicted_over_actual": 1.0}, is_too_small)


def _repeats(metrics: Metrics, other: Metrics) -> bool:
    """Equal weights change nothing but the rounding."""
    known = {name: value for name, value in metrics.items() if value is not None}
    return all(other.get(name) is not None and np.isclose(value, other[name] or 0) for name, value in known.items())


def _kind(metric: str) -> str:
    return metric.partition("_at_")[0]


def constant_estimates(debiased: Mapping[str, Any]) -> dict[str, float]:
    """Returns what the best constant rate would score, by the most trusted estimate of the mean rate."""
    if not (estimator := most_trusted(rates := debiased["estimates"].get("mean_rate", {}))):
        return {}
    rate = np.clip([rates[estimator]["value"]], 0, 1)
    return {metric: float(PER_ROW[metric](rate, rate)[0]) for metric in ("log_loss", "brier")} | {"auc": 0.5}
