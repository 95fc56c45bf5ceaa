"""Lets young clicks teach conversions without bias, where the log says when each conversion arrived."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfrec_debias.data.logs.delays import end_of
from tfrec_debias.data.logs.outcomes import Outcomes

_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60}


class Arrivals(NamedTuple):
    """The `shares` of all conversions that arrive within so many `seconds`."""

    seconds: list[float]
    shares: list[float]

    def __call__(self, age: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(age, self.seconds, self.shares))

    def time_to(self, share: float) -> str:
        seconds = np.interp(share, self.shares, self.seconds)
        unit = next((name for name, size in _UNITS.items() if seconds >= 1.5 * size), "minutes")
        return f"{seconds / _UNITS[unit]:.1f} {unit}"


def ages(outcomes: Outcomes, time: np.ndarray, logged: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The seconds that each row has had to convert: up to the table's last click or conversion."""
    delay = np.nan_to_num(outcomes.delay).astype(np.float64)
    end = max(end_of(each) for each in (time[logged], (time + delay)[outcomes.label]) if len(each))
    return np.maximum(end - time, delay)


def without_young_negatives(outcomes: Outcomes, arrived: np.ndarray, rate: np.ndarray | float, seed: int) -> Outcomes:
    """Marks rows without a conversion as pending, just so often that the others are a fair sample.

    Of the rows that will convert, only the share `arrived` has done so. Keeping as large a share of those that never
    will leaves the odds as they will be in the end. `rate` is a rough estimate of each row's final rate.
    """
    chance = np.where(outcomes.observed, arrived * (1 - rate) / (1 - rate * arrived), arrived)
    pending = ~outcomes.label & (np.random.default_rng([seed, 13]).random(len(arrived)) >= chance)
    return replace(outcomes, pending=pending)
