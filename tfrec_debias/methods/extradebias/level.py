"""Sets a model's level by the full inverse propensities, whatever weights it has learned under."""

from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from tfrec_debias.evaluation.calibration import fit_intercept, fit_platt

_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Level:
    """The corrected logit is `slope * logit + shift`.

    `doubt` is the variance of that level which is due to the floor under the propensities, and `information`
    its precision.
    """

    slope: float = 1.0
    shift: float = 0.0
    doubt: float = 0.0
    information: float = 1.0

    @classmethod
    def fit(cls, logits: np.ndarray, label: np.ndarray, floored: np.ndarray, unfloored: np.ndarray) -> Self:
        """Matches the mean label under the `floored` weights, or under the others if the floor clearly biases it."""
        # Ionides's truncation (2008) bounds the variance, and its bias vanishes as the rows grow.
        unfloored = np.minimum(unfloored, np.sqrt(len(label)) * floored.mean())
        floored, unfloored = (weight / weight.mean(dtype=np.float64) for weight in (floored, unfloored))
        shift = fit_intercept(label, logits, sample_weight=floored)
        rate = expit(logits.astype(np.float64) + shift)
        change = (unfloored - floored) * (label - rate)
        variance = np.maximum(np.square(change), np.square(unfloored - floored) * rate * (1 - rate)).sum()
        information = (unfloored * rate * (1 - rate)).sum()
        if abs(change.sum()) <= _STANDARD_ERRORS * np.sqrt(variance):
            return cls(1.0, shift, float(change.sum() / information) ** 2)
        # The model has seen these labels, which steepens both fits alike, so only their ratio is believed.
        before, after = (fit_platt(label, logits, sample_weight=weight)[0] for weight in (floored, unfloored))
        slope = float(np.clip(after / max(before, 1e-6), 0.5, 2))
        return cls(slope, fit_intercept(label, slope * logits, sample_weight=unfloored), variance / information**2)

    def after(self, earlier: Self) -> Self:
        """The mean of two levels, each weighted by its information."""
        total = self.information + earlier.information
        mean = np.array([self.information, earlier.information]) @ [astuple(self), astuple(earlier)] / total
        return replace(type(self)(*map(float, mean)), information=total)
