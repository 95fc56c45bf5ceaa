"""Arrays as TensorProtos, with the values in the typed fields, as TF Serving writes them."""

from typing import Any

import numpy as np
import tensorflow as tf

_FIELDS = {tf.string: "string_val", tf.float32: "float_val", tf.int64: "int64_val"}


def fill(proto: Any, array: np.ndarray) -> None:
    dtype = tf.as_dtype(array.dtype)
    if dtype not in _FIELDS:
        proto.CopyFrom(tf.make_tensor_proto(array))
        return
    proto.dtype = dtype.as_datatype_enum
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    getattr(proto, _FIELDS[dtype]).extend(array.ravel().tolist())


def to_array(proto: Any) -> np.ndarray:
    if proto.dtype == tf.string.as_datatype_enum:  # make_ndarray would pad every text to the longest
        return np.array(list(proto.string_val), object).reshape([dim.size for dim in proto.tensor_shape.dim])
    return tf.make_ndarray(proto)
