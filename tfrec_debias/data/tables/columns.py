"""Columns of a batch as checked NumPy arrays. An error names the file, the row and the column."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.data.cells.kinds import BadValueError, Kind, refuse
from tfrec_debias.data.tables.reader import BLOCKED, Rows
from tfrec_debias.errors import InputError


def column_names(argument: str, names: Any) -> list[str]:
    """Checks an argument that holds one column name or several, and returns the distinct names."""
    listed = list(names) if isinstance(names, list | tuple) else [names]
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"{argument} must be given as the name of a column, got a {type(name).__name__}.")
    return list(dict.fromkeys(listed))


def numbers(rows: Rows, name: str) -> np.ndarray:
    """Returns a numeric column as float32, with NaN for missing."""
    return rows.get(name, Kind.NUMBER).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)


def whole_numbers(rows: Rows, name: str) -> np.ndarray:
    column = rows.get(name, Kind.INTEGER)
    if column.null_count:
        require(rows, name, np.asarray(column.is_valid()), "is empty. Give every row a whole number.")
    return column.to_numpy()


def probabilities(rows: Rows, name: str, may_be_empty: np.ndarray | bool = False) -> np.ndarray:
    values = numbers(rows, name)
    valid = ((values >= 0) & (values <= 1)) | (np.isnan(values) & may_be_empty)
    require(rows, name, valid, "is not a probability from 0 to 1.")
    return values


def seconds(rows: Rows, name: str) -> np.ndarray:
    """Returns a time column as epoch seconds."""
    times = rows.get(name, Kind.TIME).to_numpy(zero_copy_only=False)
    require(rows, name, ~np.isnan(times), "is empty. Give every row a time.")
    return np.floor(times).astype(np.int64)


def fingerprints(categories: pa.Array) -> np.ndarray:
    """Returns a 64-bit hash of each category, so that grouping needs no text in memory."""
    encoded = categories.dictionary_encode()
    hashes = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return hashes[encoded.indices.to_numpy()]


def mixed(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Mixes one more column into the hashes of rows."""
    return pd.util.hash_array(hashes + pd.util.hash_array(values))


def matches_rule(rows: Rows) -> np.ndarray:
    """Marks the rows that the `blocked` or `hide` rule matches."""
    return rows.get(BLOCKED, Kind.FLAG).fill_null(False).to_numpy(zero_copy_only=False)


def require(rows: Rows, name: str, valid: np.ndarray, problem: str) -> None:
    try:
        if not valid.all():
            refuse(rows.get(name, Kind.CATEGORY, as_ids=False), pa.array(~valid), problem)
    except BadValueError as error:
        raise rows.error(name, error) from None
