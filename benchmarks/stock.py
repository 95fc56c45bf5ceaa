"""What a team has without this package: a Keras DCN with one Embedding layer for each feature."""

import time

import numpy as np
import tensorflow as tf
from reference import DENSE, SIZES, SPARSE, reference_log

from tfrec_debias._keras import keras, tfrs

BATCH, STEPS = 4096, 16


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


def compiled(model: keras.Model, optimizer) -> keras.Model:
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def stock_rate(shape: dict, optimizer: str = "Adam") -> float:
    """Rows a second, on ready batches in memory and without the time of tracing: the median of four short epochs."""
    log, model = reference_log(BATCH * STEPS), compiled(stock_dcn(SIZES, len(DENSE), **shape), optimizer)
    rows = (log[SPARSE].to_numpy(), log[DENSE].to_numpy()), log["clicked"].to_numpy(np.float32)
    batches, ends = tf.data.Dataset.from_tensor_slices(rows).batch(BATCH, drop_remainder=True).cache().repeat(), []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(batches, epochs=5, steps_per_epoch=STEPS, callbacks=[clock], verbose=0)
    return len(log) / float(np.median(np.diff(ends)))
