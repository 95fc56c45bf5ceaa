"""How a logit goes on past the edge of the labelled rows: flat, unless the labels show a slope that holds up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.extrapolation.ranges import OUTWARDS, Range
from tfrec_debias.features.cache import Cache, spread_evenly

LARGEST_SHIFT = float(np.log(2))
"""A trend at most doubles or halves the odds at the edge."""
_SAMPLE, _STANDARD_ERRORS, _NEWTON_STEPS = 100_000, 2, 6


@dataclass(frozen=True)
class Trend:
    """The shift of the logit past the `known` range. It stops where the `logged` rows do, blocked ones included.

    Attributes:
        evidence: For each end and numeric feature, the outward slope over all rows and over the outer half of them:
            [2, features, 2, (slope times its precision, precision)]. Two runs' evidence adds up.
    """

    known: Range
    logged: Range
    evidence: np.ndarray

    @classmethod
    def flat(cls, known: Range, logged: Range) -> Self:
        return cls(known, logged, np.zeros((*known.limits.shape, 2, 2)))

    def learn(
        self, network: Callable[[Any], Any], cache: Cache, rows: np.ndarray, label: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Adds the labels of `rows`, for the ends that have logged rows past them.

        The `network` only accounts for the other features. Its own slope would say little, since a network draws a
        straight line wherever labels are few.
        """
        count, evidence = self.known.limits.shape[1], self.evidence.copy()
        rows = spread_evenly(rows & (weight > 0), _SAMPLE)
        blocked_past = OUTWARDS * self.logged.edges[:, :count] > OUTWARDS * self.known.limits
        for end, feature in np.argwhere(blocked_past):
            forms = [feature, count + feature]  # its scaled value and its rank
            values = cache.dense[rows[:, None], forms].clip(*self.known.edges[:, forms])
            middle, others = np.median(values, axis=0), []
            for batch in cache.batches(rows):
                batch["dense"][:, forms] = middle
                others.append(network(batch))
            outwards = OUTWARDS[end] * (values[:, 0] - middle[0])
            columns = outwards, np.concatenate(others), label[rows], weight[rows]
            for part, chosen in enumerate([slice(None), outwards >= 0]):
                evidence[end, feature, part] += _slope(*(column[chosen] for column in columns))
        return type(self)(self.known, self.logged, evidence)

    @property
    def slopes(self) -> np.ndarray:
        """[2, features], outwards. The overall slope counts as far as it is beyond chance, and holds near the edge."""
        total, precision = np.moveaxis(self.evidence, -1, 0)
        error = 1 / np.sqrt(precision + 1e-12)
        (overall, outer), (error, outer_error) = (np.moveaxis(each, -1, 0) for each in (total * error**2, error))
        believed = np.abs(overall) * np.maximum(1 - (_STANDARD_ERRORS * error) ** 2 / (overall**2 + 1e-30), 0)
        return np.sign(overall) * np.clip(np.sign(overall) * outer + outer_error, 0, believed)

    @property
    def steepest(self) -> np.ndarray:
        """[2, features]: the size of the overall slope plus its standard error, or 0 where none was measured."""
        total, precision = np.moveaxis(self.evidence[:, :, 0], -1, 0)
        return (np.abs(total) + np.sqrt(precision)) / (precision + 1e-12)

    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor | float:
        slopes, shifts = self.slopes, []
        for end, feature in np.argwhere(slopes):
            side, edge = float(OUTWARDS[end, 0]), self.known.edges[end, feature]
            reach = abs(self.logged.edges[end, feature] - edge)
            past = tf.clip_by_value(side * (features["dense"][:, feature] - edge), 0, reach)
            shifts.append(float(slopes[end, feature]) * past)
        return tf.clip_by_value(tf.add_n(shifts), -LARGEST_SHIFT, LARGEST_SHIFT) if shifts else 0.0


def _slope(value: np.ndarray, offset: np.ndarray, label: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """A logistic regression on `value` beside the `offset`: its slope times its precision, and that precision."""
    weight = weight * weight.sum(dtype=np.float64) / np.square(weight, dtype=np.float64).sum()  # in effective rows
    columns, fitted = np.column_stack([np.ones(len(value)), value - value.mean()]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        rate = expit(offset + columns @ fitted)
        covariance = np.linalg.inv(columns.T * (weight * rate * (1 - rate)) @ columns + np.eye(2))
        fitted += np.clip(covariance @ (weight * (label - rate) @ columns - fitted), -1, 1)
    return fitted[1] / covariance[1, 1], 1 / covariance[1, 1]
