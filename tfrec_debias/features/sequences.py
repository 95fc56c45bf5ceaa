"""Ordered histories: their latest entries as ids, and what those say about the candidate."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrec_debias.features.layout import PADDING

USUAL_SLOTS, SAMPLE_ROWS = 50, 200_000
SUMMARIES = ("length", "repeats", "recency")
"""The columns of `summarize`."""


def latest_ids(text: tf.Tensor, slots: int, look_up: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Returns [batch, slots], the latest entry first. `look_up` gives `PADDING` for a token that is no entry."""
    # A request repeats one user's history for every candidate, and histories share most of their entries.
    histories, history_of_row = tf.unique(text)
    entries = tf.compat.v1.string_split(histories, ",")
    tokens, token_of_entry = tf.unique(entries.values)
    ids = tf.gather(look_up(tokens), token_of_entry)
    row, ids = (tf.boolean_mask(each, ids != PADDING) for each in (entries.indices[:, 0], ids))
    age = tf.searchsorted(row, row, side="right", out_type=tf.int64) - 1 - tf.range(tf.size(row, tf.int64))
    places, ids = (tf.boolean_mask(each, age < slots) for each in (tf.stack([row, age], 1), ids))
    padded = tf.fill([tf.size(histories), slots], PADDING)
    return tf.gather(tf.tensor_scatter_nd_update(padded, places, ids), history_of_row)


def summarize(ids: tf.Tensor, candidate: tf.Tensor, unknown: int) -> list[tf.Tensor]:
    """Returns how long each history is, and how often and how lately it holds the `candidate`, an id of its field.

    Embeddings would have to learn for each item that it equals itself, and trees cannot compare two columns.
    """
    ids = tf.convert_to_tensor(ids)
    same = tf.cast((ids == candidate[:, None]) & (ids != unknown), tf.float32)
    length = tf.reduce_sum(tf.cast(ids != PADDING, tf.float32), 1)
    recency = tf.reduce_max(same / np.arange(1, ids.shape[1] + 1, dtype=np.float32), 1)
    return [tf.math.log1p(length) / 4, tf.math.log1p(tf.reduce_sum(same, 1)) / 2, recency]
