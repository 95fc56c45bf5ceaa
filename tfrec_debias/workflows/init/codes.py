"""Tells whole numbers that are quantities from those that are codes of categories, by what predicts a label.

A quantity's rates lie on a smooth curve. A code's rates differ as well, but its neighbours say nothing about them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

_CHANCE, _STANDARD_ERRORS, _LEAST_OF_EACH_LABEL = 0.001, 4, 20


@dataclass(frozen=True)
class _Effects:
    """The variance of the rate that the curve explains, and that the values explain beyond it; 0 if chance can."""

    curve: float
    values: float


def judge(numbers: np.ndarray, labels: Iterable[tuple[np.ndarray, np.ndarray]], *, has_an_id: bool) -> tuple[bool, str]:
    """Returns whether the numbers are codes, and why. Each label is given as its rows and its positives.

    `has_an_id` says that they describe a user or an item, whose id then learns what the curve misses.
    """
    known = np.isfinite(numbers)
    for rows, positive in labels:
        effects = _effects(numbers[rows & known], positive[rows & known])
        if effects.curve and (has_an_id or effects.curve > effects.values):
            return False, "numeric, since the label's rate follows a curve"
        if effects.values:
            return True, "categorical, since each number has a rate of its own"
    if _is_spread_like_a_quantity(numbers[known]):
        return False, "numeric only by how the numbers are spread, since the label does not tell"
    return True, "categorical only by how the numbers are spread, since the label does not tell"


def _effects(numbers: np.ndarray, y: np.ndarray) -> _Effects:
    _, value, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if min(y.sum(), (~y).sum()) < _LEAST_OF_EACH_LABEL or len(counts) < 12:
        return _Effects(0, 0)
    # By rows for where the data is dense, and by values for a long tail.
    by_row, by_value = (np.cumsum(counts) - counts / 2) / len(y), np.linspace(0, 1, len(counts))
    basis = np.column_stack([by_row**0, by_row, by_row**2, by_row**3, by_value, by_value**2])
    rates = np.bincount(value, y) / counts
    # A frequent value counts as little more than one observation of the curve, or one large code would make a trend.
    weight = 1 / (y.var() / counts + _own_variance(y - y.mean(), value, counts))
    root = np.sqrt(weight)
    curve = basis @ np.linalg.lstsq(basis * root[:, None], rates * root)[0]
    mean, terms = np.average(rates, weights=weight), basis.shape[1]
    explained, left = weight @ (curve - mean) ** 2, weight @ (rates - curve) ** 2
    chance = fdtrc(terms - 1, len(counts) - terms, explained / (terms - 1) / (left / (len(counts) - terms) + 1e-12))
    return _Effects(float(curve[value].var()) * (chance < _CHANCE), _own_variance(y - curve[value], value, counts))


def _own_variance(residual: np.ndarray, value: np.ndarray, counts: np.ndarray) -> float:
    """The covariance of two rows with one value, which is the variance of the values' true rates."""
    products = np.sum((np.bincount(value, residual) ** 2 - np.bincount(value, residual**2)) / counts)
    error = residual.var() * np.sqrt(2 * np.sum(1 - 1 / counts))
    return float(products / np.sum(counts - 1)) if products > _STANDARD_ERRORS * error > 0 else 0.0


def _is_spread_like_a_quantity(numbers: np.ndarray) -> bool:
    """Whether they seldom repeat, or neighbours are alike in how densely they lie."""
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) > len(numbers) / 2:
        return True
    density = np.log(counts[:-1] / np.diff(values))
    density -= density.mean()
    return bool(density[1:] @ density[:-1] > 0.4 * density @ density)
