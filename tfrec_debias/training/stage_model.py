"""The Keras model that trains a stage."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras, tfrs
from tfrec_debias.backbones import FeatureEmbedding
from tfrec_debias.config import TrainingConfig
from tfrec_debias.features.cache import signature
from tfrec_debias.training.optimizers import Optimizers, Settings
from tfrec_debias.training.stage import Stage, rate_of

_BFLOAT16 = "auto_mixed_precision_onednn_bfloat16"


class StageModel(tfrs.Model):
    """Minimises the sum of a stage's losses.

    It is compiled once and then lent to one network after another, because tracing a step takes
    longer than a small stage does. A user's callback finds the label of the current stage in `stage`.
    """

    def __init__(self, stage: Stage, training: TrainingConfig, settings: Settings, *, decays: bool) -> None:
        super().__init__()
        self.network = network = stage.network(0)
        self.stage, self._objective, self._clip_norm = stage.label, stage.objective, training.clip_norm
        self.precision = _in_bfloat16 if training.bfloat16 else nullcontext
        self._compiling = partial(tf.xla.experimental.jit_scope, _is_dense) if training.xla else nullcontext
        self._means: dict[str, keras.metrics.Mean] = {}
        self._decay = tf.Variable(tf.zeros(stage.cache.layout.table_rows), trainable=False) if decays else None
        self._inputs = signature(stage.cache.layout)
        tables = id_tables(network)
        self._sparse = [weight for weight in network.trainable_weights if weight.ref() in tables]
        dense = [weight for weight in network.trainable_weights if weight.ref() not in tables]
        self.optimizers = Optimizers(training.optimizer, settings, list(self._sparse), dense)
        self.compile(optimizer=self.optimizers.combined)

    @cached_property
    def rate(self) -> Callable[[Mapping[str, tf.Tensor]], tf.Tensor]:
        """What a validator scores, traced once for all epochs and networks."""
        run = tf.function(lambda features: rate_of(self.network(features)), autograph=False)
        return run.get_concrete_function(self._inputs)

    @property
    def state(self) -> list[tf.Variable]:
        """All that a step changes."""
        return [*self.network.weights, *self.optimizers.state]

    def restart_from(self, network: keras.Model, stage: str, decay: np.ndarray | None) -> None:
        """`decay` is the weight of each table row's squared length, each time that the row is read."""
        self.stage = stage
        if self._decay is not None:
            self._decay.assign(tf.zeros_like(self._decay) if decay is None else decay.astype(np.float32))
        copy_weights(network, self.network)

    def compute_loss(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        with self._compiling():
            outputs = self.network({"ids": inputs["ids"], "dense": inputs["dense"]}, training=training)
        terms = self._objective(outputs, {**inputs, "epoch": self.optimizers.epoch})
        if penalties := self.network.losses:  # from the regularizers of a user's layers
            terms["regularization"] = tf.add_n(penalties)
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
        rows, weights = tf.cast(tf.shape(inputs["ids"])[0], tf.float32), self.network.trainable_weights
        with tf.GradientTape() as tape:
            # A sum over rows, so that what one row teaches its id does not depend on the batch size.
            # Devices add up their gradients, so their number does not matter either.
            loss = self.compute_loss(inputs, training=True) * rows
        gradients = tape.gradient(loss, weights)
        if self._clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._clip_norm * rows)
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))
        terms = {f"loss/{name}": mean.result() for name, mean in self._means.items()}
        return {**terms, "loss": tf.add_n(list(terms.values()))}


class StageModels:
    """The compiled models of a run. Stages whose steps compute the same share one."""

    def __init__(self) -> None:
        self._by_key: defaultdict[Any, list[tuple[Stage, StageModel]]] = defaultdict(list)

    def compiled(
        self, stage: Stage, like: keras.Model, training: TrainingConfig, settings: Settings, *, decays: bool
    ) -> StageModel:
        """A model for the stage's network, of which `like` is one."""
        structure = tuple(map(type, [like, *like.submodules])), tuple(tuple(weight.shape) for weight in like.weights)
        decay = settings.weight_decay if training.optimizer == "adamw" else decays  # AdamW has its own in the graph
        similar = self._by_key[stage.cache.layout, structure, repr(settings.schedules), decay]
        for other, model in similar:
            if stage.has_objective_of(other):
                return model
        # An objective that is never met again must not keep its embedding tables alive.
        similar[:] = [each for each in similar if each[0].name != stage.name]
        similar.append((stage, StageModel(stage, training, settings, decays=decays)))
        return similar[-1][1]


@contextmanager
def _in_bfloat16() -> Iterator[None]:
    """The graph optimiser's setting is global, and must not reach the graphs that score."""
    tf.config.optimizer.set_experimental_options({_BFLOAT16: True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({_BFLOAT16: False})


def _is_dense(node: Any) -> bool:
    """XLA would treat a lookup as reading its whole table."""
    return node.op != "ResourceGather"


def id_tables(network: keras.Model) -> set[Any]:
    """References to the weights that have a row for each id."""
    return {layer.table.ref() for layer in network.submodules if isinstance(layer, FeatureEmbedding)}


def assign(variables: Sequence[tf.Variable], values: Iterable[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def copy_weights(source: keras.Model, target: keras.Model) -> None:
    assign(target.weights, source.weights)
