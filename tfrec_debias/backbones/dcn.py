"""The Deep & Cross Network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, Self

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras, serializable, tfrs
from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.embedding import FeatureEmbedding
from tfrec_debias.features.layout import Layout

_RAMPS, _RAMP_BUDGET = 8, 128


@serializable
class DCN(Backbone):
    """DCN-v2 (Wang et al., WWW 2021), with a linear path from the input to the logit.

        x[l + 1] = x[0] * (W x[l] + b) + x[l]

    Takes the `ids` and `dense` of an `Encoder`, and returns logits of shape [batch].

    Args:
        layout: The encoder's `layout`.
        embedding_dim: The width of each feature's embedding.
        cross_layers: The number of cross layers.
        rank: The rank of each W, or None for full rank.
        hidden_units: The widths of the deep layers.
        structure: Whether the deep layers follow the cross layers or run beside them.
        towers: With more than one, that many networks share the embedding, for multi-task
            methods, and the logits have the shape [batch, towers].
        seed: Seeds the initial weights.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        *,
        embedding_dim: int = 8,
        cross_layers: int = 2,
        rank: int | None = 16,
        hidden_units: Sequence[int] = (64, 32),
        structure: Literal["stacked", "parallel"] = "parallel",
        towers: int = 1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if structure not in ("stacked", "parallel"):
            raise ValueError(f"structure must be 'stacked' or 'parallel', got {structure!r}.")
        self.embedding = FeatureEmbedding(layout, embedding_dim, seed=seed)
        shape = {
            "cross_layers": cross_layers,
            "rank": rank,
            "hidden_units": tuple(hidden_units),
            "structure": structure,
        }
        self._options = tuple({"embedding_dim": embedding_dim, "towers": towers, "seed": seed, **shape}.items())
        random, layout = np.random.default_rng(seed), self.embedding.layout
        self._ramps = min(_RAMPS, max(_RAMP_BUDGET // max(len(layout.numeric), 1), 1))
        width = self.embedding.width + (self._ramps - 1) * len(layout.numeric)

        # Each tower's linear path starts as the sum of one coordinate of every field: a bias for each id.
        linear = np.zeros((width, towers), np.float32)
        for tower in range(towers):
            linear[tower % embedding_dim : len(layout.fields) * embedding_dim : embedding_dim, tower] = 1
        self.linear = self.add_weight("linear", linear.shape, initializer=keras.initializers.Constant(linear))
        self.bias = self.add_weight("bias", (towers,), initializer="zeros")
        self.towers = [_tower(width, random, cross_layers, rank, hidden_units, structure) for _ in range(towers)]
        self.built = True

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        inputs = self._expand_numbers(embedded)
        logits = tf.concat([tower(inputs) for tower in self.towers], 1) + inputs @ self.linear + self.bias
        return logits if len(self.towers) > 1 else tf.reshape(logits, [-1])

    def copy_from(self, source: Self) -> None:
        self.embedding.table.assign(source.embedding.table)
        for tower in self.towers:
            tower.set_weights(source.towers[0].get_weights())
        self._copy_linear_path(source)

    def _expand_numbers(self, embedded: tf.Tensor) -> tf.Tensor:
        """Cuts each quantile rank into ramps, from which a ReLU can build a sharp threshold."""
        layout = self.embedding.layout
        if not (count := len(layout.numeric)):
            return embedded
        sizes = [self.embedding.width - layout.dense_width, count, count, len(layout.flagged)]
        fields, scaled, rank, flags = tf.split(embedded, sizes, 1)
        starts = np.repeat(np.arange(self._ramps, dtype=np.float32), count)
        ramps = tf.clip_by_value(tf.tile(rank * self._ramps, [1, self._ramps]) - starts, 0, 1) - 0.5
        # The cross layers are polynomials, so an outlier must not reach them at full size. The ramps
        # are small, so that a straight line is learned from the scaled value, which can continue it.
        return tf.concat([fields, tf.clip_by_value(scaled, -8, 8), ramps / 4, flags], 1)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "layout": asdict(self.embedding.layout), **dict(self._options)}


def _tower(
    width: int,
    random: np.random.Generator,
    cross_layers: int,
    rank: int | None,
    hidden_units: Sequence[int],
    structure: str,
) -> keras.Model:
    def seed() -> int:
        return int(random.integers(2**31))

    inputs = crossed = keras.Input((width,))
    for _ in range(cross_layers):
        initializer = keras.initializers.TruncatedNormal(stddev=0.05, seed=seed())
        crossed = tfrs.layers.dcn.Cross(rank, kernel_initializer=initializer)(inputs, crossed)
    deep = crossed if structure == "stacked" else inputs
    for units in hidden_units:
        deep = keras.layers.Dense(units, "relu", kernel_initializer=keras.initializers.GlorotUniform(seed()))(deep)
    top = deep if structure == "stacked" else keras.layers.Concatenate()([crossed, deep])
    # A silent start leaves the base rate, and then the linear path, to be learned first.
    return keras.Model(inputs, keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")(top))
