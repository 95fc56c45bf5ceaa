"""The observed range of each numeric feature, and what is assumed past it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias.extrapolation.rules import MARGIN
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.features.numeric import STRETCH

_SLOPE_ROWS = 64
_LEAST_SLOPE = 0.1  # logits for each spread: no feature is known to be harmless far from the data


@dataclass(frozen=True)
class Support:
    """A network knows nothing past the range of its data, so it is asked only at the range's edge.

    From there the logit follows the feature's trend, and the bounds open at the feature's own
    Lipschitz rate. This needs no rows out there, and so holds for any request.
    """

    low: np.ndarray  # [dense width]
    high: np.ndarray
    trend: np.ndarray  # [below and above, features], in logits for each spread outwards
    steepness: np.ndarray

    @classmethod
    def of(cls, cache: Cache, rows: np.ndarray, earlier: Sequence[np.ndarray] = ()) -> Self:
        """`earlier` is the low and the high end that another run has seen."""
        count, width = len(cache.layout.numeric), cache.layout.dense_width
        low, high = earlier or (np.full(width, np.inf, np.float32), np.full(width, -np.inf, np.float32))
        for batch in cache.batches(np.flatnonzero(rows)):
            low = np.minimum(low, batch["dense"].min(axis=0))
            high = np.maximum(high, batch["dense"].max(axis=0))
        low[2 * count :], high[2 * count :] = -np.inf, np.inf  # flags and computed features have no edge
        return cls(low, high, np.zeros((2, count), np.float32), np.full((2, count), _LEAST_SLOPE, np.float32))

    def with_slopes(self, teacher: Callable[[Any], Any], cache: Cache, rows: np.ndarray, *, trend: bool) -> Self:
        """Measures the teacher's slope along each feature, from the feature's median to either edge."""
        count = self.trend.shape[1]
        if not count:
            return self
        middle = np.median(cache.take(spread_evenly(rows, 10_000))["dense"], axis=0)
        stops = np.stack([middle, self.low, self.high])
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
        steepness = np.maximum(np.sqrt(np.square(slopes).mean(axis=2)), _LEAST_SLOPE)
        return replace(
            self, trend=slopes.mean(axis=2).astype(np.float32) * trend, steepness=steepness.astype(np.float32)
        )

    def clamp(self, features: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "ids": features["ids"],
            "dense": tf.minimum(tf.maximum(features["dense"], self.low), self.high),
        }

    def beyond(self, features: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The shift of the logit, the widening of its bounds, and whether any feature is out of range."""
        count = self.trend.shape[1]
        scaled, low, high = features["dense"][:, :count], self.low[:count], self.high[:count]
        edge = tf.clip_by_value(scaled, low, high)
        # Nearly every value is in range, so only the others are worked on.
        places = tf.where(tf.abs(scaled - edge) > MARGIN)
        scaled, edge = tf.gather_nd(scaled, places), tf.gather_nd(edge, places)
        # Linear at first and logarithmic far out, where no straight line deserves belief.
        excess = 2 * tf.asinh(tf.abs(tf.sinh(scaled / STRETCH) - tf.sinh(edge / STRETCH)) / 2)
        entry = places[:, 1] + count * tf.cast(scaled > edge, tf.int64)
        terms = [
            excess * tf.gather(self.trend.ravel(), entry),
            tf.square(excess * tf.gather(self.steepness.ravel(), entry)),
            tf.ones_like(excess),
        ]
        totals = tf.math.unsorted_segment_sum(tf.stack(terms, 1), places[:, 0], tf.shape(features["dense"])[0])
        return totals[:, 0], tf.sqrt(totals[:, 1]), totals[:, 2] > 0
