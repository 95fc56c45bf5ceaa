"""How far a run has learned, so that a warm start reads each row once.

A time alone is not enough: if the times are dates, more rows of the last date may arrive after the run.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.data.cells.vectors import hashable
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.data.tables.columns import fingerprints, mixed

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Frontier:
    time: int  # of the latest label that the run has learned
    rows: np.ndarray  # the hashes of the rows of that time; a run of format 1 has none

    def learned(self, rows: np.ndarray, *, has_earlier_rows: bool) -> np.ndarray:
        """Marks the `rows` of that time which the run has learned. In doubt it marks none, so no new row is lost."""
        if not len(self.rows):
            return np.full(len(rows), has_earlier_rows and len(rows) == 1)
        known = pd.Series(self.rows).value_counts()
        found = pd.Series(rows).groupby(rows).cumcount().to_numpy() < known.reindex(rows, fill_value=0).to_numpy()
        # Where rows have few distinct values, new ones look like old ones even in a log that holds no old one.
        telling = has_earlier_rows or found.all() or 2 * len(known) > len(self.rows)
        return found & (telling and found.sum() >= _NEARLY_ALL * len(self.rows))


def hash_rows(features: pa.Table | pa.RecordBatch, outcomes: Outcomes) -> np.ndarray:
    return outcomes.hashes(hash_features(features))


def hash_features(features: pa.Table | pa.RecordBatch) -> np.ndarray:
    """Returns a hash of each row that is the same in every run and for every order of the columns."""
    hashes = np.zeros(len(features), np.uint64)
    for name in sorted(features.column_names):
        column = features[name]
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        is_text = pa.types.is_string(column.type) or pa.types.is_dictionary(column.type)
        values = fingerprints(column.cast(pa.string())) if is_text else hashable(column)
        hashes = mixed(hashes, values)
    return hashes
