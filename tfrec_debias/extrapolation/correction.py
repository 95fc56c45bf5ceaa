"""A Bayesian logistic regression of explored labels on the model's logit, with the backtest's error as its prior.

    corrected logit = logit + curve(depth) + a * logit + b * other logit + effects of the features

The other logit is that of being observed, which confounding that no feature shows tends to follow.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.optimize import brentq
from scipy.special import expit, ndtr, softmax

from tfrec_debias.evaluation.metrics import Z_90

KNOTS = np.linspace(0, 1, 7, dtype=np.float32)
"""The depths between which the curve is a straight line."""
TERMS = len(KNOTS) + 2

# The priors are in logits. They were chosen on the development cuts of benchmarks/exploration.py.
_CORRELATION_DEPTH, _SLOPE_ERRORS = 2.0, (0.12, 0.05)
_ERROR_FACTORS = {0.5: 0.15, 1.0: 0.7, 2.0: 0.08}  # how likely the true error is to be so many times the backtest's
_BREAK_CHANCE, _JUMP, _TURN, _BREAK_SLOPE_ERRORS = 0.07, 1.0, 0.7, (0.3, 0.3)
_EFFECT_SIZES = {0.15: 0.25, 0.3: 0.55, 0.6: 0.2}  # of all features' effects together, and how likely each is
_MOST_STEPS, _CONVERGED = 25, 1e-3


def growth(depth: Any) -> Any:
    """A rule's error grows from half its mean at the edge to one and a half times it at the deepest row."""
    return 0.5 + depth


class Evidence(NamedTuple):
    """The explored labels, with the mean rates among them.

    Attributes:
        error: What they leave open about the logit of the mean rate.
        contradiction: The chance that something jumps or turns which the backtest could not foresee.
    """

    labels: int
    actual: float
    predicted: float
    corrected: float
    error: float
    contradiction: float


@dataclass(frozen=True)
class Correction:
    """What is known about the error of one part of the population.

    Attributes:
        expected_error: That by the backtest.
        mean: The coefficient of each of the `TERMS`: the curve's height at each knot, and then the two slopes.
        spread: [terms, terms]. Times its transpose, it is their covariance.
        effects: The coefficient of each further column.
        doubt: The share of the error that the labels have left, or the chance of a contradiction if that is greater.
    """

    expected_error: float
    mean: np.ndarray
    spread: np.ndarray
    effects: np.ndarray
    doubt: float = 1.0
    evidence: Evidence | None = None

    @classmethod
    def expecting(cls, error: float) -> Self:
        spread = block_diag(error * np.linalg.cholesky(_curve_covariance()), np.zeros((2, 2)))
        return cls(error, np.zeros(TERMS), spread, np.zeros(0))

    def after(
        self, columns: np.ndarray, logits: np.ndarray, label: np.ndarray, weight: np.ndarray, level_error: float
    ) -> Self:
        """The posterior, given labels and the model's `logits` for them.

        `columns` holds the `TERMS`, and then the features, scaled so that a row of them has a length of about 1.
        """
        usual, features = _usual(self.expected_error, level_error), columns.shape[1] - TERMS

        def fit(covariance: np.ndarray, size: float, start: np.ndarray | None = None) -> _Fit:
            precision = block_diag(np.linalg.inv(covariance), np.eye(features) / size**2)
            return _laplace(columns, logits, label, weight, precision, start)

        # The features' effects matter little to the mean rate, so their size is chosen first, and once.
        by_size = {size: fit(usual + _break() / 4, size) for size in _EFFECT_SIZES}
        size = max(by_size, key=lambda size: by_size[size].log_evidence + np.log(_EFFECT_SIZES[size]))
        priors = [*(_usual(factor * self.expected_error, level_error) for factor in _ERROR_FACTORS), usual + _break()]
        fits = [fit(prior, size, by_size[size].mean) for prior in priors]
        chances = softmax(np.log([*_ERROR_FACTORS.values(), _BREAK_CHANCE]) + [each.log_evidence for each in fits])

        mean = chances @ [each.mean for each in fits]
        gaps = np.array([each.mean[:TERMS] - mean[:TERMS] for each in fits])
        covariance = np.tensordot(chances, [each.covariance for each in fits], 1) + gaps.T * chances @ gaps
        # The mixture has heavy tails, so it is its 90% interval that is kept, and not its variance.
        average = np.append(np.average(columns[:, : len(KNOTS)], 0, weight), [0, 0])
        error = _matching_error(chances, gaps @ average, np.sqrt([average @ f.covariance @ average for f in fits]))
        # Labels widen the backtest's interval only as far as they make a break likelier.
        before = np.sqrt(average @ usual @ average)
        error = float(min(error, before * np.sqrt(max(chances[-1] / _BREAK_CHANCE, 1))))
        spread = np.linalg.cholesky(covariance * error**2 / (average @ covariance @ average))

        rates = (float(np.average(x, weights=weight)) for x in (label, expit(logits), expit(logits + columns @ mean)))
        actual, predicted, corrected = rates
        evidence = Evidence(len(label), actual, predicted, corrected, error, float(chances[-1]))
        doubt = min(max(error / before, chances[-1]), 1)
        return type(self)(self.expected_error, mean[:TERMS], spread, mean[TERMS:], float(doubt), evidence)


def _curve_covariance() -> np.ndarray:
    knots = KNOTS.astype(np.float64)
    return np.outer(growth(knots), growth(knots)) * np.exp(-np.abs(knots[:, None] - knots) / _CORRELATION_DEPTH)


def _usual(error: float, level_error: float) -> np.ndarray:
    curve = (error**2 + 1e-6) * _curve_covariance() + level_error**2
    return block_diag(curve, np.diag(np.square(_SLOPE_ERRORS)))


def _break() -> np.ndarray:
    """What a jump at the edge adds, such as from a surcharge, and a turn of the trend."""
    return block_diag(_JUMP**2 + _TURN**2 * np.minimum.outer(KNOTS, KNOTS), np.diag(np.square(_BREAK_SLOPE_ERRORS)))


class _Fit(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray  # of the terms alone
    log_evidence: float


def _laplace(
    columns: np.ndarray,
    logits: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    precision: np.ndarray,
    start: np.ndarray | None,
) -> _Fit:
    """Newton's method, and the Gaussian at the optimum."""

    def log_posterior(values: np.ndarray) -> float:
        corrected = logits + columns @ values
        return float(weight @ (label * corrected - np.logaddexp(0, corrected)) - values @ precision @ values / 2)

    mean = np.zeros(len(precision)) if start is None else start
    for _ in range(_MOST_STEPS):
        rate = expit(logits + columns @ mean)
        scaled = columns * np.sqrt(weight * rate * (1 - rate))[:, None]
        curvature = cho_factor(scaled.T @ scaled + precision)
        step = cho_solve(curvature, gradient := weight * (label - rate) @ columns - precision @ mean)
        mean = max((mean + step / 2**halvings for halvings in range(4)), key=log_posterior)
        if step @ gradient < _CONVERGED:
            break
    volume = np.linalg.slogdet(precision)[1] / 2 - np.log(curvature[0].diagonal()).sum()
    return _Fit(mean, cho_solve(curvature, np.eye(len(mean), TERMS))[:TERMS], log_posterior(mean) + volume)


def _matching_error(chances: np.ndarray, means: np.ndarray, errors: np.ndarray) -> float:
    """The standard deviation of the Gaussian around 0 whose 90% interval holds 90% of the mixture."""

    def excess(half: float) -> float:
        return float(chances @ (ndtr((half - means) / errors) - ndtr((-half - means) / errors)) - 0.9)

    return brentq(excess, 0, np.abs(means).max() + 3 * errors.max()) / Z_90
