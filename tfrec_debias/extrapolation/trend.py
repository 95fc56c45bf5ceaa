"""How a logit goes on past the edge of the labelled rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.extrapolation.ranges import OUTWARDS, Range
from tfrec_debias.features.cache import Cache, spread_evenly

LARGEST_SHIFT = float(np.log(2))
"""A trend at most doubles or halves the odds at the edge."""
FORMS = {
    "trend": (1.0, 1.0),
    "trend in the value": (1.0, 0.0),
    "trend in the rank": (0.0, 1.0),
    "damped trend": (0.5, 0.5),
}
"""The factors on the shift along a feature's value and on that along its rank. The first form is the usual one."""
_SAMPLE, _RISE_ROWS, _STANDARD_ERRORS, _NEWTON_STEPS = 100_000, 2_000, 2, 6


@dataclass(frozen=True)
class Trend:
    """The shift of the logit past the `known` range. It stops where the `logged` rows do, blocked ones included.

    Each end of a feature has two shifts, of which the larger counts. One follows the slope that the labels show along
    the scaled value, as far as that is beyond chance. The other continues the model's own rise along the rank, and
    levels off. The first suits an effect that goes on through a long tail, and the second one that saturates.

    Attributes:
        evidence: For each end and numeric feature, the outward slope over all rows and over the outer half of them:
            [2, features, 2, (slope times its precision, precision)]. Two runs' evidence adds up.
        rise: [2, features]: how much the model's logit rises from the labelled rows' median to the edge.
        span: [2, features]: how far apart those two are in rank.
        directions: For each feature, 1 if the logit must not fall with it, -1 if it must not rise, and else 0.
        forms: By end and feature, any of the `FORMS` that a backtest has chosen.
    """

    known: Range
    logged: Range
    evidence: np.ndarray
    rise: np.ndarray
    span: np.ndarray
    directions: np.ndarray | int = 0
    forms: Mapping[tuple[int, int], str] = field(default_factory=dict)

    @classmethod
    def flat(cls, known: Range, logged: Range) -> Self:
        shape = known.limits.shape
        return cls(known, logged, np.zeros((*shape, 2, 2)), np.zeros(shape), np.ones(shape))

    def learn(
        self, model: Callable[[Any], Any], cache: Cache, rows: np.ndarray, label: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Learns from the labels of `rows`, for the ends that have logged rows past them."""
        count, evidence, rise, span = (
            self.known.limits.shape[1],
            self.evidence.copy(),
            self.rise.copy(),
            self.span.copy(),
        )
        rows = spread_evenly(rows & (weight > 0), _SAMPLE)
        blocked_past = OUTWARDS * self.logged.edges[:, :count] > OUTWARDS * self.known.limits

        def logits_at(stop: np.ndarray, columns: list[int], rows: np.ndarray) -> np.ndarray:
            logits = []
            for batch in cache.batches(rows):
                batch["dense"][:, columns] = stop
                logits.append(model(batch))
            return np.concatenate(logits)

        for end, feature in np.argwhere(blocked_past & bool(len(rows))):
            both, side = [feature, count + feature], OUTWARDS[end, 0]  # its scaled value and its rank
            values, edge = (
                cache.dense[rows[:, None], both].clip(*self.known.edges[:, both]),
                self.known.edges[end, both],
            )
            middle = np.median(values, axis=0)
            outwards = side * (values[:, 0] - middle[0])
            # Here the model only accounts for the other features, since it draws a straight line where labels are few.
            columns = outwards, logits_at(middle, both, rows), label[rows], weight[rows]
            for part, chosen in enumerate([slice(None), outwards >= 0]):
                evidence[end, feature, part] += _slope(*(column[chosen] for column in columns))

            inner = values[side * values[:, 1] < side * edge[1]]
            if len(inner):
                # Where most rows sit on the edge, the rise is measured from the next value inwards.
                start = middle if side * middle[1] < side * edge[1] else inner[np.argmax(side * inner[:, 0])]
                sample = rows[:: len(rows) // _RISE_ROWS + 1]
                rise[end, feature] = np.mean(logits_at(edge, both, sample) - logits_at(start, both, sample))
                span[end, feature] = abs(edge[1] - start[1])
        return replace(self, evidence=evidence, rise=rise, span=span)

    def with_forms(self, forms: Mapping[tuple[int, int], str]) -> Self:
        return replace(self, forms=forms)

    def form_at(self, end: int, feature: int) -> str:
        """In words, how the logit goes on past that end."""
        if not any(each[end, feature] for each in self._slopes_and_rises):
            return "flat" if self.evidence[end, feature].any() else "none"
        return self.forms.get((end, feature), next(iter(FORMS)))

    @property
    def steepest(self) -> np.ndarray:
        """[2, features]: the size of the overall slope plus its standard error, or 0 where none was measured."""
        total, precision = np.moveaxis(self.evidence[:, :, 0], -1, 0)
        return (np.abs(total) + np.sqrt(precision)) / (precision + 1e-12)

    @property
    def _slopes_and_rises(self) -> tuple[np.ndarray, np.ndarray]:
        """Outwards, and after the forms' factors. The overall slope counts only as far as it holds near the edge."""
        total, precision = np.moveaxis(self.evidence, -1, 0)
        error = 1 / np.sqrt(precision + 1e-12)
        (overall, outer), (error, outer_error) = (np.moveaxis(each, -1, 0) for each in (total * error**2, error))
        believed = np.abs(overall) * np.maximum(1 - (_STANDARD_ERRORS * error) ** 2 / (overall**2 + 1e-30), 0)
        slopes = np.sign(overall) * np.clip(np.sign(overall) * outer + outer_error, 0, believed)
        both = np.array([slopes, np.where(slopes * self.rise < 0, 0, self.rise)])
        for (end, feature), form in self.forms.items():
            both[:, end, feature] *= FORMS[form]
        slopes, rises = np.where(both * OUTWARDS * self.directions < 0, 0, both)
        return slopes, rises

    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor | float:
        (slopes, rises), count, shifts = self._slopes_and_rises, self.rise.shape[1], []

        def past(end: int, column: int) -> tf.Tensor:
            edge = self.known.edges[end, column]
            distance = float(OUTWARDS[end, 0]) * (features["dense"][:, column] - edge)
            return tf.clip_by_value(distance, 0, abs(self.logged.edges[end, column] - edge))

        for end, feature in np.argwhere((slopes != 0) | (rises != 0)):
            slope, rise = float(slopes[end, feature]), float(rises[end, feature])
            by_rank = 2 * abs(rise) * tf.tanh(past(end, count + feature) / float(2 * self.span[end, feature]))
            shifts.append(float(np.sign(slope + rise)) * tf.maximum(abs(slope) * past(end, feature), by_rank))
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
