"""Matrix factorisation."""

from collections.abc import Mapping
from dataclasses import asdict
from math import comb, sqrt
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import serializable
from tfrec_debias.backbones.backbone import Backbone, source_towers
from tfrec_debias.backbones.embedding import FeatureEmbedding
from tfrec_debias.features.layout import Layout


@serializable
class MF(Backbone):
    """Matrix factorisation (Koren et al., 2009): for a user and an item,

        logit = bias + bias[user] + bias[item] + <vector[user], vector[item]>

    With more features it is a factorisation machine: every pair of them adds its inner product, over
    the root of the number of pairs. A cross adds only its bias, and a number a linear term.
    A sequence is a mean weighted by age, whose inner product with the candidate stands in for attention.

    Takes the `ids` and `dense` of an `Encoder`, and returns logits of shape [batch].

    Args:
        layout: The encoder's `layout`.
        embedding_dim: The width of each vector. With 0, the model is a logistic regression.
        biases: Whether each id has a bias of its own. A cross always has.
        unit_norm: Whether vectors are scaled to unit length, as Theorem 3.4 of ExtraDebias assumes.
        towers: With more than one, that many separate models, and logits of shape [batch, towers].
        seed: Seeds the initial weights.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        *,
        embedding_dim: int = 8,
        biases: bool = True,
        unit_norm: bool = False,
        towers: int = 1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._options = (("embedding_dim", embedding_dim), ("towers", towers), ("seed", seed))
        self.biases, self.unit_norm = biases, unit_norm
        # Without biases, vectors near zero are a saddle point that early stopping would mistake for the end.
        spread = 0.01 if biases and not unit_norm else 0.1
        self.embedding = FeatureEmbedding(layout, towers * (1 + embedding_dim), spread=spread, attends=False, seed=seed)
        self.linear = self.add_weight("linear", (self.embedding.layout.dense_width, towers), initializer="zeros")
        self.bias = self.add_weight("bias", (towers,), initializer="zeros")
        self.built = True

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        fields, towers, dim = self.embedding.layout.fields, self.bias.shape[0], self.embedding.dim
        rows, dense = tf.split(embedded, [len(fields) * dim, self.linear.shape[0]], 1)
        rows = tf.reshape(rows, [tf.shape(embedded)[0], len(fields), towers, dim // towers])
        biases, vectors = tf.split(rows, [1, dim // towers - 1], 3)
        logits = self.bias + tf.clip_by_value(dense, -8, 8) @ self.linear
        paired = np.array([not field.is_cross for field in fields], np.float32)
        logits += tf.reduce_sum(biases if self.biases else biases * (1 - paired[:, None, None]), [1, 3])
        if (pairs := comb(int(paired.sum()), 2)) and vectors.shape[3]:
            vectors = (tf.math.l2_normalize(vectors, 3) if self.unit_norm else vectors) * paired[:, None, None]
            twice = tf.square(tf.reduce_sum(vectors, 1)) - tf.reduce_sum(tf.square(vectors), 1)
            logits += tf.reduce_sum(twice, 2) / (2 * sqrt(pairs))
        return logits if towers > 1 else tf.reshape(logits, [-1])

    def copy_from(self, source: Self) -> None:
        tables = tf.split(source.embedding.table, source.bias.shape[0], 1)
        self.embedding.table.assign(tf.concat([tables[at] for at in source_towers(self.bias.shape[0], len(tables))], 1))
        self.embedding.copy_attention_from(source.embedding)
        self._copy_linear_path(source)

    def get_config(self) -> dict[str, Any]:
        options = {**dict(self._options), "biases": self.biases, "unit_norm": self.unit_norm}
        return {"name": self.name, "layout": asdict(self.embedding.layout), **options}
