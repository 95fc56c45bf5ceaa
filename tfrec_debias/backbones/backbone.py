"""What every backbone offers to the methods."""

from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from tfrec_debias._keras import keras, refuse_keras_3
from tfrec_debias.backbones.embedding import FeatureEmbedding


class Backbone(keras.Model):
    """A network in two halves, so that ExtraDebias can measure distances between them."""

    embedding: FeatureEmbedding
    linear: tf.Variable  # [inputs, towers]
    bias: tf.Variable  # [towers]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_keras_3(self, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def call(self, features: Mapping[str, tf.Tensor], training: bool | None = None) -> tf.Tensor:
        return self.logits_of_parts(self.embedding.fields(features["ids"]), features["dense"], training)

    def logits_of_parts(self, fields: tf.Tensor, dense: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """From the embedded ids and the numbers. While the two are kept apart, the numbers get no gradient."""
        return self.logits(tf.concat([fields, dense], 1))

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        """[batch] from the input embedding, or [batch, towers] for several towers."""
        raise NotImplementedError

    def copy_from(self, source: Self) -> None:
        """Makes every tower a copy of the first tower of `source`, which must have the same options."""
        raise NotImplementedError

    def _copy_linear_path(self, source: Self) -> None:
        self.linear.assign(tf.broadcast_to(source.linear[:, :1], self.linear.shape))
        self.bias.assign(tf.broadcast_to(source.bias[:1], self.bias.shape))


def first_logit(outputs: tf.Tensor) -> tf.Tensor:
    """A multi-task network has the target's logit first."""
    return outputs if len(outputs.shape) == 1 else outputs[:, 0]
