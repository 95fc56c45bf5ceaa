"""Every feature's embedding from one table, in one lookup."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import groupby
from typing import Any, Self

import tensorflow as tf

from tfrec_debias._keras import keras, refuse_keras_3, serializable
from tfrec_debias.backbones.attention import Attention
from tfrec_debias.features.layout import PADDING, Field, Layout


@serializable
class FeatureEmbedding(keras.layers.Layer):
    """Maps encoded features to [batch, fields * dim + dense width].

    A list is the mean of its entries. A sequence reads the rows of the field whose vocabulary it shares, and weights
    them by their age and by their attention to that field's value.

    The table's gradient holds only the rows of the batch, so with a sparse optimizer such as Adagrad
    a step takes the same time whatever the table's size.

    Args:
        layout: The encoder's `layout`.
        dim: The width of each feature's embedding.
        spread: The standard deviation of the initial embeddings.
        attends: With False, only their age weights the entries of a sequence.
        seed: Seeds the initial embeddings.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        dim: int,
        *,
        spread: float = 0.01,
        attends: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.layout = layout if isinstance(layout, Layout) else Layout.from_config(layout)
        self.dim, self.spread, self.attends, self.seed = dim, spread, attends, seed
        self.width = self.layout.embedded_width(dim)
        self.table = self.add_weight(
            "table", (self.layout.table_rows, dim), initializer=keras.initializers.RandomNormal(0, spread, seed)
        )
        self.attentions = [Attention(dim, attends=attends, seed=seed) for _ in self.layout.sequences]

    def call(self, features: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return tf.concat([self.fields(features["ids"]), features["dense"]], 1)

    def fields(self, ids: tf.Tensor) -> tf.Tensor:
        """Maps `ids`, [batch, slots], to the embeddings side by side, [batch, fields * dim]."""
        refuse_keras_3(self, ids)  # a model may call the two halves of a backbone apart
        if not (sequences := self.layout.sequences):
            return self._plain_fields(ids, self.layout.fields)
        # The sequences stand together, and only a cache's confounders can follow them.
        first, end = sequences[0], sequences[-1] + 1
        before, after = ids[:, : self.layout.first_slots[first]], ids[:, self.layout.first_slots[end] :]
        parts = [self._plain_fields(before, self.layout.fields[:first])]
        for index, attention in zip(sequences, self.attentions, strict=True):
            shared, entries = self.layout.shared_field(index), ids[:, self.layout.slots_of(index)]
            filled = tf.where(entries != PADDING)
            rows = tf.gather_nd(entries, filled) - (self.layout.first_rows[index] - self.layout.first_rows[shared])
            candidate = parts[0][:, shared * self.dim : (shared + 1) * self.dim]
            parts.append(attention(tf.gather(self.table, rows), filled[:, 0], filled[:, 1], candidate))
        return tf.concat([*parts, self._plain_fields(after, self.layout.fields[end:])], 1)

    def copy_attention_from(self, source: Self) -> None:
        """Copies every weight but the table."""
        for attention, other in zip(self.attentions, source.attentions, strict=True):
            attention.set_weights(other.get_weights())

    def _plain_fields(self, ids: tf.Tensor, of: tuple[Field, ...]) -> tf.Tensor:
        # Neighbouring single fields form one run, which needs no more than a reshape.
        runs = [
            (is_list, slots)
            for is_list, fields in groupby(of, lambda field: field.is_list)
            for slots in ([field.slots for field in fields] if is_list else [len(list(fields))])
        ] or [(False, 0)]
        sizes = [slots for _, slots in runs]
        parts = []
        for (is_list, slots), rows, run in zip(
            runs, tf.split(tf.gather(self.table, ids), sizes, 1), tf.split(ids, sizes, 1), strict=True
        ):
            if is_list:
                filled = tf.cast(run != PADDING, rows.dtype)
                share = filled / tf.maximum(tf.reduce_sum(filled, 1, keepdims=True), 1)
                parts.append(tf.reduce_sum(rows * share[:, :, None], 1))
            else:
                parts.append(tf.reshape(rows, [tf.shape(ids)[0], slots * self.dim]))
        return tf.concat(parts, 1) if len(parts) > 1 else parts[0]

    def get_config(self) -> dict[str, Any]:
        options = {"dim": self.dim, "spread": self.spread, "attends": self.attends, "seed": self.seed}
        return {**super().get_config(), "layout": asdict(self.layout), **options}
