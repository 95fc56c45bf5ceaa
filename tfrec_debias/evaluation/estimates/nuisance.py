"""Fits two small models to the test table itself: one recalibrates its propensities, and one imputes its rates."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from tfrec_debias.evaluation.calibration import fit_platt

_MOST_ROWS, _FOLDS = 100_000, 5
_MOST_LEVELS, _LEAST_ROWS, _BINS = 100, 20, 20


def recalibrate(
    propensity: np.ndarray, observed: np.ndarray, weight: np.ndarray, confounders: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Platt-scales learned propensities to this table, whose click rate or share of held-out labels is its own.

    Each level of a confounder, such as a position, also gets an intercept. Floats are numbers, and others categories.
    """
    logits = _logits(propensity)
    (seen, per_seen), (unseen, per_unseen) = _sample(observed), _sample(~observed)
    rows = np.append(seen, unseen)
    stands_for = weight[rows] * np.where(observed[rows], per_seen, per_unseen)
    share = stands_for / stands_for.mean()
    if not confounders:
        slope, intercept = fit_platt(observed[rows], logits[rows], sample_weight=share)
        return expit(slope * logits + intercept)
    inputs = sparse.hstack([logits[:, None] - logits.mean(), *map(_one_hot, confounders)], format="csr")
    fit = LogisticRegression(solver="newton-cholesky").fit(inputs[rows], observed[rows], share)
    return expit(fit.decision_function(inputs))


def _one_hot(column: np.ndarray) -> sparse.csr_array:
    """Gives each common value a level. Rarer numbers are binned by quantile, and rarer categories share a level."""
    values, index, counts = np.unique(column, return_inverse=True, return_counts=True)
    level = np.zeros(len(values), int)
    if column.dtype.kind == "f":
        level = (counts.cumsum() - counts) * _BINS // len(column)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    common = common[counts[common] >= _LEAST_ROWS]
    level[common] = _BINS + np.arange(len(common))
    return sparse.csr_array((np.ones(len(column)), level[index], np.arange(len(column) + 1)))


def impute(rates: Sequence[np.ndarray], label: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Imputes each row's rate by a logistic regression on the logits of `rates`, which treats all of them alike.

    It learns from the rows with a positive `weight`. It is cross-fitted, so no row's rate depends on its own group.
    """
    fold = (group % _FOLDS).astype(np.int8)
    rows, _ = _sample(weight > 0)
    inputs = np.column_stack([_logits(rate[rows]) for rate in rates])
    centre = inputs.mean(axis=0)
    # A made-up row of each label, at the centre, lets a fold with one label or none be fitted too.
    inputs = np.vstack([inputs - centre, np.zeros((2, len(rates)))])
    target, share = np.append(label[rows], [False, True]), np.append(weight[rows] / weight[rows].mean(), [0.5, 0.5])
    fits = [
        LogisticRegression(solver="newton-cholesky").fit(inputs[others], target[others], share[others])
        for others in (np.append(fold[rows] != each, [True, True]) for each in range(_FOLDS))
    ]
    logits = np.array([fit.intercept_[0] for fit in fits])[fold]
    for rate, middle, slopes in zip(rates, centre, np.vstack([fit.coef_ for fit in fits]).T, strict=True):
        logits += slopes[fold] * (_logits(rate) - middle)
    return expit(logits)


def _logits(rate: np.ndarray) -> np.ndarray:
    return logit(rate.astype(np.float64).clip(1e-7, 1 - 1e-7))


def _sample(members: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns a sample large enough to fit a few parameters, and how many rows each sampled row stands for."""
    rows = np.flatnonzero(members)
    if len(rows) <= _MOST_ROWS:
        return rows, 1.0
    return np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False), len(rows) / _MOST_ROWS
