"""A sample of encoded rows that a run hands on to its warm starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tfrec_debias.features.cache import Arrays
from tfrec_debias.features.layout import PADDING, Layout

_MOST_ROWS, _MOST_CELLS = 20_000, 10_000_000


def most_kept(layout: Layout) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // (layout.slots + layout.dense_width))


@dataclass(frozen=True)
class KeptRows:
    """The rows' `features` in a `layout`, and further `columns` with an entry for each."""

    layout: Layout
    features: Arrays
    columns: Sequence[np.ndarray]

    def __len__(self) -> int:
        return len(self.features["ids"])

    @property
    def stored(self) -> list[np.ndarray]:
        return [self.layout.field_of_slot, self.features["ids"], self.features["dense"], *self.columns]

    def after(self, stored: Sequence[np.ndarray], origins: np.ndarray) -> Self:
        """The latest of an earlier run's rows and these. Vocabularies and lists may have grown since."""
        field_of_slot, ids, *others = stored
        old, new = np.unique(origins, return_index=True)
        entry = np.arange(len(field_of_slot)) - np.searchsorted(field_of_slot, field_of_slot)
        renumbered = np.full((len(ids), self.layout.slots), PADDING, np.int32)
        renumbered[:, self.layout.first_slots[field_of_slot] + entry] = new[np.searchsorted(old, ids)]
        pairs = zip([renumbered, *others], self.stored[1:], strict=True)
        ids, dense, *columns = (np.concatenate(pair)[-most_kept(self.layout) :] for pair in pairs)
        return type(self)(self.layout, {"ids": ids, "dense": dense}, columns)
