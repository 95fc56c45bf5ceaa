"""Looks up numbers by integer keys, with stock ops and without a resource that an export would have to track."""

import numpy as np
import tensorflow as tf


class SortedTable(tf.Module):
    """`values` has a row for each of `keys`, and then one for any other key."""

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        super().__init__()
        order = np.append(np.argsort(keys), len(keys))
        last = np.iinfo(np.int64).max
        self._keys = tf.Variable(np.append(keys.astype(np.int64), last)[order], trainable=False)
        self._values = tf.Variable(values[order].astype(np.float32), trainable=False)

    def __call__(self, keys: tf.Tensor) -> tf.Tensor:
        # As tensors, because a gather from a variable would make every later read copy all of it.
        known, values = tf.convert_to_tensor(self._keys), tf.convert_to_tensor(self._values)
        place = tf.reshape(tf.searchsorted(known, tf.reshape(keys, [-1])), tf.shape(keys))
        return tf.gather(values, tf.where(tf.gather(known, place) == keys, place, known.shape[0] - 1))
