"""Runs a network over cached rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.features.cache import Cache, signature

_EAGER_ROWS = 12_000  # for fewer, tracing a graph costs more than it saves


def predict(network: Callable[..., Any], cache: Cache, rows: np.ndarray) -> Any:
    """The network's outputs for the cached `rows`: an array, or arrays by name."""
    run = network
    if len(rows) > _EAGER_ROWS:
        run = tf.function(lambda batch: network(batch), autograph=False).get_concrete_function(signature(cache.layout))
    return run_in_batches(run, cache, rows)


def run_in_batches(run: Callable[..., Any], cache: Cache, rows: np.ndarray) -> Any:
    outputs = [run(tf.nest.map_structure(tf.constant, batch)) for batch in cache.batches(rows)]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *outputs)
