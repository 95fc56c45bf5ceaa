"""Turns estimates into JSON values: intervals, differences between models, and the region's best and worst cases."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from tfrec_debias.evaluation.estimates.bootstrap import Draws, interval
from tfrec_debias.evaluation.estimates.estimators import PER_ROW, Estimates, estimate_all
from tfrec_debias.evaluation.estimates.weighted_table import WeightedTable
from tfrec_debias.evaluation.metrics import Metrics, effective_sample_size

Pair = dict[str, Any]
"""`first`, `second`, `metric` and `estimator`, with the `value`, `low` and `high` of first minus second."""

_MOST_FOR_ALL_PAIRS = 5


def summarize_estimates(
    table: WeightedTable,
    scores: Mapping[str, np.ndarray],
    *,
    imputed: np.ndarray | None = None,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
) -> dict[str, Any]:
    """Returns the estimates of each model in `scores`, and their differences. `bounds` belong to the first model."""
    models = estimate_all(table, scores, imputed)
    first, *others = models
    result: dict[str, Any] = {
        "rows": len(table.rows),
        "labelled_rows": int(table.observed.sum()),
        "effective_sample_size": effective_sample_size(table.label_weight),
        "region_share": table.region_share,
        "estimator": table.estimator,
        "estimates": _intervals(models[first]),
        "mean_prediction": _mean_prediction(table, scores[first]),
    }
    if bounds is not None and len(table.region):
        share, cases = table.region_share, _cases(table, scores[first], bounds)
        result["region"] = {"share": share, **cases}
        # Without the unlabelled rows, the table does not show how large a share the region is.
        if table.estimator == "dr":
            result["whole_space"] = {
                metric: {
                    name: (1 - share) * float(models[first][metric]["dr"][0]) + share * value
                    for name, value in ends.items()
                }
                for metric, ends in cases.items()
            }
    if others:
        result["others"] = {name: _intervals(models[name]) for name in others}
        result["pairs"] = pair_up([models], table.estimator)
    return result | {"notes": table.notes}


def point_values(estimates: Estimates, estimator: str) -> Metrics:
    """Returns the metrics that rank models, without their intervals."""
    return {"auc": None} | {metric: float(draws[0]) for (metric, _), draws in _ranked_by(estimates, estimator).items()}


def _ranked_by(estimates: Estimates, estimator: str) -> dict[tuple[str, str], Draws]:
    """Picks the metrics that rank models, each under `estimator` or, for the AUC, its nearest counterpart."""
    chosen = {
        "log_loss": estimator,
        "brier": estimator,
        "auc": estimator if estimator == "observed_only" else "weighted",
    }
    return {(metric, name): estimates[metric][name] for metric, name in chosen.items() if metric in estimates}


def pair_up(runs: Sequence[Mapping[str, Estimates]], estimator: str) -> list[Pair]:
    """Returns each pair's differences, averaged over `runs`. Beyond five models, each is paired with the first only."""
    ranked = [{name: _ranked_by(estimates, estimator) for name, estimates in run.items()} for run in runs]
    names = list(ranked[0])
    return [
        {"first": first, "second": second, "metric": key[0], "estimator": key[1]}
        | interval(np.mean([run[first][key] - run[second][key] for run in ranked], axis=0))
        for first, second in combinations(names, 2)
        if len(names) <= _MOST_FOR_ALL_PAIRS or first == names[0]
        for key in ranked[0][first]
        if all(key in run[first] for run in ranked)
    ]


def _intervals(estimates: Estimates) -> dict[str, dict[str, dict[str, float]]]:
    return {metric: {name: interval(draws) for name, draws in each.items()} for metric, each in estimates.items()}


def _mean_prediction(table: WeightedTable, score: np.ndarray) -> float:
    """Averages the scores over the same population that the best estimate of the mean rate describes."""
    weight = table.weight if table.estimator == "dr" else table.label_weight
    return float(np.average(score[table.rows], weights=weight))


def _cases(
    table: WeightedTable, score: np.ndarray, bounds: tuple[np.ndarray, np.ndarray]
) -> dict[str, dict[str, float]]:
    """Returns each metric's range in the region if the bounds hold. Being linear, it is extreme at their ends."""
    score, lower, upper = (column[table.region].astype(np.float64) for column in (score, *bounds))
    cases = {}
    for metric, per_row in PER_ROW.items():
        ends = np.sort([per_row(lower, score), per_row(upper, score)], axis=0)
        least, most = map(float, np.average(ends, axis=1, weights=table.region_weight))
        cases[metric] = {"best": most, "worst": least} if metric == "mean_rate" else {"best": least, "worst": most}
    return cases
