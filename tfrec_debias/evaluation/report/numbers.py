"""Computes the numbers behind a report's charts, as JSON values. Every weight must be positive."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import pairwise_distances_argmin_min

from tfrec_debias.evaluation.calibration import fit_platt
from tfrec_debias.evaluation.metrics import lifts

Columns = dict[str, list[Any]]
_BINS, _QUANTILES, _DISTANCE_BINS = 24, 10, 6
_LIFT_PERCENTS = (5, 10, 15, 20, 30, 40, 50, 60, 80, 100)
_Z_95 = 1.96


def _stored(**columns: Any) -> Columns:
    """Rounds to five digits, which is more than a chart can show."""
    return {name: [float(f"{x:.5g}") if np.isfinite(x) else None for x in column] for name, column in columns.items()}


def histograms(samples: Mapping[str, tuple[np.ndarray, np.ndarray]], *, log: bool = False) -> Columns | None:
    """Bins each sample of values and weights on the same edges. Returns None if all the values are alike."""
    filled = {name: sample for name, sample in samples.items() if len(sample[0])}
    pooled = np.concatenate([values for values, _ in filled.values()]).astype(np.float64)
    # A linear axis would give most of its length to a few outliers, which the last bin takes instead.
    high = pooled.max() if log else np.quantile(pooled, 0.998)
    low = pooled.min()
    if high <= low * 1.001:
        return None
    edges = (np.geomspace if log else np.linspace)(low, high, _BINS + 1)
    shares = {
        name: np.bincount(np.searchsorted(edges[1:-1], values, "right"), weight, _BINS) / weight.sum()
        for name, (values, weight) in filled.items()
    }
    return _stored(edges=edges, **shares)


def rates_by_group(group: np.ndarray, count: int, label: np.ndarray, rate: np.ndarray, weight: np.ndarray) -> Columns:
    """Returns each group's predicted and actual rate, with Wilson's 95% interval at its effective sample size.

    `z` is the gap between the two, in the standard errors that it would have if the predictions were true.
    """
    weight = weight.astype(np.float64)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, count)

    with np.errstate(divide="ignore", invalid="ignore"):
        mass = total(weight)
        predicted, actual = total(weight * rate) / mass, total(weight * label) / mass
        pull = _Z_95**2 * total(weight**2) / mass**2
        center = (actual + pull / 2) / (1 + pull)
        margin = np.sqrt(pull * actual * (1 - actual) + pull**2 / 4) / (1 + pull)
        z = (predicted - actual) * mass / np.sqrt(total(weight**2 * rate * (1 - rate)))
    bounds = {"low": np.maximum(center - margin, 0), "high": center + margin}
    return {
        "rows": np.bincount(group, minlength=count).tolist(),
        **_stored(predicted=predicted, actual=actual, **bounds, z=z),
    }


def _quantile_groups(values: np.ndarray, count: int, weight: np.ndarray | None = None) -> tuple[np.ndarray, int]:
    """Returns each value's group of equal weight, and their count. Ties stay together, so there may be fewer."""
    cuts = np.quantile(values, np.arange(1, count) / count, weights=weight, method="inverted_cdf")
    used, group = np.unique(np.searchsorted(cuts, values), return_inverse=True)
    return group, len(used)


def calibration(label: np.ndarray, rate: np.ndarray, weight: np.ndarray) -> Columns:
    return rates_by_group(*_quantile_groups(rate, _QUANTILES, weight.astype(np.float64)), label, rate, weight)


def score_distributions(
    label: np.ndarray, rate: np.ndarray, weight: np.ndarray, platt: tuple[float, float] | None
) -> Columns | None:
    """Bins the scores before and after Platt scaling. If `rate` has had no `platt`, one is fitted here."""
    logits = logit(rate.astype(np.float64).clip(1e-9, 1 - 1e-7))
    slope, intercept = platt or fit_platt(label, logits, sample_weight=weight / weight.mean())
    if platt and slope < 1e-3:  # so flat a scaling cannot be undone
        return None
    before, after = (expit((logits - intercept) / slope), rate) if platt else (rate, expit(slope * logits + intercept))
    return histograms({"before": (before, weight), "after": (after, weight)})


def lift_curves(label: np.ndarray, rate: np.ndarray, weights: Mapping[str, np.ndarray]) -> Columns | None:
    if label.all() or not label.any():
        return None
    curves = {name: lifts(label, rate, _LIFT_PERCENTS, sample_weight=weight) for name, weight in weights.items()}
    return _stored(share=np.divide(_LIFT_PERCENTS, 100), **curves)


def width_by_distance(points: np.ndarray, width: np.ndarray, anchors: np.ndarray) -> Columns:
    """Groups points by distance to the nearest anchor, and returns the 10%, 50% and 90% quantiles of their width."""
    distance = pairwise_distances_argmin_min(points, anchors)[1].round(3)
    group, count = _quantile_groups(distance, _DISTANCE_BINS)
    low, median, high = np.transpose([np.quantile(width[group == each], [0.1, 0.5, 0.9]) for each in range(count)])
    distances = [np.median(distance[group == each]) for each in range(count)]
    return _stored(distance=distances, median=median, low=low, high=high)
