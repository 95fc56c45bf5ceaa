"""What the deep backbones share: the input, a linear path to the logit, and one or more towers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones.backbone import Backbone, source_towers
from tfrec_debias.backbones.embedding import FeatureEmbedding
from tfrec_debias.backbones.seeding import learned_weights
from tfrec_debias.features.layout import Layout

_RAMPS, _RAMP_BUDGET = 8, 128
Seeds = Callable[[], int]


class Towered(Backbone):
    """`body` builds a tower's last hidden layer from its input. `options` are the subclass's own arguments.

    A subclass that puts layers below the towers overrides `_tower_inputs`, and gives their width as `tower_width`.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        body: Callable[[tf.Tensor, Seeds], tf.Tensor],
        options: Mapping[str, Any],
        *,
        embedding_dim: int,
        towers: int,
        seed: int | None,
        tower_width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.embedding = FeatureEmbedding(layout, embedding_dim, seed=seed)
        self._options = tuple({"embedding_dim": embedding_dim, "towers": towers, "seed": seed, **options}.items())
        random, layout = np.random.default_rng(seed), self.embedding.layout
        self._ramps = min(_RAMPS, max(_RAMP_BUDGET // max(len(layout.numeric), 1), 1))
        width = self.embedding.width + (self._ramps - 1) * len(layout.numeric)

        def tower() -> keras.Model:
            inputs = keras.Input((tower_width or width,))
            top = body(inputs, lambda: int(random.integers(2**31)))
            # The last layer starts at zero, so that the base rate and the linear path are learned first.
            return keras.Model(inputs, keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")(top))

        # Each tower's linear path starts as the sum of one coordinate of every field: a bias for each id.
        linear = np.zeros((width, towers), np.float32)
        for index in range(towers):
            linear[index % embedding_dim : len(layout.fields) * embedding_dim : embedding_dim, index] = 1
        self.linear = self.add_weight("linear", linear.shape, initializer=keras.initializers.Constant(linear))
        self.bias = self.add_weight("bias", (towers,), initializer="zeros")
        self.towers = [tower() for _ in range(towers)]
        self.built = True

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        numbers = self.embedding.layout.dense_width
        return self.logits_of_parts(*tf.split(embedded, [self.embedding.width - numbers, numbers], 1))

    def logits_of_parts(self, fields: tf.Tensor, dense: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        inputs = tf.concat([fields, self._expand_numbers(dense)], 1) if self.embedding.layout.dense_width else fields
        pairs = zip(self.towers, self._tower_inputs(inputs), strict=True)
        logits = tf.concat([tower(values, training=training) for tower, values in pairs], 1)
        logits = logits + inputs @ self.linear + self.bias
        return logits if len(self.towers) > 1 else tf.reshape(logits, [-1])

    def copy_from(self, source: Self) -> None:
        self.embedding.table.assign(source.embedding.table)
        self.embedding.copy_attention_from(source.embedding)
        copy_towers(self.towers, source.towers)
        self._copy_linear_path(source)

    def _tower_inputs(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        return [inputs] * len(self.towers)

    def _expand_numbers(self, dense: tf.Tensor) -> tf.Tensor:
        """Cuts each quantile rank into ramps, from which a ReLU can build a sharp threshold."""
        count, ramps = len(self.embedding.layout.numeric), self._ramps
        sizes = [count, count, self.embedding.layout.dense_width - 2 * count]
        dense = tf.ensure_shape(dense, [None, sum(sizes)])
        if count and ramps > 1:
            scaled, rank, others = tf.split(dense, sizes, 1)
            dense = tf.concat([scaled, tf.tile(rank, [1, ramps]), others], 1)
        # The cross layers are polynomials, so an outlier must not reach them at full size. The ramps
        # are small, so that a straight line is learned from the scaled value, which can continue it.
        forms = [(1, 0, 8), *((ramps / 4, -(start + 0.5) / 4, 1 / 8) for start in range(ramps)), (1, 0, np.inf)]
        slope, shift, limit = np.repeat(np.array(forms, np.float32), [count] * (ramps + 1) + sizes[2:], axis=0).T
        return tf.clip_by_value(dense * slope + shift, -limit, limit)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "layout": asdict(self.embedding.layout), **dict(self._options)}


def copy_weights(layer: keras.layers.Layer, source: keras.layers.Layer) -> None:
    for weight, value in zip(learned_weights(layer), learned_weights(source), strict=True):
        weight.assign(value)


def copy_towers(towers: Sequence[keras.layers.Layer], sources: Sequence[keras.layers.Layer]) -> None:
    for tower, index in zip(towers, source_towers(len(towers), len(sources)), strict=True):
        copy_weights(tower, sources[index])


def relu_layer(units: int, seed: Seeds) -> keras.layers.Layer:
    return keras.layers.Dense(units, "relu", kernel_initializer=keras.initializers.GlorotUniform(seed()))
