"""The Deep & Cross Network."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import tensorflow as tf

from tfrec_debias._keras import keras, serializable, tfrs
from tfrec_debias.backbones.towered import Seeds, Towered, relu_layer
from tfrec_debias.features.layout import Layout


@serializable
class DCN(Towered):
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

    Example:
        >>> rows = {"city": ["Oslo", "Rome", "Oslo", "Rome"], "price": [1.0, 2.0, 3.0, 4.0]}
        >>> raw = tf.data.Dataset.from_tensor_slices((rows, [0, 1, 0, 1])).batch(4)
        >>> encoder = td.features.fit_encoder(raw, categorical=["city"], numeric=["price"])
        >>> network = td.backbones.DCN(encoder.layout, seed=0)
        >>> network.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
        >>> network.fit(raw.map(lambda x, y: (encoder(x), y)), verbose=0).history["loss"]
        [0.69...]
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
        if structure not in ("stacked", "parallel"):
            raise ValueError(f"structure must be 'stacked' or 'parallel', got {structure!r}.")

        def body(inputs: tf.Tensor, seeds: Seeds) -> tf.Tensor:
            crossed = inputs
            for _ in range(cross_layers):
                initializer = keras.initializers.TruncatedNormal(stddev=0.05, seed=seeds())
                crossed = tfrs.layers.dcn.Cross(rank, kernel_initializer=initializer)(inputs, crossed)
            deep = crossed if structure == "stacked" else inputs
            for units in hidden_units:
                deep = relu_layer(units, seeds)(deep)
            return deep if structure == "stacked" else keras.layers.Concatenate()([crossed, deep])

        options = {
            "cross_layers": cross_layers,
            "rank": rank,
            "hidden_units": tuple(hidden_units),
            "structure": structure,
        }
        super().__init__(layout, body, options, embedding_dim=embedding_dim, towers=towers, seed=seed, **kwargs)
