"""How a history becomes one embedding."""

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras

_AGES = np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 35, 60, 120])  # where each band of ages starts
_BAND_OF_AGE = np.searchsorted(_AGES, np.arange(_AGES[-1] + 1), side="right") - 1
_UNITS, _MOST_SCORE = 16, 30
_ATTENTION = 0.3  # at full size, the unit learns the training rows' noise within two epochs
_LIKENESS = 2.0


class Attention(keras.layers.Layer):
    """Pools a history with the activation unit of DIN (Zhou et al., KDD 2018), and with recency.

        score[i] = recency[age of i] + 0.3 v . relu(W [entry[i], entry[i] * candidate, candidate] + b[age of i])

    Each coordinate has its own `recency`, so some can follow the latest entry and others the whole history. The result
    is the mean of the entries under the softmax of the scores, and zero for an empty history.

    A backbone adds the first coordinate to its logit. That one also gets twice the inner product of the result and the
    candidate, over the other coordinates. The layers above would take many epochs to find this product.

    No weight depends on the number of slots, so a warm start may add some.

    Args:
        dim: The width of an embedding.
        attends: With False, the result is a plain mean, weighted by one `recency` for all coordinates.
        seed: Seeds the initial weights.
    """

    def __init__(self, dim: int, *, attends: bool, seed: int | None) -> None:
        super().__init__()
        self._attends = attends
        powers = np.resize([2.0, 1.0, 2.0, 0.5], dim) if attends else np.ones(1)
        start = -np.outer(np.log1p(_AGES), powers)
        self.recency = self.add_weight("recency", start.shape, initializer=keras.initializers.Constant(start))
        if attends:
            glorot = keras.initializers.GlorotUniform(seed)
            self.kernel = self.add_weight("kernel", (3 * dim, _UNITS), initializer=glorot)
            self.biases = self.add_weight("biases", (len(_AGES), _UNITS), initializer="zeros")
            self.readout = self.add_weight("readout", (_UNITS, 1), initializer="zeros")

    def call(self, entries: tf.Tensor, row: tf.Tensor, age: tf.Tensor, candidate: tf.Tensor) -> tf.Tensor:
        """Pools the `entries` of all histories, [entries, dim], by their `row` of `candidate`, [batch, dim]."""
        band, batch = tf.gather(_BAND_OF_AGE, tf.minimum(age, _AGES[-1])), tf.shape(candidate)[0]
        scores = _rows(self.recency, band)
        if self._attends:
            wanted = _rows(candidate, row)
            hidden = tf.concat([entries, entries * wanted, wanted], 1) @ self.kernel + _rows(self.biases, band)
            scores += tf.nn.relu(hidden) @ (_ATTENTION * self.readout)
        weights = tf.exp(tf.clip_by_value(scores, -_MOST_SCORE, _MOST_SCORE))
        sums, totals = (tf.math.unsorted_segment_sum(each, row, batch) for each in (entries * weights, weights))
        pooled = tf.math.divide_no_nan(sums, totals)
        if not self._attends:
            return pooled
        first = np.eye(1, candidate.shape[1], dtype=np.float32)
        return pooled + (pooled * candidate) @ (_LIKENESS * (1 - first).T * first)


def _rows(matrix: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """The product makes the gradient dense. A sparse one would take the optimizers' slow path."""
    return tf.gather(matrix * 1.0, places)
