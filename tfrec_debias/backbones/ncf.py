"""Neural collaborative filtering."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfrec_debias._keras import keras, serializable
from tfrec_debias.backbones.seeding import Draws
from tfrec_debias.backbones.towered import Seeds, Towered, relu_layer
from tfrec_debias.features.layout import Layout


@serializable
class NCF(Towered):
    """NCF (He et al., WWW 2017), with a linear path from the input to the logit.

        logit = h . [vector[user] * vector[item], MLP(every feature)]

    Takes the `ids` and `dense` of an `Encoder`, and returns logits of shape [batch].

    Args:
        layout: The encoder's `layout`.
        pair: The user's and the item's feature. Without it, the first two embedded features.
        embedding_dim: The width of each feature's embedding.
        hidden_units: The widths of the MLP.
        dropout: The share of each of its layers that a training step drops.
        towers: With more than one, that many networks share the embedding, and logits are [batch, towers].
        seed: Seeds the initial weights and the dropout.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        *,
        pair: Sequence[str] | None = None,
        embedding_dim: int = 8,
        hidden_units: Sequence[int] = (256, 128, 64, 32),
        dropout: float = 0.2,
        towers: int = 1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        names = [field.name for field in (layout if isinstance(layout, Layout) else Layout.from_config(layout)).fields]
        pair = tuple(pair or names[:2])
        if len(pair) != 2 or not set(pair) <= set(names):
            raise ValueError(f"pair must name two of the embedded features {names}, got {pair}.")
        starts = [names.index(name) * embedding_dim for name in pair]

        def body(inputs: tf.Tensor, seeds: Seeds) -> tf.Tensor:
            user, item = (inputs[:, start : start + embedding_dim] for start in starts)
            deep = inputs
            for units in hidden_units:
                deep = relu_layer(units, seeds)(deep)
                deep = _Dropout(dropout, seeds())(deep) if dropout else deep
            return keras.layers.Concatenate()([user * item, deep])

        options = {"pair": pair, "hidden_units": tuple(hidden_units), "dropout": dropout}
        super().__init__(layout, body, options, embedding_dim=embedding_dim, towers=towers, seed=seed, **kwargs)


class _Dropout(Draws):
    def __init__(self, rate: float, seed: int) -> None:
        super().__init__(seed)
        self._rate = rate

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training:
            return inputs
        return tf.nn.experimental.stateless_dropout(inputs, self._rate, self.next_seed())
