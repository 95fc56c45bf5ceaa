"""Metrics against true rates, which only a simulation has."""

import numpy as np

from tfrec_debias.evaluation.metrics import log_loss


def excess_log_loss(rate: np.ndarray, true_rate: np.ndarray) -> float:
    """Returns how much more expected log loss the predictions have than the true rates themselves."""
    return log_loss(true_rate, rate) - log_loss(true_rate, true_rate)


def against_truth(rate: np.ndarray, true_rate: np.ndarray, blocked: np.ndarray) -> dict[tuple[str, str], float]:
    """Returns the calibration and the excess log loss, both inside and outside the blocked region."""
    result = {}
    for side, rows in (("shown", ~blocked), ("blocked", blocked)):
        if rows.any():
            result[side, "predicted / true"] = float(rate[rows].mean() / true_rate[rows].mean())
            result[side, "excess log loss"] = excess_log_loss(rate[rows], true_rate[rows])
    return result
