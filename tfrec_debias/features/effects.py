"""Encoded features as the columns of a small linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from tfrec_debias.features.layout import PADDING, Layout

_MOST_IDS = 256
RANK_SCALE = np.sqrt(12)
"""Gives evenly spread ranks a variance of 1."""


@dataclass(frozen=True)
class Effects:
    """A count of each of the commonest `ids`, and then the centred rank of some numeric features, the `numbers`."""

    ids: np.ndarray
    numbers: np.ndarray
    layout: Layout

    @classmethod
    def of(cls, ids: np.ndarray, numbers: np.ndarray, layout: Layout) -> Self:
        """Chooses among the `ids` of some rows. The many entries of a history would crowd out all others."""
        ids = ids[:, ~np.isin(layout.field_of_slot, layout.sequences)]
        distinct, counts = np.unique(ids[ids != PADDING], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(_MOST_IDS, (counts > 1).sum())]
        return cls(np.sort(distinct[commonest]), numbers, layout)

    def __call__(self, features: Mapping[str, Any]) -> sparse.csr_array:
        ids = features["ids"]
        row, slot = np.nonzero(np.isin(ids, self.ids))
        places = row, np.searchsorted(self.ids, ids[row, slot])
        counts = sparse.coo_array((np.ones(len(row)), places), shape=(len(ids), len(self.ids)))
        ranks = (features["dense"][:, len(self.layout.numeric) + self.numbers] - 0.5) * RANK_SCALE
        return sparse.hstack([counts, sparse.coo_array(ranks)], "csr")


def strongest_numbers(dense: np.ndarray, signal: np.ndarray, layout: Layout, most: int = 64) -> np.ndarray:
    """The numeric features whose ranks go with `signal` most."""
    count = len(layout.numeric)
    return np.argsort(-np.abs((signal - signal.mean()) @ dense[:, count : 2 * count]), kind="stable")[:most]
