"""A backbone whose logit can only rise, or only fall, with some numeric features."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.embedding import FeatureEmbedding

_RAMPS, _LIMIT = 16, 8.0


class Monotone(Backbone):
    """Hides the monotone features from the first tower of a `backbone`, and adds a curve for each to its logit.

        logit = backbone(others) + sum over features of direction * 2 sigmoid(w . others) * curve(x)

    A curve is a sum of rising ramps with heights that cannot be negative. The other features can make it steeper or
    flatter, and can never turn it.

    Args:
        backbone: Any backbone.
        directions: By a numeric feature's name, 1 if the logit never falls with it, and -1 if it never rises.
    """

    def __init__(self, backbone: Backbone, directions: Mapping[str, int]) -> None:
        super().__init__()
        self.backbone, layout = backbone, backbone.embedding.layout
        self._values = np.array([layout.numeric.index(name) for name in directions])
        self._ranks, self._signs = self._values + len(layout.numeric), np.array([*directions.values()], "float32")
        self._shown = 1 - np.isin(np.arange(layout.dense_width), [self._values, self._ranks]).astype(np.float32)
        start = keras.initializers.Constant(0.02)  # the absolute value has no gradient at 0
        self.heights = self.add_weight("heights", (len(directions), _RAMPS + 1), initializer=start)
        self.gates = self.add_weight("gates", (backbone.embedding.width, len(directions)), initializer="zeros")
        self.built = True

    @property
    def embedding(self) -> FeatureEmbedding:  # type: ignore[override]
        return self.backbone.embedding

    @property
    def bias(self) -> tf.Variable:
        return self.backbone.bias

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        return self.logits_of_parts(*tf.split(embedded, [self.embedding.width - len(self._shown), len(self._shown)], 1))

    def logits_of_parts(self, fields: tf.Tensor, dense: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        others, starts = dense * self._shown, np.arange(_RAMPS, dtype=np.float32)
        # Each ramp is 0 at the median, so that the curve leaves the mean logit to the bias.
        ramps = tf.clip_by_value(tf.gather(dense, self._ranks, axis=1)[..., None] * _RAMPS - starts, 0, 1)
        line = tf.clip_by_value(tf.gather(dense, self._values, axis=1), -_LIMIT, _LIMIT)[..., None] / 4
        curves = tf.reduce_sum(tf.concat([ramps - (starts < _RAMPS / 2), line], 2) * tf.abs(self.heights), 2)
        gates = 2 * tf.sigmoid(tf.clip_by_value(tf.concat([fields, others], 1), -_LIMIT, _LIMIT) @ self.gates / 4)
        shift = tf.reduce_sum(self._signs * gates * curves, 1)
        logits = self.backbone.logits_of_parts(fields, others, training)
        if len(logits.shape) == 1:
            return logits + shift
        unconstrained = self.backbone.logits_of_parts(fields, dense, training)
        return tf.concat([logits[:, :1] + shift[:, None], unconstrained[:, 1:]], 1)

    def copy_from(self, source: Backbone) -> None:
        """A `source` without curves, such as the click network, gives only its backbone's weights."""
        self.backbone.copy_from(source.backbone if isinstance(source, Monotone) else source)
        if isinstance(source, Monotone):
            self.heights.assign(source.heights)
            self.gates.assign(source.gates)
