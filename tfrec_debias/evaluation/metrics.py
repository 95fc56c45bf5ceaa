"""Exact metrics of a predicted rate. A metric that the rows do not define is None."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_curve

from tfrec_debias.config import EvaluationConfig
from tfrec_debias.evaluation.ranking import rank_within_users, recall_and_ndcg

Z_90 = 1.645
"""Half a 90% interval, in standard deviations."""
LEAST_ERROR = 0.04
"""In logits: no number of labels removes the error of learned propensities, or of distillation."""
CONSTANT = "constant_"
"""Before the name of a metric, for what the best constant rate scores."""
Metrics = dict[str, float | None]
_WORDS = {
    "auc": "AUC",
    "brier": "Brier",
    "dr": "DR",
    "ips": "IPS",
    "snips": "SNIPS",
    "ks": "KS",
    "mae": "MAE",
    "rmse": "RMSE",
    "ndcg": "NDCG",
    "recall": "Recall",
    "gini": "Gini",
    "lift": "Lift",
    "predicted": "pred",
    "over": "/",
}


def heading(metric: str) -> str:
    return " ".join(_WORDS.get(word, word) for word in metric.split("_")).replace(" at ", "@")


def auc_and_ks(
    y_true: np.ndarray, y_score: np.ndarray, *, sample_weight: np.ndarray | None = None
) -> tuple[float | None, float | None]:
    """Returns the area under the ROC curve, and the curve's largest distance from the diagonal."""
    counted = y_true if sample_weight is None else y_true[sample_weight > 0]
    if counted.all() or not counted.any():
        return None, None
    false_rate, true_rate, _ = roc_curve(y_true, y_score, sample_weight=sample_weight, drop_intermediate=False)
    return float(np.trapezoid(true_rate, false_rate)), float(np.abs(true_rate - false_rate).max())


def user_auc(y_true: np.ndarray, y_score: np.ndarray, user: np.ndarray) -> float | None:
    """Returns the mean AUC of the users who have both labels, each weighted by their number of rows."""
    y_true, group, place, tie = rank_within_users(y_true, y_score, user)
    mid_rank = (np.bincount(tie, place + 1) / np.bincount(tie))[tie]
    rows, positives = np.bincount(group), np.bincount(group, y_true)
    pairs = positives * (rows - positives)
    if not (ranked := pairs > 0).any():
        return None
    wins = np.bincount(group, mid_rank * y_true) - positives * (positives + 1) / 2
    return float(np.average(wins[ranked] / pairs[ranked], weights=rows[ranked]))


def lifts(
    y_true: np.ndarray, y_score: np.ndarray, percents: Sequence[float], *, sample_weight: np.ndarray | None = None
) -> list[float | None]:
    """Returns the label rate of each best-scored percentage over that of all rows. A tie at the cut counts in part."""
    weight = np.ones(len(y_true)) if sample_weight is None else sample_weight
    level = np.unique(-y_score, return_inverse=True)[1]
    reached, found = (np.append(0, np.bincount(level, each).cumsum()) for each in (weight, weight * y_true))
    shares = np.divide(percents, 100)
    return [float(np.interp(s * reached[-1], reached, found) / found[-1] / s) if found[-1] else None for s in shares]


def cross_entropy(y_true: np.ndarray, y_score: np.ndarray) -> np.ndarray:
    """Returns the log loss of each row. `y_true` may be a rate as well as a label."""
    y_true, y_score = y_true.astype(np.float64), y_score.astype(np.float64).clip(1e-7, 1 - 1e-7)
    return -y_true * np.log(y_score) - (1 - y_true) * np.log(1 - y_score)


def log_loss(y_true: np.ndarray, y_score: np.ndarray, *, sample_weight: np.ndarray | None = None) -> float:
    return float(np.average(cross_entropy(y_true, y_score), weights=sample_weight))


def summarize(
    y_true: np.ndarray,
    y_score: np.ndarray,
    *,
    sample_weight: np.ndarray | None = None,
    user: np.ndarray | None = None,
    ranking: EvaluationConfig | None = None,
) -> Metrics:
    """Returns every metric of one set of rows. Their weights must not all be zero."""
    auc, ks = auc_and_ks(y_true, y_score, sample_weight=sample_weight)
    predicted, actual = (float(np.average(x.astype(np.float64), weights=sample_weight)) for x in (y_score, y_true))
    ranks: Metrics = {}
    if ranking:
        convention = ranking.model_dump(include={"k", "users_without_positives"})
        values = (None, None) if user is None else recall_and_ndcg(y_true, y_score, user, **convention)
        ranks = dict(zip([f"recall_at_{ranking.k}", f"ndcg_at_{ranking.k}"], values, strict=True))
        chance = (None, None) if user is None else recall_and_ndcg(y_true, np.zeros(len(user)), user, **convention)
        ranks |= zip([CONSTANT + name for name in ranks], chance, strict=True)
        ranks[CONSTANT + "log_loss"] = log_loss(np.array([actual]), np.array([actual]))
        ranks["gini"] = None if auc is None else 2 * auc - 1
        names = [f"lift_at_{percent:g}%" for percent in ranking.lift_percents]
        ranks |= zip(names, lifts(y_true, y_score, ranking.lift_percents, sample_weight=sample_weight), strict=True)
    return {
        "rows": len(y_true),
        "positives": int(y_true.sum()),
        "auc": auc,
        "user_auc": None if user is None else user_auc(y_true, y_score, user),
        **ranks,
        "ks": ks,
        "log_loss": log_loss(y_true, y_score, sample_weight=sample_weight),
        "predicted_over_actual": predicted / actual if actual else None,
    }


def summarize_amounts(actual: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> Metrics:
    """Returns the errors of predicted values, beside that of the best constant."""
    mean, error = np.average(actual.astype(np.float64), weights=weight), predicted.astype(np.float64) - actual
    return {
        "rows": len(actual),
        "rmse": float(np.sqrt(np.average(error**2, weights=weight))),
        "constant_rmse": float(np.sqrt(np.average((actual - mean) ** 2, weights=weight))),
        "mae": float(np.average(np.abs(error), weights=weight)),
        "predicted_over_actual": float(1 + np.average(error, weights=weight) / mean) if mean else None,
    }


def effective_sample_size(weights: np.ndarray) -> float:
    """Returns how many equally weighted rows would give a mean that is just as precise."""
    weights = weights.astype(np.float64)
    return float(weights.sum() ** 2 / np.square(weights).sum())


def interval_score(y_true: np.ndarray, lower: np.ndarray, upper: np.ndarray, *, alpha: float = 0.1) -> float:
    """Returns the mean width plus 2 / alpha times the mean miss, which the true 1 - alpha interval minimises."""
    miss = np.maximum(lower - y_true, 0) + np.maximum(y_true - upper, 0)
    return float(np.mean(upper - lower + 2 / alpha * miss))
