"""Weights a test table's labels so that they stand for its population, whichever model is judged on it."""

from collections.abc import Sequence

import numpy as np

from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.estimates import nuisance
from tfrec_debias.evaluation.estimates.bootstrap import LEAST_USERS, Bootstrap

_WORRYING_CLIPPED_SHARE, _WORRYING_MISMATCH, _FEW_LABELS = 0.01, 0.2, 30


class NoLabelsError(InputError):
    """The table has no labelled row outside the zero-propensity region."""


class WeightedTable:
    """A table's supported rows, which could have had a label, with weights that let the labelled ones stand for all.

    Args:
        outcomes: Pending rows are left out, observed or not, so that the others keep their propensities.
        population: Marks the rows that the rate is meant for, apart from the region. By default, all rows.
        blocked: The zero-propensity region, to which any row with a propensity of 0 is added.
        propensity: P(label observed), which may be NaN where it was not. None leaves the rows unweighted.
        user: Each row's user, by which the bootstrap resamples.
        floor: Clips propensities from below, at this share of their mean.
        recalibrate: Whether to fit the propensities' slope and intercept to this table first.
        confounders: Columns that the propensities have not seen. The recalibration adds their effects.

    Attributes:
        rows: The numbers of the supported rows. `observed`, `label`, `weight` and `propensity` belong to these.
        region: The numbers of the region's rows, with their `region_weight`.
        inverse: For each supported row, 1 / its floored propensity if observed and else 0; None without propensities.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        *,
        population: np.ndarray | bool = True,
        blocked: np.ndarray | bool = False,
        propensity: np.ndarray | None = None,
        user: np.ndarray | None = None,
        floor: float = 0.0,
        recalibrate: bool = False,
        confounders: Sequence[np.ndarray] = (),
    ) -> None:
        counted = ~outcomes.pending & (outcomes.weight > 0)
        in_region = counted & (blocked | (propensity is not None and propensity == 0))
        self.rows, self.region = np.flatnonzero(counted & population & ~in_region), np.flatnonzero(in_region)
        self.observed, self.label = outcomes.observed[self.rows], outcomes.label[self.rows]
        if not self.observed.any():
            raise NoLabelsError("No labelled row lies outside the zero-propensity region, so nothing is estimated.")
        self.weight, self.region_weight = (
            outcomes.weight[rows].astype(np.float64) for rows in (self.rows, self.region)
        )
        self.region_share = float(self.region_weight.sum() / (self.region_weight.sum() + self.weight.sum()))
        self.bootstrap = Bootstrap(len(counted), user)
        self.notes = self._describe(int(outcomes.observed[self.region].sum()))
        self.propensity = None if propensity is None else propensity[self.rows].astype(np.float64)
        if self.propensity is not None and recalibrate and self.has_unobserved:
            unseen = [column[self.rows] for column in confounders]
            self.propensity = nuisance.recalibrate(self.propensity, self.observed, self.weight, unseen)
        self.inverse = None if self.propensity is None else self._invert(self.propensity[self.observed], floor)

    @property
    def has_unobserved(self) -> bool:
        return not self.observed.all()

    @property
    def estimator(self) -> str:
        """The name of the best estimator that the table allows."""
        if self.inverse is None:
            return "observed_only"
        return "dr" if self.has_unobserved else "snips"

    @property
    def label_weight(self) -> np.ndarray:
        """How much of the population each supported row's label stands for."""
        return self.weight * (self.observed if self.inverse is None else self.inverse)

    def _invert(self, propensity: np.ndarray, floor: float) -> np.ndarray:
        weight, inverse = self.weight[self.observed], np.zeros(len(self.rows))
        # The mean propensity is the share of the population that is observed.
        population = self.weight.sum() if self.has_unobserved else (weight / propensity).sum()
        least = floor * weight.sum() / population
        inverse[self.observed] = 1 / np.maximum(propensity, least)
        if (clipped := (propensity < least).mean()) > _WORRYING_CLIPPED_SHARE:
            self.notes.append(
                f"{clipped:.1%} of the labelled rows have their propensity raised to the floor, {least:.2g}, "
                "which leaves some bias."
            )
        if not self.has_unobserved:
            self.notes.append(
                "The table has only labelled rows. IPS and DR need the others too, so SNIPS stands alone."
            )
        elif abs((ratio := self.weight @ inverse / population) - 1) > _WORRYING_MISMATCH:
            self.notes.append(
                f"The weights add up to {ratio:.2f} times the table's rows, so the propensities do not fit it. "
                "Do not trust IPS."
            )
        return inverse

    def _describe(self, labelled_in_region: int) -> list[str]:
        notes, positives = [], int(self.label.sum())
        if len(self.region):
            notes.append(
                f"{self.region_share:.1%} of the table has zero propensity. No estimator is unbiased there, "
                "so the estimates and the pairs leave it out."
            )
        if labelled_in_region:
            notes.append(f"{labelled_in_region:,} labelled rows lie in that region, and are left out with it.")
        if not self.bootstrap.by_user:
            notes.append(
                f"Without a column of {LEAST_USERS} users or more, the intervals resample rows. "
                "They are too narrow if one user's rows are alike."
            )
        if (rarer := min(positives, int(self.observed.sum()) - positives)) < _FEW_LABELS:
            notes.append(f"Only {rarer} rows have the rarer label, which is too few to trust the intervals.")
        return notes
