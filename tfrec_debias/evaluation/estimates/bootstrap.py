"""A bootstrap by user that resamples sums, so that its cost does not grow with the rows."""

import numpy as np
import pandas as pd

LEAST_USERS = 10
_MOST_GROUPS, _RESAMPLES, _CONFIDENCE = 1_000, 1_000, 0.95

Draws = np.ndarray
"""A statistic on the table itself, and then on each resample. Draws of one table can be subtracted and averaged."""


class Bootstrap:
    """Resamples users, dealt at random into at most 1,000 groups. With fewer than ten users it resamples rows.

    Attributes:
        group: The group of each row. The same users always get the same groups and resamples.
    """

    def __init__(self, rows: int, user: np.ndarray | None = None) -> None:
        random = np.random.default_rng(0)
        unit, users = (None, ()) if user is None else pd.factorize(user, sort=True)
        self.by_user = len(users) >= LEAST_USERS
        units = len(users) if self.by_user else rows
        groups = min(units, _MOST_GROUPS)
        dealt = (random.permutation(units) % groups).astype(np.int16)
        self.group = dealt[unit] if self.by_user else dealt
        chosen = random.integers(groups, size=(_RESAMPLES, groups))
        self._counts = np.array([np.ones(groups), *(np.bincount(each, minlength=groups) for each in chosen)])

    def total(self, values: np.ndarray, rows: np.ndarray) -> Draws:
        """Returns the draws of the sum of `values`, which belong to the numbered `rows`."""
        return self._counts @ np.bincount(self.group[rows], values, self._counts.shape[1])

    def mean(self, values: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> Draws:
        """Returns the draws of the weighted mean. A resample whose weights are all zero gives NaN."""
        with np.errstate(invalid="ignore"):
            return self.total(weight * values, rows) / self.total(weight, rows)


def interval(draws: Draws) -> dict[str, float]:
    """Returns the statistic's `value`, and the `low` and `high` ends of its 95% percentile interval."""
    low, high = np.nanquantile(draws, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
    return {"value": float(draws[0]), "low": float(low), "high": float(high)}
