"""The inputs of the served model, read from rows."""

import numpy as np
import pyarrow as pa

from tfrec_debias.config import FeaturesConfig
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.cells.vectors import to_matrix
from tfrec_debias.data.tables.columns import numbers, require, seconds, whole_numbers
from tfrec_debias.data.tables.reader import Rows

EARLIEST_TIME = 1e8
"""In epoch seconds."""


def feature_kinds(features: FeaturesConfig, time: str | None) -> dict[str, Kind]:
    """Returns the kind of each input of the served model, in order. `time` is one only for calendar features."""
    return {
        **dict.fromkeys(features.categorical, Kind.CATEGORY),
        **dict.fromkeys(features.numeric, Kind.NUMBER),
        **dict.fromkeys(features.listed, Kind.LIST),
        **dict.fromkeys(features.vector, Kind.VECTOR),
        **({time: Kind.TIME} if features.calendar and time else {}),
    }


def read_features(rows: Rows, kinds: dict[str, Kind]) -> pa.Table:
    """Returns the columns in the types of the serving signature."""
    readers = {
        Kind.NUMBER: numbers,
        Kind.TIME: _calendar_seconds,
        Kind.INTEGER: whole_numbers,
        Kind.VECTOR: Rows.vectors,
    }
    return pa.table({name: readers[k](rows, name) if k in readers else rows.get(name, k) for name, k in kinds.items()})


def _calendar_seconds(rows: Rows, name: str) -> np.ndarray:
    """Refuses day numbers and a spreadsheet's serial dates, which can order rows but would give a wrong hour."""
    times = seconds(rows, name)
    require(rows, name, times > EARLIEST_TIME, "is too small for epoch seconds. Write the time as 2024-05-31 18:30:00.")
    return times


def to_arrays(table: pa.Table) -> dict[str, np.ndarray]:
    """Converts columns to NumPy. Text becomes one bytes object for each distinct value, which is fastest to feed."""

    def to_array(column: pa.Array) -> np.ndarray:
        if pa.types.is_string(column.type) or pa.types.is_dictionary(column.type):
            encoded = column.dictionary_encode()
            return encoded.dictionary.cast(pa.binary()).to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
        return to_matrix(column) if pa.types.is_fixed_size_list(column.type) else column.to_numpy(zero_copy_only=False)

    return {
        name: to_array(column.combine_chunks()) for name, column in zip(table.column_names, table.columns, strict=True)
    }
