"""The Keras model that trains a stage."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras, tfrs
from tfrec_debias.backbones import FeatureEmbedding
from tfrec_debias.extrapolation.geometry import first_logit
from tfrec_debias.features.cache import signature
from tfrec_debias.training.stage import Stage

_INITIAL_ACCUMULATOR = 0.5


class _Sawtooth(keras.optimizers.schedules.LearningRateSchedule):
    """Falls from `peak` to nearly zero over each period, so that validation sees settled weights."""

    def __init__(self, peak: float) -> None:
        self.peak, self.period = peak, tf.Variable(1.0, trainable=False)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.peak * (1 - tf.cast(step, tf.float32) % self.period / self.period)


class StageModel(tfrs.Model):
    """Trains the embedding rows of a batch by Adagrad and the dense layers by Adam.

    It is compiled once and then lent to one network after another, because tracing a step takes
    longer than a small stage does.
    """

    def __init__(self, network: keras.Model, stage: Stage, rates: Mapping[str, float], *, decays: bool) -> None:
        super().__init__()
        self.network, self._objective = network, stage.objective
        self._schedule = _Sawtooth(stage.pace * rates["learning_rate"])
        self._means: dict[str, keras.metrics.Mean] = {}
        self._decay = tf.Variable(tf.zeros(stage.cache.layout.table_rows), trainable=False) if decays else None
        self._inputs = signature(stage.cache.layout)
        tables = {layer.table.ref() for layer in network.submodules if isinstance(layer, FeatureEmbedding)}
        self._sparse = sparse = [weight for weight in network.trainable_weights if weight.ref() in tables]
        dense = [weight for weight in network.trainable_weights if weight.ref() not in tables]
        # The legacy optimizers update a variable in one fused kernel.
        optimizers = keras.optimizers.legacy
        optimizer = tfrs.experimental.optimizers.CompositeOptimizer(
            [
                (
                    optimizers.Adagrad(stage.pace * rates["embedding_learning_rate"], _INITIAL_ACCUMULATOR),
                    lambda: sparse,
                ),
                (optimizers.Adam(self._schedule), lambda: dense),
            ]
        )
        self.compile(optimizer=optimizer)

    @cached_property
    def first_logits(self) -> Callable[[Mapping[str, tf.Tensor]], tf.Tensor]:
        """What a judge scores, traced once for all epochs and networks."""
        run = tf.function(lambda features: first_logit(self.network(features)), autograph=False)
        return run.get_concrete_function(self._inputs)

    def restart_from(self, network: keras.Model, epoch_steps: int, decay: np.ndarray | None) -> None:
        """`decay` is the weight of each table row's squared length, each time that the row is read."""
        if self._decay is not None:
            self._decay.assign(tf.zeros_like(self._decay) if decay is None else decay.astype(np.float32))
        copy_weights(network, self.network)
        self._schedule.period.assign(epoch_steps)
        for optimizer, start in zip(self.optimizer.optimizers, (_INITIAL_ACCUMULATOR, 0.0), strict=True):
            for state in optimizer.weights:
                state.assign(tf.fill(state.shape, start) if state.dtype.is_floating else 0)

    def compute_loss(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        outputs = self.network({"ids": inputs["ids"], "dense": inputs["dense"]}, training=training)
        epoch = tf.cast(self.optimizer.optimizers[1].iterations, tf.float32) / self._schedule.period
        terms = self._objective(outputs, {**inputs, "epoch": epoch})
        if self._decay is not None:
            lengths = tf.add_n([tf.reduce_sum(tf.square(tf.gather(table, inputs["ids"])), 2) for table in self._sparse])
            terms["weight_decay"] = tf.reduce_mean(tf.reduce_sum(tf.gather(self._decay, inputs["ids"]) * lengths, 1))
        for name, term in terms.items():
            if name not in self._means:
                self._means[name] = keras.metrics.Mean(name)
            self._means[name].update_state(term)
        return tf.add_n(list(terms.values()))

    @tf.autograph.experimental.do_not_convert  # there is no control flow to convert, and trying is slow
    def train_step(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Unlike the base class's, it reports means over the epoch and not the last batch."""
        with tf.GradientTape() as tape:
            # A sum over rows, so that what one row teaches its id does not depend on the batch size.
            loss = self.compute_loss(inputs, training=True) * tf.cast(tf.shape(inputs["ids"])[0], tf.float32)
        weights = self.network.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {name: mean.result() for name, mean in self._means.items()}


def copy_weights(source: keras.Model, target: keras.Model) -> None:
    for value, weight in zip(source.weights, target.weights, strict=True):
        weight.assign(value)
