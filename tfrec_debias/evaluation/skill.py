"""Decides whether a model shows any skill on its validation rows, for `export`, `train` and the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrec_debias.config import Target
from tfrec_debias.evaluation.metrics import cross_entropy, effective_sample_size, log_loss

# In standard errors. The weighted AUC is a second test, for skill that selection hides, so its bar is higher.
_PLAIN_Z, _WEIGHTED_Z, _LOSS_Z = 2.33, 3.0, 2.0
_USEFUL_AUC, _ROUNDING = 0.6, 1e-6
_FEWEST_LABELS = 30  # of either kind; with fewer, even a good model often looks like chance


def weighted_validation(target: Target, metrics: Mapping[str, Any]) -> dict[str, Any]:
    return metrics["validation"][target.output][f"{target.observed_rows}_propensity_weighted"]


def measure_baseline(
    label: np.ndarray, rate: np.ndarray, weight: np.ndarray, inverse: np.ndarray, training_rate: float
) -> dict[str, Any]:
    """Returns the log loss of the constant `training_rate`, and the standard errors for judging `rate` against it."""
    label, rate, weight, inverse = (each[weight > 0] for each in (label.astype(bool), rate, weight, inverse))
    if label.all() or not label.any():
        return {}
    weighted = weight.astype(np.float64) * inverse
    share = weighted / weighted.sum()
    constant = cross_entropy(label, np.full(len(label), training_rate))
    excess = cross_entropy(label, rate) - constant
    plain_error, weighted_error = (
        auc_error(effective_sample_size(each[label]), effective_sample_size(each[~label]))
        for each in (weight, weighted)
    )
    return {
        "log_loss": float(share @ constant),
        "log_loss_error": float(np.linalg.norm(share * (excess - share @ excess))),
        "auc_error": plain_error,
        "weighted_auc_error": weighted_error,
    }


def lack_of_skill(target: Target, metrics: Mapping[str, Any]) -> str | None:
    """Returns the reason why the model must not ship, or None. `metrics` are those of a run or of a manifest.

    Few validation labels prove nothing either way. They stop a model only if no feature predicts the label either.
    """
    plain, weighted = metrics["validation"][target.output][target.observed_rows], weighted_validation(target, metrics)
    if plain["auc"] is None or weighted["auc"] is None:
        return None
    baseline = metrics.get("baseline") or _baseline_from_counts(plain, weighted)
    verdict = "The model shows no skill: on the validation rows it does no better than one constant rate."
    error = baseline["auc_error"]
    needed = 0.5 + _PLAIN_Z * error
    proven = plain["auc"] > needed or weighted["auc"] > 0.5 + _WEIGHTED_Z * baseline["weighted_auc_error"]
    may_be_useful = plain["auc"] + 2 * error > _USEFUL_AUC
    too_few = min(plain["positives"], plain["rows"] - plain["positives"]) < _FEWEST_LABELS
    if not proven and not (may_be_useful and (too_few or baseline.get("predictable"))):
        return (
            f"{verdict} Its AUC is {plain['auc']:.3f}, and chance reaches {min(needed, 1):.3f} with "
            f"{plain['positives']:,} positives in {plain['rows']:,} rows. "
            "Check the labels and the features, or give more rows."
        )
    if weighted["log_loss"] > baseline["log_loss"] + max(_LOSS_Z * baseline["log_loss_error"], _ROUNDING):
        return (
            f"{verdict} Its log loss is {weighted['log_loss']:.4f}, against {baseline['log_loss']:.4f}. "
            "Look for a shift in the latest labels, or try training.calibrate."
        )
    return None


def auc_error(positives: float, negatives: float) -> float:
    """Returns the standard error of the AUC of scores that are unrelated to the labels (Mann and Whitney)."""
    return float(np.sqrt((positives + negatives + 1) / (12 * positives * negatives)))


def _baseline_from_counts(plain: Mapping[str, Any], weighted: Mapping[str, Any]) -> dict[str, float]:
    """Estimates a baseline for format 1, which stored none. A model fails only if both its log losses miss it."""
    rows, positives = plain["rows"], plain["positives"]
    rate = np.array([positives / rows])
    return {
        "log_loss": log_loss(rate, rate) + max(weighted["log_loss"] - plain["log_loss"], 0),
        "log_loss_error": 0.5 / np.sqrt(rows),  # a typical spread of one row's excess loss
        "auc_error": auc_error(positives, rows - positives),
        "weighted_auc_error": np.inf,
    }
