"""Spreads a budget of explored impressions so that the widest intervals become narrowest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

UNIFORM_SHARE = 0.1
"""This share of the budget is spread evenly, so that every pair has a chance and no weight is extreme."""
_ROUNDS, _STEP, _FOCUS = 200, 0.25, 4  # the sum of the variances to the power of the focus is minimised


@dataclass(frozen=True)
class Allocation:
    """An error is a sum of independent causes of unit variance, each times its entry in a row of `*_errors`.

    Attributes:
        stratum: The number of each pair's stratum.
        views: How often each pair could be shown.
        information: What one impression of each pair says about its logit.
        cost: What that impression costs.
        stratum_errors: [strata, causes]
        group_errors: [groups, causes], for the groups whose mean rates are wanted.
    """

    stratum: np.ndarray
    views: np.ndarray
    information: np.ndarray
    cost: np.ndarray
    stratum_errors: np.ndarray
    group_errors: np.ndarray

    def probabilities(self, budget: float) -> np.ndarray:
        """Each pair's chance of being shown. Times the views, they add up to the `budget`."""
        if budget >= self.views.sum():
            return np.ones(len(self.views))
        floor = UNIFORM_SHARE * budget / self.views.sum()
        shape = (self._shares(budget) / self._total(self._neyman))[self.stratum] * self._neyman

        def chances(log_scale: float) -> np.ndarray:
            return np.minimum(floor + np.exp(log_scale) * shape, 1)

        return chances(brentq(lambda x: self.views @ chances(x) - budget, np.log(budget) - 5, 200))

    def variances(self, probabilities: np.ndarray) -> np.ndarray:
        """The variance that each group's logit will have after that exploration."""
        return self._variances(self._covariance(self._precisions(probabilities)))

    @cached_property
    def _neyman(self) -> np.ndarray:
        """Within a stratum, these chances give a weighted mean the least variance for its cost (Neyman, 1934)."""
        return np.sqrt((self.information + 1e-12) / self._price)

    @cached_property
    def _price(self) -> np.ndarray:
        """A free pair counts as a cheap one, or it would take the whole budget."""
        return np.maximum(self.cost / max(self.cost.mean(), 1e-300), 0.01)

    def _total(self, values: np.ndarray | float) -> np.ndarray:
        return np.bincount(self.stratum, self.views * values) + 1e-100

    def _precisions(self, probabilities: np.ndarray) -> np.ndarray:
        return self._total(self.information) ** 2 / self._total(self.information / probabilities)

    def _covariance(self, precisions: np.ndarray) -> np.ndarray:
        errors = self.stratum_errors
        return np.linalg.inv(np.eye(errors.shape[1]) + errors.T * precisions @ errors)

    def _variances(self, covariance: np.ndarray) -> np.ndarray:
        return (self.group_errors @ covariance * self.group_errors).sum(axis=1)

    def _shares(self, budget: float) -> np.ndarray:
        """Each stratum's share of the budget, by the multiplicative algorithm for optimal designs."""
        size, planned = self._total(1.0), self._total(self._neyman)
        efficiency = self._precisions(self._neyman) / planned
        price, shares = self._total(self._neyman * self._price) / planned, size / size.sum()
        for _ in range(_ROUNDS):
            shown = budget * (UNIFORM_SHARE * size / size.sum() + (1 - UNIFORM_SHARE) * shares)
            covariance = self._covariance(efficiency * np.minimum(shown, size))
            variances, reach = self._variances(covariance), self.stratum_errors @ covariance
            urgent = self.group_errors.T * (variances / variances.max()) ** (_FOCUS - 1) @ self.group_errors
            gains = (reach @ urgent * reach).sum(axis=1) * efficiency / price * np.minimum(size / shown, 1) ** 8
            shares = np.maximum(shares * (gains / gains.max()).clip(0) ** _STEP, 1e-12)
            shares /= shares.sum()
        return shares
