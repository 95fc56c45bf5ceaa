"""The range of each numeric feature. A network knows nothing past it, and so is asked at its edge."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias.features.cache import Cache, spread_evenly

MARGIN = 1e-5
"""How far a limit lies past the last row. This is more than the rounding of scaled values, which varies by CPU."""
OUTWARDS = np.array([[-1], [1]], np.float32)
"""Turns the low and the high end of a range into distances that both grow outwards."""

_GROUPS = 1021  # a prime, so that no cycle in the order of the rows lines up with it
_MOST_STRAYS, _STRAY_STEPS, _STEP_OF_A_COUNT = 10, 3, 1.5
_CLOCK_ROWS, _PERIODS, _CLOCK_CORRELATION = 50_000, 8, 0.8


@dataclass(frozen=True)
class Range:
    """Both arrays hold the low end and then the high end, in the encoder's scale.

    Attributes:
        edges: [2, dense width]. Values are clipped to these. Up to ten rows lie past each, so strays move none.
        limits: [2, numeric features]. A value past these is unlike any that was seen. They lie far enough past the
            edges that ordinary new rows stay inside, and are infinite in the direction in which a clock runs.
    """

    edges: np.ndarray
    limits: np.ndarray

    @classmethod
    def of(cls, cache: Cache, rows: np.ndarray, time: np.ndarray | None = None) -> Self:
        """The range of the `rows`, a mask. Their `time` shows which features are clocks."""
        count = len(cache.layout.numeric)
        extremes = _extremes(cache, np.flatnonzero(rows))
        rank = int(np.clip(rows.sum() // 200, 1, _MOST_STRAYS))
        edges, inner = extremes[:, rank - 1], extremes[:, min(10 * rank, rows.sum()) - 1]
        # The gap to the values just inside an edge says how far the tail reaches past it. A count has no such gap.
        step = np.where(edges > inner, edges - inner, _STEP_OF_A_COUNT)[:, None, :count]
        excess = extremes[:, :rank, :count] - edges[:, None, :count]
        tail = np.where(excess <= _STRAY_STEPS * step, excess, 0).max(axis=1)
        # Each further feature is another chance for an ordinary row to pass a limit.
        limits = edges[:, :count] + (3 + np.log10(max(count, 1))) * tail + MARGIN
        if time is not None:
            limits[_clocks(cache, rows, time)] = np.inf
        edges[:, 2 * count :] = np.inf  # flags, vectors and computed features have no edge
        return cls(OUTWARDS * edges, (OUTWARDS * limits).astype(np.float32))

    @classmethod
    def between(cls, edges: np.ndarray, count: int) -> Self:
        """The range with these edges and no room past them, for `count` numeric features."""
        return cls(edges, edges[:, :count] + OUTWARDS * np.float32(MARGIN))

    @property
    def clocks(self) -> np.ndarray:
        """[2, numeric features]: the ends that move on with time."""
        return np.isinf(self.limits)

    def __or__(self, other: Self) -> Self:
        def outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return OUTWARDS * np.maximum(OUTWARDS * first, OUTWARDS * second)

        return type(self)(outer(self.edges, other.edges), outer(self.limits, other.limits))

    def after(self, earlier: Self) -> Self:
        """Joins an earlier run's range. A clock never runs back, unlike a weekday that rose through a few days."""
        count = self.limits.shape[1]
        advance = OUTWARDS * (self.edges[:, :count] - earlier.edges[:, :count])
        clocks = (self.clocks & (advance > 0)) | (earlier.clocks & (advance >= 0))
        joined = self | earlier
        at_edges = self.between(joined.edges, count).limits
        return replace(joined, limits=np.where(joined.clocks & ~clocks, at_edges, joined.limits))

    def with_clocks_at(self, cache: Cache, rows: np.ndarray) -> Self:
        """Stops each clock at the latest of `rows`, for a network that has learned from no later ones."""
        if not self.clocks.any():
            return self
        stopped = np.zeros(self.edges.shape, bool)
        stopped[:, : 2 * self.clocks.shape[1]] = np.tile(self.clocks, 2)  # a feature's scaled value and its rank
        return replace(self, edges=np.where(stopped, self.of(cache, rows).edges, self.edges))

    def opened(self, end: int, feature: int) -> Self:
        """The range without that end of one feature."""
        edges = self.edges.copy()
        edges[end, [feature, self.limits.shape[1] + feature]] = OUTWARDS[end] * np.inf
        return replace(self, edges=edges)

    def clip(self, features: Mapping[str, Any]) -> dict[str, Any]:
        low, high = self.edges
        return {"ids": features["ids"], "dense": tf.minimum(tf.maximum(features["dense"], low), high)}


@dataclass(frozen=True)
class Ranges:
    """`known` is the range of the rows whose labels can be observed, and `logged` that of the whole population."""

    known: Range
    logged: Range

    def after(self, earlier: Self) -> Self:
        return type(self)(self.known.after(earlier.known), self.logged | earlier.logged)

    def with_clocks_at(self, cache: Cache, rows: np.ndarray) -> Self:
        return replace(self, known=self.known.with_clocks_at(cache, rows))


def _extremes(cache: Cache, rows: np.ndarray) -> np.ndarray:
    """[2, groups, dense width]: the outermost value of each interleaved group of rows, the outermost first.

    Few of the outermost rows share a group, so these are nearly the order statistics, at the cost of one maximum.
    """
    low, high = (np.full((_GROUPS, cache.layout.dense_width), start, np.float32) for start in (np.inf, -np.inf))
    for start in range(0, len(rows), _GROUPS):
        dense = cache.dense[rows[start : start + _GROUPS]]
        np.minimum(low[: len(dense)], dense, out=low[: len(dense)])
        np.maximum(high[: len(dense)], dense, out=high[: len(dense)])
    return np.sort([-low, high], axis=1)[:, ::-1]


def _clocks(cache: Cache, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
    """[2, numeric features]: whether a feature follows the time, or its end advances from period to period.

    The second holds for an age that each item counts from a day of its own.
    """
    count, sample = len(cache.layout.numeric), spread_evenly(rows, _CLOCK_ROWS)
    sample = sample[np.argsort(time[sample], kind="stable")]
    ranks, time = cache.dense[sample, count : 2 * count], time[sample]
    order = np.searchsorted(time, time)  # equal times share a place, so the order of the rows says nothing
    centered, elapsed = ranks - ranks.mean(axis=0), order - order.mean()
    correlation = elapsed @ centered / (np.linalg.norm(elapsed) * np.linalg.norm(centered, axis=0) + 1e-30)
    starts = np.unique(order[np.arange(_PERIODS) * len(order) // _PERIODS])
    advances = np.diff([np.maximum.reduceat(side * cache.dense[sample, :count], starts) for side in (-1, 1)], axis=1)
    steady = (advances >= 0).all(axis=1) & ((advances > 0).sum(axis=1) >= _PERIODS / 2)
    return (OUTWARDS * correlation > _CLOCK_CORRELATION) | (steady & (len(starts) == _PERIODS))
