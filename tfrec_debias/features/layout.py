"""The shape of encoded features: all that a backbone needs to know about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

PADDING = 0
"""The id that fills the unused slots of a list."""


@dataclass(frozen=True)
class Field:
    """One embedded feature. Its first row in the fused table is its out-of-vocabulary row.

    Attributes:
        name: The feature's name.
        rows: How many rows of the embedding table it has.
        slots: How many columns of `ids` it takes. Only a list takes more than one.
        is_list: Whether its embedding is a mean of its entries'.
        is_cross: Whether it is a combination of other features.
        shares: For a sequence, the field whose vocabulary it shares. Its slots hold the latest entry first. Its ids
            have a range of their own, in that field's order, so that no count by id mixes histories with candidates.
    """

    name: str
    rows: int
    slots: int = 1
    is_list: bool = False
    is_cross: bool = False
    shares: str | None = None


@dataclass(frozen=True)
class Layout:
    """Encoded features are two matrices.

    `ids` [batch, slots] holds rows of one fused table, field after field. `dense` [batch, width]
    holds each numeric feature's scaled value, then its quantile rank, then the missing flags,
    then the components of the `vectors`, and then the `computed` features.
    """

    fields: tuple[Field, ...]
    numeric: tuple[str, ...] = ()
    flagged: tuple[str, ...] = ()  # the numeric features that have a missing flag
    computed: tuple[str, ...] = ()  # sines and cosines, vectors' flags, sequences' summaries, target encodings
    vectors: tuple[tuple[str, int], ...] = ()  # each one's name and number of components

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Rebuilds a layout from its `dataclasses.asdict`, as a Keras config stores it."""
        fields = tuple(Field(**field) for field in config["fields"])
        vectors = tuple(map(tuple, config.get("vectors", ())))
        return cls(fields, tuple(config["numeric"]), tuple(config["flagged"]), tuple(config["computed"]), vectors)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The row at which each field starts in the table. One more entry, the last, is the table's size."""
        return np.cumsum([PADDING + 1, *(field.rows for field in self.fields)], dtype=np.int32)

    @cached_property
    def field_of_slot(self) -> np.ndarray:
        """The number of the field that each column of `ids` belongs to."""
        return np.repeat(np.arange(len(self.fields)), np.array([field.slots for field in self.fields], int))

    @cached_property
    def first_slots(self) -> np.ndarray:
        """The column of `ids` at which each field starts. One more entry, the last, is the number of columns."""
        return np.cumsum([0, *(field.slots for field in self.fields)])

    def slots_of(self, field: int) -> slice:
        """Returns the columns of `ids` that belong to the field with that number."""
        return slice(int(self.first_slots[field]), int(self.first_slots[field + 1]))

    @property
    def sequences(self) -> list[int]:
        """The numbers of the fields that are sequences."""
        return [index for index, field in enumerate(self.fields) if field.shares is not None]

    def shared_field(self, sequence: int) -> int:
        """Returns the number of the field whose vocabulary the field with the number `sequence` shares."""
        return [field.name for field in self.fields].index(self.fields[sequence].shares or "")

    @property
    def vector_columns(self) -> list[range]:
        """The columns of `dense` that hold each vector's components, the one with the most variance first."""
        ends = accumulate((count for _, count in self.vectors), initial=2 * len(self.numeric) + len(self.flagged))
        return [range(*each) for each in pairwise(ends)]

    def column_of(self, name: str) -> int:
        """Returns the column of `dense` that holds a `computed` feature."""
        return self.dense_width - len(self.computed) + self.computed.index(name)

    def flag_of(self, name: str) -> int:
        """The column of `dense` that says whether a `flagged` feature is missing."""
        return 2 * len(self.numeric) + self.flagged.index(name)

    @property
    def unknown_ids(self) -> np.ndarray:
        """The out-of-vocabulary id of each slot."""
        return self.first_rows[self.field_of_slot]

    @property
    def table_rows(self) -> int:
        """The number of rows in the embedding table."""
        return int(self.first_rows[-1])

    @property
    def slots(self) -> int:
        """The number of columns of `ids`."""
        return len(self.field_of_slot)

    def embedded_width(self, embedding_dim: int) -> int:
        """Returns the width of all embeddings and `dense` side by side."""
        return len(self.fields) * embedding_dim + self.dense_width

    @property
    def dense_width(self) -> int:
        """The number of columns of `dense`."""
        return 2 * len(self.numeric) + len(self.flagged) + sum(count for _, count in self.vectors) + len(self.computed)
