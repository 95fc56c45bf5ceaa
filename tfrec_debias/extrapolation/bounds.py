"""Theorem 3.2: the tightest bounds that a Lipschitz function allows, given its values at anchors.

    upper(x) = min over anchors a of value(a) + L |x - a|
    lower(x) = max over anchors a of value(a) - L |x - a|

Leaving anchors out can only widen the interval, so an approximate search still gives valid bounds.
The distances to anchors are TensorFlow ops, which run on a GPU if there is one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from threadpoolctl import threadpool_limits

from tfrec_debias._threads import in_threads
from tfrec_debias.extrapolation.clusters import partition

Bounds = tuple[np.ndarray, np.ndarray]

EXACT_PAIRS = 200_000_000
"""Up to this many query-anchor pairs, all of them are compared."""

_BLOCK_QUERIES, _BLOCK_ANCHORS = 256, 2048  # a block of distances fits in the CPU's cache
_CLUSTER_SIZE, _PROBES, _RANKING_DIMENSIONS = 384, 10, 24
_GROUP = 16
_SIGNS = (-1, 1)  # a lower bound is minus the upper bound of minus the values
_ROWS_AT_ONCE, _CLUSTERS_AT_ONCE = 200_000, 64
_MATRIX, _VECTOR, _INDICES = (tf.TensorSpec([None, None]), tf.TensorSpec([None]), tf.TensorSpec([None], tf.int32))


def search(queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float) -> Bounds:
    """Returns the lower and the upper bound at each query. Large inputs get approximate bounds, never too narrow."""
    return (exact if len(queries) * len(anchors) <= EXACT_PAIRS else clustered)(queries, anchors, values, lipschitz)


def exact(queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float) -> Bounds:
    """Compares every query with every anchor, a block at a time."""
    scale = _scaler(anchors, lipschitz)
    queries, anchors = scale(queries), scale(anchors)
    constants = tf.constant(_as_anchors(anchors)), tf.constant(values, tf.float32)
    lower, upper = _in_blocks(lambda block: _scan_all(block, *constants), _as_queries(queries))
    return lower, upper


def clustered(queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float) -> Bounds:
    """Clusters the anchors on (L x, value), and for each bound scans only the most promising clusters."""
    scale, values = _scaler(anchors, lipschitz), values.astype(np.float32)
    # Choosing clusters needs no precision, so it looks at the dimensions that vary most.
    main = np.argsort(-anchors[:: len(anchors) // 10_000 + 1].var(axis=0))[:_RANKING_DIMENSIONS]
    # The anchors may fill gigabytes, so they are only ever copied a part at a time.
    points = np.empty((len(anchors), len(main) + 1), np.float32)
    points[:, -1] = values - values.mean()
    for start in range(0, len(anchors), _ROWS_AT_ONCE):
        points[start : start + _ROWS_AT_ONCE, :-1] = scale(anchors[start : start + _ROWS_AT_ONCE]).take(main, axis=1)
    clusters = partition(points, _CLUSTER_SIZE)
    means = np.array([points[cluster].mean(axis=0) for cluster in clusters])
    probes = min(_PROBES, len(clusters))
    # Centres that are very far away fill up the groups of `_least_places`.
    spare = max(probes, -(-len(means) // _GROUP)) * _GROUP - len(means)
    located = np.pad(_as_anchors(means[:, :-1]), [(0, spare), (0, 0)])
    located[len(means) :, -1] = 1e30
    levels = np.pad(means[:, -1], (0, spare))

    def best_clusters(block: np.ndarray) -> list[np.ndarray]:
        """Returns the clusters whose centres give each query its best lower bound, and those for the upper one."""
        distance = block @ located.T
        np.sqrt(np.abs(distance, out=distance), out=distance)
        return [_least_places(distance + sign * levels, probes) for sign in _SIGNS]

    parts = []
    for part in map(scale, np.array_split(queries, len(queries) // _ROWS_AT_ONCE + 1)):
        with threadpool_limits(1, "blas"):  # its own threads would only fight with ours
            chosen = _in_blocks(best_clusters, _as_queries(part.take(main, axis=1)))
        parts.append(_scan_chosen(part, chosen, clusters, lambda rows: scale(anchors[rows]), values))
    lower, upper = np.hstack(parts)
    return lower, upper


def _scan_chosen(
    queries: np.ndarray,
    chosen: list[np.ndarray],
    clusters: list[np.ndarray],
    locate: Callable[[np.ndarray], np.ndarray],
    values: np.ndarray,
) -> list[np.ndarray]:
    """Returns both bounds from their `chosen` clusters, with one matrix product for each cluster's queries."""
    asking, probes = tf.constant(_as_queries(queries)), chosen[0].shape[1]
    orders = [np.argsort(choice, axis=None, kind="stable").astype(np.int32) for choice in chosen]
    starts = [np.cumsum([0, *np.bincount(c.ravel(), minlength=len(clusters))], dtype=np.int32) for c in chosen]
    found = np.empty((2, chosen[0].size), np.float32)

    def scan(first: int) -> None:
        group = clusters[first : first + _CLUSTERS_AT_ONCE]
        rows, edges = np.concatenate(group), np.cumsum([0, *map(len, group)], dtype=np.int32)
        members = tf.constant(_as_anchors(locate(rows)))
        for sign, least, order, start in zip(_SIGNS, found, orders, starts, strict=True):
            ends = start[first : first + _CLUSTERS_AT_ONCE + 1]
            places = order[ends[0] : ends[-1]]
            least[places] = _scan_clusters(
                asking, places // probes, ends - ends[0], members, sign * values[rows], edges
            )

    list(in_threads(scan, range(0, len(clusters), _CLUSTERS_AT_ONCE)))
    return [sign * least.reshape(-1, probes).min(axis=1) for sign, least in zip(_SIGNS, found, strict=True)]


def _least_places(values: np.ndarray, count: int) -> np.ndarray:
    """Returns the columns of each row's `count` least values. It searches only the groups with the least minima."""
    width = values.shape[1] // _GROUP
    groups = np.argpartition(values.reshape(len(values), _GROUP, width).min(axis=1), count - 1)[:, :count]
    places = (groups[:, :, None] + width * np.arange(_GROUP)).reshape(len(values), count * _GROUP)
    best = np.argpartition(np.take_along_axis(values, places, 1), count - 1)[:, :count]
    return np.take_along_axis(places, best, 1).astype(np.min_scalar_type(values.shape[1]))  # sorts by radix


def _in_blocks(function: Callable[[np.ndarray], Sequence[Any]], queries: np.ndarray) -> list[np.ndarray]:
    results = in_threads(function, np.array_split(queries, len(queries) // _BLOCK_QUERIES + 1))
    return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]


def _scaler(anchors: np.ndarray, lipschitz: float) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that centres and scales points. Far from the origin, the distances would lose digits."""
    center = anchors[:: len(anchors) // 10_000 + 1].mean(axis=0)
    return lambda points: np.multiply(points - center, lipschitz, dtype=np.float32)


def _as_queries(points: np.ndarray) -> np.ndarray:
    """Extends points so that their inner product with `_as_anchors` is the squared distance."""
    return np.column_stack([-2 * points, np.einsum("ij,ij->i", points, points), np.ones(len(points), np.float32)])


def _as_anchors(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), np.float32), np.einsum("ij,ij->i", points, points)])


def _distances(queries: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.abs(tf.matmul(queries, anchors, transpose_b=True)))


@tf.function(input_signature=[_MATRIX, _MATRIX, _VECTOR], autograph=False)
def _scan_all(queries: tf.Tensor, anchors: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    def tighten(bounds: tuple[tf.Tensor, tf.Tensor], first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block = slice(first, first + _BLOCK_ANCHORS)
        distance = _distances(queries, anchors[block])
        lower, upper = tf.reduce_max(values[block] - distance, 1), tf.reduce_min(values[block] + distance, 1)
        return tf.maximum(bounds[0], lower), tf.minimum(bounds[1], upper)

    widest = tf.fill(tf.shape(queries)[:1], np.inf)
    return tf.foldl(tighten, tf.range(0, tf.size(values), _BLOCK_ANCHORS), (-widest, widest), parallel_iterations=1)


@tf.function(input_signature=[_MATRIX, _INDICES, _INDICES, _MATRIX, _VECTOR, _INDICES], autograph=False)
def _scan_clusters(
    queries: tf.Tensor,
    asking: tf.Tensor,
    asking_edges: tf.Tensor,
    anchors: tf.Tensor,
    values: tf.Tensor,
    edges: tf.Tensor,
) -> tf.Tensor:
    """Returns the least value + distance in each cluster, for each query that is `asking` for that cluster."""

    def scan(cluster: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        members = slice(edges[cluster], edges[cluster + 1])
        block = tf.gather(queries, asking[asking_edges[cluster] : asking_edges[cluster + 1]])
        least = tf.reduce_min(values[members] + _distances(block, anchors[members]), 1)
        return cluster + 1, found.write(cluster, least)

    count = tf.size(edges) - 1  # a ragged `map_fn` would need ops that have no GPU kernels
    start = 0, tf.TensorArray(tf.float32, count, element_shape=[None], infer_shape=False)
    return tf.while_loop(lambda cluster, _: cluster < count, scan, start, parallel_iterations=4)[1].concat()
