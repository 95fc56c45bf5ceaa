"""What every backbone offers to the methods."""

from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from tfrec_debias._keras import keras, refuse_keras_3
from tfrec_debias.backbones.embedding import FeatureEmbedding


class Backbone(keras.Model):
    """The base of every network. It maps an `Encoder`'s `ids` and `dense` to logits.

    The logits have the shape [batch], or [batch, towers] if there are several towers. The network has two halves,
    `embedding` and `logits`, so that ExtraDebias can measure distances between the rows' embeddings.

    A subclass takes `(layout, *, embedding_dim, towers, seed)`, creates `embedding`, `bias` and all its other weights
    in its constructor, and implements `logits` and `copy_from`.
    """

    embedding: FeatureEmbedding
    linear: tf.Variable  # [inputs, towers]
    bias: tf.Variable  # [towers]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_keras_3(self, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def call(self, features: Mapping[str, tf.Tensor], training: bool | None = None) -> tf.Tensor:
        """Returns the logits of `features`, which holds `ids` and `dense`. Other keys are ignored."""
        return self.logits_of_parts(self.embedding.fields(features["ids"]), features["dense"], training)

    def compute_loss(self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None) -> tf.Tensor:
        """Gives a stock loss one column. Of a vector it would take the mean first, and lose each row's weight."""
        return super().compute_loss(x, y, _as_column(y_pred, y), sample_weight)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> dict[str, tf.Tensor]:
        """Gives the metrics one column, for the same reason."""
        return super().compute_metrics(x, y, _as_column(y_pred, y), sample_weight)

    def logits_of_parts(self, fields: tf.Tensor, dense: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """Returns the logits from `embedding.fields(ids)` and `dense`. This spares the numbers' gradient."""
        return self.logits(tf.concat([fields, dense], 1))

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        """Maps the output of `embedding`, [batch, width], to logits of shape [batch] or [batch, towers]."""
        raise NotImplementedError

    def copy_from(self, source: Self) -> None:
        """Copies `source`, which must have the same options.

        If it has as many towers, they are copied one by one. Otherwise every tower becomes a copy of its first.
        """
        raise NotImplementedError

    def _copy_linear_path(self, source: Self) -> None:
        towers = source_towers(self.bias.shape[0], source.bias.shape[0])
        self.linear.assign(tf.gather(source.linear, towers, axis=1))
        self.bias.assign(tf.gather(source.bias, towers))


def source_towers(towers: int, available: int) -> list[int]:
    """Returns which of a source's `available` towers each of a network's `towers` copies."""
    return list(range(towers)) if towers == available else [0] * towers


def _as_column(logits: Any, label: Any) -> Any:
    """Labels of any other shape than [batch] or [batch, 1] are for a loss of the user's, which gets what it expects."""
    is_plain = tf.is_tensor(label) and label.shape.rank is not None and label.shape[1:].as_list() in ([], [1])
    return logits[:, None] if is_plain and tf.is_tensor(logits) and logits.shape.rank == 1 else logits


def first_logit(outputs: tf.Tensor) -> tf.Tensor:
    """Returns the target's logit, [batch], which a network with several towers has first."""
    return outputs if len(outputs.shape) == 1 else outputs[:, 0]
