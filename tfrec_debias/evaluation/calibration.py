"""Corrections that make predicted rates match observed ones."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit


def fit_intercept(y_true: np.ndarray, logits: np.ndarray, *, sample_weight: np.ndarray | None = None) -> float:
    """Returns the shift of the logits that makes the mean prediction equal the mean label."""
    rate = np.clip(np.average(y_true, weights=sample_weight), 1e-7, 1 - 1e-7)
    logits = logits.astype(np.float64)
    reach = 20 + np.abs(logits).max()
    return float(brentq(lambda shift: np.average(expit(logits + shift), weights=sample_weight) - rate, -reach, reach))


def fit_platt(
    y_true: np.ndarray, logits: np.ndarray, *, sample_weight: np.ndarray | float = 1.0
) -> tuple[float, float]:
    """Returns the slope and the intercept under which sigmoid(slope * logit + intercept) fits best.

    A weak pull towards the identity keeps both finite on few rows or on separable ones.
    """
    (slope,), intercept = fit_blend(y_true, logits[:, None], sample_weight=sample_weight)
    return float(slope), intercept


def fit_blend(
    y_true: np.ndarray,
    logits: np.ndarray,
    *,
    sample_weight: np.ndarray | float = 1.0,
    pull: float = 1.0,
    center: float = 0.0,
) -> tuple[np.ndarray, float]:
    """Returns the non-negative weights and the intercept for which sigmoid(logits @ weights + intercept) fits best.

    A prior with the precision `pull` draws the weights towards equal shares, and the blend of `center` towards itself.
    """
    rows, count = logits.shape
    columns = np.column_stack([logits.astype(np.float64) - center, np.ones(rows)])
    start = np.append(np.full(count, 1 / count), center)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        blended, change = columns @ values, values - start
        value = np.sum(sample_weight * (np.logaddexp(0, blended) - y_true * blended)) + pull * change @ change / 2
        return value / rows, ((sample_weight * (expit(blended) - y_true)) @ columns + pull * change) / rows

    bounds = [*[(0, None)] * count, (None, None)]
    values = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x
    return values[:-1], float(values[-1] - center * values[:-1].sum())
