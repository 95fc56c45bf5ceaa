"""Brings raw columns, as a tf.data pipeline may hold them, into the types and shapes of the serving signature."""

from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from tfrec_debias.errors import InputError, suggest


def standardize(
    columns: Mapping[str, Any], types: Mapping[str, tf.DType], lists: Collection[str], vectors: Mapping[str, int | None]
) -> tuple[dict[str, tf.Tensor], bool]:
    """Returns the columns of `types` with the shape [batch], and whether they were a single row without that axis.

    The `vectors`, each given with its length if that is known, get the shape [batch, length].
    A column that already has its type and shape passes through without an op.
    """
    if not isinstance(columns, Mapping):
        raise InputError(f"Expected a dict from column names to tensors, got {type(columns).__name__}.")
    for name in types:
        if name not in columns:
            raise InputError(f"The batch has no column {name!r}. {suggest(name, columns)}")
    tensors = {name: _as_tensor(columns[name]) for name in types}
    is_single = any(tensor.shape.rank == 0 for tensor in tensors.values()) or all(
        name in vectors and tensor.shape.rank == 1 for name, tensor in tensors.items()
    )
    if is_single:
        tensors = {name: tf.expand_dims(tensor, 0) for name, tensor in tensors.items()}
    return {
        name: _vector(tensor, name, vectors[name])
        if name in vectors
        else _column(tensor, name, types[name], is_list=name in lists)
        for name, tensor in tensors.items()
    }, is_single


def _vector(tensor: Any, name: str, length: int | None) -> tf.Tensor:
    is_ragged = isinstance(tensor, tf.RaggedTensor)
    if is_ragged or tensor.dtype == tf.string or not tensor.shape.is_compatible_with([None, length]):
        got = "a ragged or sparse tensor" if is_ragged else f"{tensor.dtype.name} of shape {tensor.shape}"
        raise InputError(f"The vector {name!r} must be numbers of shape [batch, {length or 'length'}], got {got}.")
    return tf.cast(tensor, tf.float32)


def _as_tensor(column: Any) -> Any:
    if isinstance(column, tf.SparseTensor):  # as tf.io.VarLenFeature gives a list
        return tf.RaggedTensor.from_sparse(column) if column.shape.rank == 2 else column.values
    return column if tf.is_tensor(column) else tf.convert_to_tensor(column)


def _column(tensor: Any, name: str, dtype: tf.DType, *, is_list: bool) -> tf.Tensor:
    given = tensor.dtype
    if given != dtype:
        # Text and floats would need the parsing that tables get, and a float32 holds neither an id nor a time.
        if given == tf.string or (given.is_floating and dtype != tf.float32):
            wanted = {tf.string: "strings or integers", tf.float32: "numbers", tf.int64: "integer epoch seconds"}[dtype]
            raise InputError(f"The column {name!r} must hold {wanted}, got {given.name}. Convert it first.")
        tensor = tf.strings.as_string(tensor) if dtype == tf.string else tf.cast(tensor, dtype)
    if tensor.shape.rank in (1, None):
        return tensor
    if tensor.shape.rank == 2 and is_list:
        return tf.strings.reduce_join(tensor, 1, separator=",")
    if tensor.shape.rank == 2 and tensor.shape[1] == 1:
        return tf.squeeze(tensor, 1)
    raise InputError(f"The column {name!r} must have the shape [batch] or [batch, 1], got {tensor.shape}.")
