"""Decides whether a model shows any skill on rows that it has not learned from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrec_debias.config import Target
from tfrec_debias.evaluation.metrics import cross_entropy, effective_sample_size, log_loss

# In standard errors. The weighted AUC and the test table are further chances to pass, so their bar is higher.
_PLAIN_Z, _SECOND_Z, _LOSS_Z = 2.33, 3.0, 2.0
_USEFUL_AUC, _ROUNDING = 0.6, 1e-6
FEWEST_LABELS = 30  # of either kind; with fewer, even a good model often looks like chance
NO_SKILL = "The model shows no skill: it does no better than one constant rate."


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
    """Returns the evidence that the model is no better than a constant. `metrics` are a run's or a manifest's.

    Few validation labels prove nothing either way. They stop a model only if no feature predicts the label either.
    """
    plain, weighted = metrics["validation"][target.output][target.observed_rows], weighted_validation(target, metrics)
    if plain["auc"] is None or weighted["auc"] is None:
        return None
    baseline = metrics.get("baseline") or _baseline_from_counts(plain, weighted)
    error = baseline["auc_error"]
    undecided = may_be_useful(plain, error) and (fewest(plain) < FEWEST_LABELS or baseline.get("predictable"))
    if not (has_skill(target, metrics) or undecided):
        return (
            f"Its validation AUC is {plain['auc']:.3f}, and chance reaches {min(0.5 + _PLAIN_Z * error, 1):.3f} with "
            f"{plain['positives']:,} positives in {plain['rows']:,} rows. "
            "Check the labels and the features, or give more rows."
        )
    if weighted["log_loss"] > baseline["log_loss"] + max(_LOSS_Z * baseline["log_loss_error"], _ROUNDING):
        return (
            f"Its validation log loss is {weighted['log_loss']:.4f}, against {baseline['log_loss']:.4f}. "
            "Look for a shift in the latest labels, or try training.calibrate."
        )
    return None


def has_skill(target: Target, metrics: Mapping[str, Any]) -> bool:
    """Whether the validation or the test rows prove that the model's order is better than a random one."""
    plain, weighted = metrics["validation"][target.output][target.observed_rows], weighted_validation(target, metrics)
    if beats_chance(on_test_table(target, metrics), _SECOND_Z):
        return True
    if plain["auc"] is None or weighted["auc"] is None:
        return False
    baseline = metrics.get("baseline") or _baseline_from_counts(plain, weighted)
    margins = _PLAIN_Z * baseline["auc_error"], _SECOND_Z * baseline["weighted_auc_error"]
    return bool(plain["auc"] > 0.5 + margins[0] or weighted["auc"] > 0.5 + margins[1])


def on_test_table(target: Target, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the unweighted metrics on the test table's labelled rows; empty without such a table."""
    return metrics.get("test", {}).get(target.output, {}).get(target.observed_rows, {})


def fewest(figures: Mapping[str, Any]) -> int:
    """Returns the number of rows with the rarer label."""
    return min(figures.get("positives", 0), figures.get("rows", 0) - figures.get("positives", 0))


def chance_error(figures: Mapping[str, Any]) -> float:
    return auc_error(figures["positives"], figures["rows"] - figures["positives"])


def beats_chance(figures: Mapping[str, Any], z: float = _PLAIN_Z) -> bool:
    return figures.get("auc") is not None and figures["auc"] > 0.5 + z * chance_error(figures)


def may_be_useful(figures: Mapping[str, Any], error: float) -> bool:
    return figures["auc"] + 2 * error > _USEFUL_AUC


def collapses(held: Mapping[str, Any], tested: Mapping[str, Any]) -> bool:
    """Whether the test table clearly shows less than half of the validation rows' skill."""
    if held["auc"] is None or tested.get("auc") is None:
        return False
    noise = np.hypot(chance_error(held), chance_error(tested))
    return bool(held["auc"] - tested["auc"] > max((held["auc"] - 0.5) / 2, _SECOND_Z * noise))


def fails_on_test(held: Mapping[str, Any], tested: Mapping[str, Any]) -> bool:
    """Whether the test table shows no skill, and the validation rows' skill was either luck or has been lost."""
    return is_shown_useless(tested) and (collapses(held, tested) or not _beat_chance_together(held, tested))


def _beat_chance_together(*parts: Mapping[str, Any]) -> bool:
    """Pools the AUCs of separate sets of rows, each by its precision."""
    known = [(each["auc"] - 0.5, chance_error(each) ** -2) for each in parts if each.get("auc") is not None]
    return sum(gain * precision for gain, precision in known) > _PLAIN_Z * sum(each for _, each in known) ** 0.5


def is_shown_useless(figures: Mapping[str, Any]) -> bool:
    """Whether there are enough labels to say that the order is no better than chance."""
    if figures.get("auc") is None:
        return False
    return not (beats_chance(figures) or may_be_useful(figures, chance_error(figures)))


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
