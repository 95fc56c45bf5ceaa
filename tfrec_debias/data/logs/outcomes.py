"""What happened to each row: whether it was shown, whether its label was observed, and the label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from tfrec_debias.config import DataConfig
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import mixed, numbers, require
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
        return mixed(mixed(mixed(features, self.stage), self.weight), self.logged_propensity)

    def take(self, rows: np.ndarray) -> Self:
        """Returns the outcomes of some rows, given by a mask or by number."""
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def hiding(self, rows: np.ndarray) -> Self:
        """Returns the outcomes as they would be if the masked rows had never been shown."""
        names = ("shown", "observed", "label", "empty_label")
        return replace(self, **{name: getattr(self, name) & ~rows for name in names})

    @staticmethod
    def columns(data: DataConfig) -> list[str]:
        labels = [data.shown, data.click, data.conversion]
        return list(filter(None, [*labels, data.weight, data.propensity, data.explored, data.explore_probability]))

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
        return cls(shown, observed, label & observed, weight, propensity, pending, empty_label, explore_probability)

    @classmethod
    def never_shown(cls, count: int) -> Self:
        no, zeros = np.zeros(count, bool), np.zeros(count, np.float32)
        return cls(no, no, no, zeros + 1, zeros + np.nan, no, no, zeros)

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


def _flag(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the column with False for empty cells, and a mask of those cells."""
    column = rows.get(name, Kind.FLAG)
    return column.fill_null(False).to_numpy(zero_copy_only=False), column.is_null().to_numpy(zero_copy_only=False)
