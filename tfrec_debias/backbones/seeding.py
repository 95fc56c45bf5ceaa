"""Makes the random draws of Keras layers follow a network's seed, whatever the process's own random state is."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tf_keras.src import backend

from tfrec_debias._keras import keras


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds Keras's initializers, NumPy and `random` for a while, and then puts their states back.

    `keras.utils.set_random_seed` cannot be undone, so this sets the generator that Keras's initializers read.
    """
    source = backend._SEED_GENERATOR
    before = getattr(source, "generator", None), random.getstate(), np.random.get_state()
    source.generator = random.Random(seed)
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        source.generator = before[0]
        random.setstate(before[1])
        np.random.set_state(before[2])


class Draws(keras.layers.Layer):
    """A counter that seeds one random draw after another.

    It is a weight, so a network draws the same masks in whichever graph it is trained, and after a resume.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.state = self.add_weight(
            "state",
            (),
            tf.int64,
            keras.initializers.Constant(seed),
            trainable=False,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )

    def next_seed(self) -> tf.Tensor:
        """Returns a new seed of shape [2] for a stateless random op."""
        return tf.stack([self.state.assign_add(1), 0])


class _CountedGenerator(backend.RandomGenerator):
    def __init__(self, draws: Draws) -> None:
        super().__init__(0, self.RNG_STATELESS)
        self.make_seed_for_stateless_op = draws.next_seed


def take_over_draws(layer: keras.layers.Layer, seed: int) -> Draws | None:
    """Makes Dropout and the other random layers within a built `layer` draw from one counter, which it returns."""
    parts = [part for part in (layer, *layer.submodules) if hasattr(part, "_random_generator")]
    if not parts:
        return None
    draws = Draws(seed)
    for part in parts:
        part._random_generator = _CountedGenerator(draws)
    return draws


def learned_weights(layer: keras.layers.Layer) -> list[Any]:
    """Returns the weights but for the counters. The moving statistics of BatchNormalization are among them."""
    counters = {part.state.ref() for part in layer.submodules if isinstance(part, Draws)}
    return [weight for weight in layer.weights if weight.ref() not in counters]
