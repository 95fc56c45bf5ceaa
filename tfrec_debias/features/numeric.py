"""Numbers as a network can use them, whatever their unit, skew or gaps."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrec_debias.features.statistics import LARGEST, QUANTILES, Scale

STRETCH = 3.0
_MOST_SPREADS = 1e15


class NumericEncoding:
    """Gives each value x two forms, and a flag if the column had gaps in training.

        scaled = 3 asinh((x - median) / spread)    linear near the data, logarithmic far out, never flat
        rank   = the share of training values below x, interpolated

    A missing value takes the place of the median.
    """

    def __init__(self, scales: Sequence[Scale]) -> None:
        self._center = np.array([scale.center for scale in scales], np.float32)
        self._spread = np.array([scale.spread for scale in scales], np.float32)
        self._flagged = np.flatnonzero([scale.missing for scale in scales])
        knots = np.array([scale.quantiles for scale in scales], np.float32).reshape(-1, QUANTILES + 1)
        gaps = np.diff(knots)
        self._inner_knots, self._starts = knots[:, 1:-1], knots[:, :-1].ravel()
        self._gaps = np.where(gaps > 1e-30, gaps, np.inf).ravel()
        self._offsets = np.arange(len(scales), dtype=np.int32) * QUANTILES

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """[batch, features] to [batch, 2 * features + flags]."""
        missing = tf.math.is_nan(values)
        values = tf.clip_by_value(tf.where(missing, self._center, values), -LARGEST, LARGEST)
        spreads = tf.clip_by_value((values - self._center) / self._spread, -_MOST_SPREADS, _MOST_SPREADS)
        step = tf.transpose(tf.searchsorted(self._inner_knots, tf.transpose(values)))
        place = step + self._offsets
        within = tf.clip_by_value((values - tf.gather(self._starts, place)) / tf.gather(self._gaps, place), 0, 1)
        rank = (tf.cast(step, tf.float32) + within) / QUANTILES
        flags = tf.cast(tf.gather(missing, self._flagged, axis=1), tf.float32)
        return tf.concat([STRETCH * tf.asinh(spreads), rank, flags], axis=1)

    def unscale(self, feature: int, scaled: float) -> float:
        """The value in the column's own unit."""
        return float(self._center[feature]) + float(self._spread[feature]) * float(np.sinh(scaled / STRETCH))
