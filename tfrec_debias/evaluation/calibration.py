"""Corrections that make predicted rates match observed ones."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit


def fit_intercept(y_true: np.ndarray, logits: np.ndarray, *, sample_weight: np.ndarray | None = None) -> float:
    """The shift of the logits that makes the mean prediction equal the mean label."""
    rate = np.clip(np.average(y_true, weights=sample_weight), 1e-7, 1 - 1e-7)
    logits = logits.astype(np.float64)
    reach = 20 + np.abs(logits).max()
    return float(brentq(lambda shift: np.average(expit(logits + shift), weights=sample_weight) - rate, -reach, reach))


def fit_platt(
    y_true: np.ndarray, logits: np.ndarray, *, sample_weight: np.ndarray | float = 1.0
) -> tuple[float, float]:
    """The slope and intercept under which sigmoid(slope * logit + intercept) fits best.

    A weak pull towards the identity keeps both finite on few rows or on separable ones.
    """
    logits = logits.astype(np.float64)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = (1 + change[0]) * logits + change[1]
        residual = sample_weight * (expit(scaled) - y_true)
        value = np.sum(sample_weight * (np.logaddexp(0, scaled) - y_true * scaled)) + change @ change / 2
        return value / len(logits), (np.array([residual @ logits, residual.sum()]) + change) / len(logits)

    change = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B", bounds=[(-1, None), (None, None)], tol=1e-10).x
    return 1 + float(change[0]), float(change[1])
