"""Arrays as TensorProtos, with the values in the typed fields, as TF Serving writes them."""

from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2

_FIELDS = {np.dtype(object): "string_val", np.dtype(np.float32): "float_val", np.dtype(np.int64): "int64_val"}


def fill(proto: Any, array: np.ndarray) -> None:
    if field := _FIELDS.get(array.dtype):
        proto.MergeFromString(_header(array.dtype, array.shape))
        getattr(proto, field).extend(array.ravel().tolist())
    else:
        proto.CopyFrom(tf.make_tensor_proto(array))


@lru_cache(64)
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    """Hundreds of inputs share a type and a shape, and setting those takes longer than one row's values do."""
    described = {"dtype": tf.as_dtype(dtype).as_datatype_enum, "tensor_shape": tf.TensorShape(shape).as_proto()}
    return tensor_pb2.TensorProto(**described).SerializeToString()


def to_array(proto: Any) -> np.ndarray:
    if proto.dtype == tf.string.as_datatype_enum:  # make_ndarray would pad every text to the longest
        return np.array(list(proto.string_val), object).reshape([dim.size for dim in proto.tensor_shape.dim])
    return tf.make_ndarray(proto)
