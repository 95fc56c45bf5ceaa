"""How the bounds open past the range of the labelled rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias.extrapolation.ranges import Range
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.features.numeric import STRETCH

_SLOPE_ROWS = 64
_LEAST_SLOPE = 0.1  # logits for each spread: no feature is known to be harmless far from the data


@dataclass(frozen=True)
class Widening:
    """Past a feature's edge, the bounds open at that feature's own Lipschitz rate.

    This needs no rows out there, and so holds for any request.
    """

    known: Range
    steepness: np.ndarray  # [2, features], in logits for each spread outwards

    @classmethod
    def of(cls, teacher: Callable[[Any], Any], cache: Cache, rows: np.ndarray, trend: Trend) -> Self:
        """Takes the teacher's slope from each feature's median to either edge, or the labels' own if it is steeper."""
        known = trend.known
        if not (count := len(cache.layout.numeric)):
            return cls(known, np.zeros((2, 0), np.float32))
        middle = np.median(cache.take(spread_evenly(rows, 10_000))["dense"], axis=0)
        stops = np.stack([middle, *known.edges])
        sample = cache.take(spread_evenly(rows, _SLOPE_ROWS))
        ids, logits = np.tile(sample["ids"], (3, 1)), []
        for features in np.array_split(np.arange(count), -(-count // 16)):
            dense = np.tile(sample["dense"], (len(features), 3, 1, 1))
            for moved, feature in zip(dense, features, strict=True):
                forms = [feature, count + feature]  # its scaled value and its rank
                moved[:, :, forms] = stops[:, None, forms]
            batch = {"ids": np.tile(ids, (len(features), 1)), "dense": dense.reshape(-1, len(middle))}
            logits.append(np.reshape(teacher(batch), (len(features), 3, -1)))
        rise = np.concatenate(logits).transpose(1, 0, 2)
        run = np.abs(np.sinh(stops[1:, :count] / STRETCH) - np.sinh(middle[:count] / STRETCH))
        slopes = (rise[1:] - rise[0]) / np.maximum(run, 0.1)[:, :, None]
        of_labels = trend.steepest * STRETCH / np.cosh(known.edges[:, :count] / STRETCH)  # also for each spread
        steepness = np.maximum(np.sqrt(np.square(slopes).mean(axis=2)), of_labels).clip(_LEAST_SLOPE)
        return cls(known, steepness.astype(np.float32))

    def __call__(self, features: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        """How far each row's bounds open, in logits; and whether any of its features is out of range."""
        count = self.steepness.shape[1]
        scaled = features["dense"][:, :count]
        limit = tf.clip_by_value(scaled, *self.known.limits)
        # Nearly every value is in range, so only the others are worked on.
        places = tf.where(scaled != limit)
        scaled, limit = tf.gather_nd(scaled, places), tf.gather_nd(limit, places)
        # Linear at first and logarithmic far out, where no straight line deserves belief.
        excess = 2 * tf.asinh(tf.abs(tf.sinh(scaled / STRETCH) - tf.sinh(limit / STRETCH)) / 2)
        entry = places[:, 1] + count * tf.cast(scaled > limit, tf.int64)
        terms = [tf.square(excess * tf.gather(self.steepness.ravel(), entry)), tf.ones_like(excess)]
        totals = tf.math.unsorted_segment_sum(tf.stack(terms, 1), places[:, 0], tf.shape(features["dense"])[0])
        return tf.sqrt(totals[:, 0]), totals[:, 1] > 0
