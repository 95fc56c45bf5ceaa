"""What a team has without this package: a Keras DCN with one Embedding layer for each feature."""

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras, tfrs


def stock_dcn(sizes, numbers: int, *, embedding_dim: int, cross_layers: int, rank: int, hidden_units) -> keras.Model:
    """From a matrix of ids and one of numbers to a logit."""
    ids, dense = keras.Input((len(sizes),), dtype=tf.int32), keras.Input((numbers,))
    embedded = [keras.layers.Embedding(size, embedding_dim)(ids[:, place]) for place, size in enumerate(sizes)]
    inputs = crossed = deep = keras.layers.Concatenate()([*embedded, dense])
    for _ in range(cross_layers):
        crossed = tfrs.layers.dcn.Cross(rank)(inputs, crossed)
    for units in hidden_units:
        deep = keras.layers.Dense(units, "relu")(deep)
    return keras.Model([ids, dense], keras.layers.Dense(1)(keras.layers.Concatenate()([crossed, deep])))


def compiled(model: keras.Model, optimizer: str) -> keras.Model:
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def from_memory(ids: np.ndarray, dense: np.ndarray, label: np.ndarray, batch_size: int) -> tf.data.Dataset:
    """Ready batches, without end."""
    rows = tf.data.Dataset.from_tensor_slices(((ids, dense), label.astype(np.float32)))
    return rows.batch(batch_size, drop_remainder=True).cache().repeat()
