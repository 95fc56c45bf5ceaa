"""A backbone around a Keras layer of the user's."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfrec_debias._keras import keras, serializable
from tfrec_debias.backbones.factories import LayerFactory, fresh_layer
from tfrec_debias.backbones.seeding import seeded, take_over_draws
from tfrec_debias.backbones.towered import Seeds, Towered
from tfrec_debias.config.model import require_factory
from tfrec_debias.errors import InputError
from tfrec_debias.features.layout import Layout

_TRIAL_ROWS = 3
_KERAS_MOMENTUM, _MOMENTUM = 0.99, 0.9


@serializable
class FromLayer(Towered):
    """Adds the embeddings before a layer of yours, and a logit and a linear path after it.

        logit = h . layer(x) + w . x + bias

    It is what `td.fit(..., backbone=make_layer)` trains. It takes the `ids` and `dense` of an `Encoder`, and returns
    logits of shape [batch].

    A BatchNormalization with Keras's default momentum of 0.99 gets 0.9. An epoch often has about 100 steps or fewer,
    after which the slower averages would still be far from the batches' statistics, and mislead early stopping.

    Args:
        layout: The encoder's `layout`.
        layer: A function that returns a new Keras 2 layer from [batch, width] to [batch, units]. Its input holds
            the embeddings side by side, and then several columns for each numeric feature.
        fields_apart: Whether the layer takes the list `[fields, dense]` instead, with the shapes
            [batch, fields, embedding_dim] and [batch, columns].
        embedding_dim: The width of each feature's embedding.
        towers: With more than one, that many layers share the embedding, and the logits are [batch, towers].
        seed: Seeds the initial weights, and the draws of Keras's random layers, such as Dropout.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        *,
        layer: LayerFactory,
        fields_apart: bool = False,
        embedding_dim: int = 8,
        towers: int = 1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        require_factory(layer)
        layout = layout if isinstance(layout, Layout) else Layout.from_config(layout)
        fields = (len(layout.fields), embedding_dim) if fields_apart else None

        def body(inputs: tf.Tensor, seeds: Seeds) -> tf.Tensor:
            with seeded(seeds()):
                return _Hidden(fresh_layer(layer), inputs.shape[1], fields, seeds())(inputs)

        options = {"layer": layer, "fields_apart": fields_apart}
        super().__init__(layout, body, options, embedding_dim=embedding_dim, towers=towers, seed=seed, **kwargs)


class _Hidden(keras.layers.Layer):
    """Builds the user's layer on a few rows, checks what it returns, and keeps its random state."""

    def __init__(self, layer: keras.layers.Layer, width: int, fields: tuple[int, int] | None, seed: int) -> None:
        super().__init__()
        self.layer, self._fields = layer, fields
        hidden = layer(self._arranged(tf.zeros([_TRIAL_ROWS, width])), training=False)
        shape = list(hidden.shape) if tf.is_tensor(hidden) else []
        if len(shape) != 2 or shape[0] != _TRIAL_ROWS or not shape[1]:
            got = f"the shape {shape}" if tf.is_tensor(hidden) else f"a {type(hidden).__name__}"
            raise InputError(
                "The backbone's layer must return one tensor of shape [batch, units], from which the package "
                f"computes the logit. For a batch of {_TRIAL_ROWS} rows it returned {got}."
            )
        self._units, self.draws = shape[1], take_over_draws(layer, seed)
        for part in (layer, *layer.submodules):
            if isinstance(part, keras.layers.BatchNormalization) and part.momentum == _KERAS_MOMENTUM:
                part.momentum = _MOMENTUM

    def _arranged(self, inputs: tf.Tensor) -> tf.Tensor | list[tf.Tensor]:
        if self._fields is None:
            return inputs
        count, dim = self._fields
        fields, dense = tf.split(inputs, [count * dim, inputs.shape[1] - count * dim], 1)
        return [tf.reshape(fields, [tf.shape(inputs)[0], count, dim]), dense]

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        hidden = self.layer(self._arranged(inputs), training=training)
        return tf.ensure_shape(tf.cast(hidden, tf.float32), [None, self._units])
