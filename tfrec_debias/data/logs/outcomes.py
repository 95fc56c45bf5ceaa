"""What happened to each row: whether it was shown, whether its label was observed, and the label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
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

    @staticmethod
    def columns(data: DataConfig) -> list[str]:
        return list(filter(None, [data.shown, data.click, data.conversion, data.weight, data.propensity]))

    @classmethod
    def read(cls, rows: Rows, data: DataConfig, notes: Counter[str]) -> Self:
        """Reads the labels, and counts in `notes` every row that had to be reinterpreted."""
        shown = np.ones(len(rows), bool)
        if data.shown:
            shown, empty = _flag(rows, data.shown)
            require(rows, data.shown, ~empty, "is empty. Write 1 for a row that was shown and 0 otherwise.")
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
            valid = ((propensity > 0) & (propensity <= 1)) | ~observed
            require(rows, data.propensity, valid, "is not a propensity above 0 and up to 1.")
        return cls(shown, observed, label & observed, weight, propensity, np.zeros(len(rows), bool), empty_label)

    @classmethod
    def never_shown(cls, count: int) -> Self:
        no = np.zeros(count, bool)
        return cls(no, no, no, np.ones(count, np.float32), np.full(count, np.nan, np.float32), no, no)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def _flag(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the column with False for empty cells, and a mask of those cells."""
    column = rows.get(name, Kind.FLAG)
    return column.fill_null(False).to_numpy(zero_copy_only=False), column.is_null().to_numpy(zero_copy_only=False)
