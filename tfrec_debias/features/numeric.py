"""Numbers as a network can use them, whatever their unit, skew or gaps."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrec_debias.features.statistics import LARGEST, QUANTILES, Distribution

STRETCH = 3.0
_MOST_SPREADS = 1e15
_MANY_FEATURES, _COARSE_QUANTILES = 64, 8


def asinh(x: tf.Tensor) -> tf.Tensor:
    """Holds for x below 1e19. TensorFlow's own asinh is not vectorised, and takes five times as long."""
    square = tf.square(x)
    return tf.sign(x) * tf.math.log1p(tf.abs(x) + square / (1 + tf.sqrt(1 + square)))


class NumericEncoding:
    """Gives each value x two forms, and a flag if the column had gaps in training.

        scaled = 3 asinh((x - median) / spread)    linear near the data, logarithmic far out, never flat
        rank   = the share of training values below x, interpolated, in which a very common value counts for less

    A missing value takes the place of the median.
    """

    def __init__(self, columns: Sequence[Distribution]) -> None:
        self._center = np.array([column.center for column in columns], np.float32)
        self._spread = np.array([column.spread for column in columns], np.float32)
        self._flagged = np.flatnonzero([column.missing for column in columns])
        self._knots = np.array([column.quantiles for column in columns], np.float32).reshape(-1, QUANTILES + 1)
        self._rank = self._coarse_rank if len(columns) > _MANY_FEATURES else self._fine_rank

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [features, batch] to [batch, 2 * features + flags]. That input shape is the fastest to search."""
        missing, center = tf.math.is_nan(values), self._center[:, None]
        values = tf.clip_by_value(tf.where(missing, center, values), -LARGEST, LARGEST)
        spreads = tf.clip_by_value((values - center) / self._spread[:, None], -_MOST_SPREADS, _MOST_SPREADS)
        flags = tf.cast(tf.gather(missing, self._flagged), tf.float32)
        return tf.transpose(tf.concat([STRETCH * asinh(spreads), self._rank(values), flags], axis=0))

    def _fine_rank(self, values: tf.Tensor) -> tf.Tensor:
        starts, widths = self._knots[:, :-1].ravel(), np.diff(self._knots).ravel()
        gaps = np.where(widths > 1e-30, widths, np.inf)
        step = tf.searchsorted(self._knots[:, 1:-1], values)
        place = step + np.arange(0, len(starts), QUANTILES, dtype=np.int32)[:, None]
        within = tf.clip_by_value((values - tf.gather(starts, place)) / tf.gather(gaps, place), 0, 1)
        return (tf.cast(step, tf.float32) + within) / QUANTILES

    def _coarse_rank(self, values: tf.Tensor) -> tf.Tensor:
        """Adds up a few ramps, because with many features a search would take longer than the network does."""
        knots = self._knots.T[:: QUANTILES // _COARSE_QUANTILES, :, None]
        slopes = 6 / np.maximum(np.diff(knots, axis=0), 1e-30)  # relu6 is a clip in one op
        ramps = [tf.nn.relu6((values - start) * slope) for start, slope in zip(knots, slopes, strict=False)]
        return tf.add_n(ramps) / (6 * _COARSE_QUANTILES)

    def unscale(self, feature: int, scaled: float) -> float:
        """Turns a scaled value back into the column's own unit."""
        return float(self._center[feature]) + float(self._spread[feature]) * float(np.sinh(scaled / STRETCH))
