"""What happened to each row: whether it was shown, whether its label was observed, and the label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from tfrec_debias.config import DataConfig
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import mixed, numbers, require, seconds
from tfrec_debias.data.tables.reader import Rows


@dataclass(frozen=True)
class Outcomes:
    """One entry for each row. The label is a conversion, or a click where there is no conversion."""

    shown: np.ndarray
    observed: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    logged_propensity: np.ndarray  # NaN where there is none
    pending: np.ndarray  # too young for the label to be final
    empty_label: np.ndarray  # clicked, with an empty cell for the conversion
    explore_probability: np.ndarray  # 0 unless the row was shown at random, and 1 if all such rows had one chance
    further_labels: np.ndarray  # a bit for each conversion after the first
    value: np.ndarray  # of a positive label; NaN where there is none
    delay: np.ndarray  # the seconds until a conversion arrived; NaN where that is not known

    @property
    def explored(self) -> np.ndarray:
        return self.explore_probability > 0

    @property
    def labelled(self) -> np.ndarray:
        return self.observed & ~self.pending

    @property
    def stage(self) -> np.ndarray:
        """How far each row got: 0 if it was not shown, 1 if shown, 2 if observed, and 3 for a positive label."""
        return self.shown.astype(np.uint8) + self.observed + self.label

    def hashes(self, features: np.ndarray) -> np.ndarray:
        """Returns hashes of whole rows, given the hashes of their features."""
        return mixed(
            mixed(mixed(features, self.stage + 4 * self.further_labels.astype(np.uint32)), self.weight),
            self.logged_propensity,
        )

    def take(self, rows: np.ndarray) -> Self:
        """Returns the outcomes of some rows, given by a mask or by number."""
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def of_conversion(self, index: int, data: DataConfig) -> Self:
        """Returns the outcomes with that conversion as their label. Only the first has a model of its delay."""
        if not index:
            return self
        pending = self.pending & (not data.conversion_time)
        label = (self.further_labels >> (index - 1) & 1).astype(bool) & self.observed & ~pending
        return replace(self, label=label, pending=pending)

    def hiding(self, rows: np.ndarray) -> Self:
        """Returns the outcomes as they would be if the masked rows had never been shown."""
        names = ("shown", "observed", "label", "empty_label")
        return replace(self, **{name: getattr(self, name) & ~rows for name in names})

    @staticmethod
    def columns(data: DataConfig) -> list[str]:
        others = [data.weight, data.propensity, data.conversion_time and data.time]
        return [*(column for _, column in data.outcomes), *filter(None, others)]

    @classmethod
    def read(cls, rows: Rows, data: DataConfig, notes: Counter[str]) -> Self:
        """Reads the labels, and counts in `notes` every row that had to be reinterpreted."""
        shown = np.ones(len(rows), bool)
        if data.shown:
            shown, empty = _flag(rows, data.shown)
            require(rows, data.shown, ~empty, "is empty. Write 1 for a row that was shown and 0 otherwise.")
        explore_probability = _explore_probability(rows, data)
        shown = shown | (explore_probability > 0)
        label, no_label = _flag(rows, data.target.column)
        if data.target.is_rating:
            notes["have no label and count as not observed"] += int((shown & no_label).sum())
            shown = observed = shown & ~no_label
        else:
            click, no_click = _flag(rows, data.click or "")
            notes["have an empty click label and count as not clicked"] += int((shown & no_click).sum())
            notes["were clicked though not marked as shown, and count as shown"] += int((click & ~shown).sum())
            shown = shown | click
            observed = click if data.conversion else shown
        empty_label = np.zeros(len(rows), bool)
        if data.target.needs_click:
            notes["converted without a click, and count as not clicked"] += int((label & ~observed).sum())
            empty_label = observed & no_label
            unless = ", unless they are the latest" if data.time else ""
            notes[f"were clicked, have an empty conversion label and count as not converted{unless}"] += int(
                empty_label.sum()
            )

        weight = np.ones(len(rows), np.float32)
        if data.weight:
            # As doubles, since the scale may be any until the whole table has been read.
            weight = rows.get(data.weight, Kind.NUMBER).to_numpy(zero_copy_only=False).astype(np.float64)
            require(rows, data.weight, np.isfinite(weight) & (weight >= 0), "is not a weight of 0 or more.")
        propensity = np.full(len(rows), np.nan, np.float32)
        if data.propensity:
            propensity = numbers(rows, data.propensity)
            valid = ((propensity > 0) & (propensity <= 1)) | ~observed | (explore_probability > 0)
            require(rows, data.propensity, valid, "is not a propensity above 0 and up to 1.")
        pending = np.zeros(len(rows), bool)
        further = np.zeros(len(rows), np.uint16)
        for bit, name in enumerate(data.conversions[1:]):
            further |= (_flag(rows, name)[0] & observed).astype(np.uint16) << bit
        label = label & observed
        details = explore_probability, further, _value(rows, data, label, notes), _delay(rows, data, label, observed)
        return cls(shown, observed, label, weight, propensity, pending, empty_label, *details)

    @classmethod
    def never_shown(cls, count: int) -> Self:
        no, zeros = np.zeros(count, bool), np.zeros(count, np.float32)
        unknown = zeros + np.nan
        return cls(no, no, no, zeros + 1, unknown, no, no, zeros, no.astype(np.uint16), unknown, unknown)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def _explore_probability(rows: Rows, data: DataConfig) -> np.ndarray:
    explored = _flag(rows, data.explored)[0] if data.explored else np.zeros(len(rows), bool)
    if not data.explore_probability:
        return explored.astype(np.float32)
    chance = numbers(rows, data.explore_probability)
    valid = ((chance > 0) & (chance <= 1)) | ~explored
    require(rows, data.explore_probability, valid, "is not a chance above 0 and up to 1, which an explored row needs.")
    return np.where(explored, chance, np.float32(0))


def _value(rows: Rows, data: DataConfig, positive: np.ndarray, notes: Counter[str]) -> np.ndarray:
    if not data.value:
        return np.full(len(rows), np.nan, np.float32)
    value = np.where(positive, numbers(rows, data.value), np.float32(np.nan))
    require(rows, data.value, ~((value < 0) | np.isinf(value)), "is not a value of 0 or more.")
    notes[f"have a positive label and no {data.value!r}, and do not count for it"] += int(
        np.isnan(value[positive]).sum()
    )
    return value


def _delay(rows: Rows, data: DataConfig, converted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    if not (data.conversion_time and data.time):
        return np.full(len(rows), np.nan, np.float32)
    name, label = data.conversion_time, data.target.column
    delay = np.floor(rows.get(name, Kind.TIME).to_numpy(zero_copy_only=False)) - seconds(rows, data.time)
    require(
        rows, name, ~(converted & np.isnan(delay)), f"is empty, though {label!r} is 1. Give each conversion a time."
    )
    require(rows, name, ~(converted & (delay < 0)), f"is before the row's {data.time!r}. Check the time zones.")
    require(rows, name, ~(observed & ~converted & (delay >= 0)), f"is a conversion's time, though {label!r} is not 1.")
    return np.where(converted, delay, np.nan).astype(np.float32)


def _flag(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the column with False for empty cells, and a mask of those cells."""
    column = rows.get(name, Kind.FLAG)
    return column.fill_null(False).to_numpy(zero_copy_only=False), column.is_null().to_numpy(zero_copy_only=False)
