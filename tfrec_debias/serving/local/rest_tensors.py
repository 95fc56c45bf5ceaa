"""Tensors in TF Serving's two JSON forms: by row and by column."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.serving.local.model_manager import invalid

Arrays = dict[str, np.ndarray]
_ACCEPTED: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}, "O": {str, dict}}


def from_rows(rows: Any, expected: Mapping[str, Any]) -> Arrays:
    if not isinstance(rows, list) or not rows:
        raise invalid("'instances' must be a list of at least one row")
    if len(expected) == 1 and not _names_inputs(rows[0]):
        return from_columns(rows, expected)
    names = set(expected)
    for row in rows:
        if not isinstance(row, dict):
            raise invalid("Each of 'instances' must be an object with the named inputs")
        if row.keys() != names:
            if unknown := row.keys() - names:
                raise invalid(f"The signature does not have named input: {min(unknown)}")
            raise invalid(f"A row's keys must be equal to: {', '.join(sorted(names))}")
    return from_columns({name: [row[name] for row in rows] for name in names}, expected)


def from_columns(columns: Any, expected: Mapping[str, Any]) -> Arrays:
    if not _names_inputs(columns):
        columns = dict.fromkeys(expected, columns) if len(expected) == 1 else {}
    if missing := [name for name in expected if name not in columns]:
        raise invalid(f"Missing named input: {min(missing)} in 'inputs' object.")
    return {name: _to_array(name, columns[name], tf.as_dtype(info.dtype)) for name, info in expected.items()}


def to_columns(outputs: Arrays) -> Any:
    """Converts outputs to JSON by column. As in TF Serving, a single output is sent without its name."""
    columns = {name: (_decode(array) if array.dtype == object else array).tolist() for name, array in outputs.items()}
    return columns if len(columns) > 1 else next(iter(columns.values()))


def to_rows(outputs: Arrays) -> Any:
    if not isinstance(columns := to_columns(outputs), dict):
        return columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _names_inputs(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _to_array(name: str, values: Any, dtype: tf.DType) -> np.ndarray:
    target = np.dtype(dtype.as_numpy_dtype)
    try:
        cells = np.array(values, object)  # rows of unequal length stay lists, which no type accepts
        if set(map(type, cells.flat)) <= _ACCEPTED[target.kind]:
            with np.errstate(over="ignore"):
                return np.asarray(_encode(cells), object) if target.kind == "O" else cells.astype(target)
    except ValueError, TypeError, KeyError, OverflowError, RuntimeError:
        pass
    raise invalid(f"A JSON value of input {name} is not of expected type: {dtype.name}")


_encode = np.frompyfunc(
    lambda cell: cell.encode() if isinstance(cell, str) else b64decode(cell["b64"], validate=True), 1, 1
)
_decode = np.frompyfunc(lambda cell: cell.decode(errors="replace"), 1, 1)
