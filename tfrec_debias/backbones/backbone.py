"""What every backbone offers to the methods."""

from collections.abc import Mapping

import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones.embedding import FeatureEmbedding


class Backbone(keras.Model):
    """A network in two halves, so that ExtraDebias can measure distances between them."""

    embedding: FeatureEmbedding

    def call(self, features: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.logits(self.embedding({"ids": features["ids"], "dense": features["dense"]}))

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        """[batch] from the input embedding, or [batch, towers] for several towers."""
        raise NotImplementedError
