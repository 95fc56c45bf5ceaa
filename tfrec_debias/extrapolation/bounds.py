"""Theorem 3.2: the tightest bounds that a Lipschitz function allows, given its values at anchors.

    upper(x) = min over anchors a of value(a) + L |x - a|
    lower(x) = max over anchors a of value(a) - L |x - a|

Leaving anchors out can only widen the interval, so an approximate search still gives valid bounds.
The distances are TensorFlow ops, which run on a GPU if there is one.
"""

import numpy as np
import tensorflow as tf

from tfrec_debias.extrapolation.clusters import partition

Bounds = tuple[np.ndarray, np.ndarray]

EXACT_PAIRS = 200_000_000
"""Up to this many query-anchor pairs, all of them are compared."""

_BLOCK_QUERIES, _BLOCK_ANCHORS = 256, 2048  # a block of distances fits in the CPU's cache
_QUERIES_AT_ONCE = 200_000
_MATRIX, _VECTOR = tf.TensorSpec([None, None]), tf.TensorSpec([None])


def search(queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float) -> Bounds:
    """The lower and the upper bound at each query: exact for small inputs, and never narrower for large ones."""
    return (exact if len(queries) * len(anchors) <= EXACT_PAIRS else clustered)(queries, anchors, values, lipschitz)


def exact(queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float) -> Bounds:
    """Compares every query with every anchor, a block at a time."""
    queries, anchors = _scaled(queries, anchors, lipschitz)
    lower, upper = _scan_all(_as_queries(queries), _as_anchors(anchors), values.astype(np.float32))
    return lower.numpy(), upper.numpy()


def clustered(
    queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float, *, size: int = 256, probes: int = 16, R=0.
) -> Bounds:
    """Clusters the anchors on (L x, value), and scans for each bound only the `probes` most promising clusters."""
    queries, anchors = _scaled(queries, anchors, lipschitz)
    values = values.astype(np.float32)
    points = np.column_stack([anchors, values - values.mean()])
    import time; t=time.time()
    clusters = partition(points, size)
    T=[time.time()-t]
    order, edges = np.concatenate(clusters), np.cumsum([0, *map(len, clusters)])
    anchors, values = _as_anchors(anchors[order]), values[order]
    sizes = np.diff(edges).astype(np.float32)
    means = np.array([anchors[a:b].mean(0) for a,b in zip(edges[:-1],edges[1:])])
    mean_values = np.add.reduceat(values, edges[:-1]) / sizes
    centers = _as_anchors(means[:, :-2]); centers[:,-1] += R*(means[:,-1]-centers[:,-1])
    T.append(time.time()-t)
    q = _as_queries(queries); probes=min(probes,len(clusters))
    best = [_rank(q[s:s+512], centers, mean_values, probes) for s in range(0,len(q),512)]
    T.append(time.time()-t)
    out=[]
    for side,sign in enumerate((-1,1)):
        chosen=np.concatenate([b[side] for b in best]).ravel()
        by=np.argsort(chosen.astype(np.uint16),kind="stable"); 
        qe=np.r_[0,np.cumsum(np.bincount(chosen,minlength=len(clusters)))]
        found=np.empty(len(by),np.float32)
        found[by]=_scan_lists(q,(by//probes).astype(np.int32),qe.astype(np.int32),anchors,sign*values,edges.astype(np.int32))
        out.append(sign*found.reshape(-1,probes).min(1))
    T.append(time.time()-t); print(np.round(T,2),end=" ")
    return tuple(out)


def _scaled(queries: np.ndarray, anchors: np.ndarray, lipschitz: float) -> tuple[np.ndarray, np.ndarray]:
    """Centred, because distances by matrix product lose digits far from the origin."""
    center = anchors[:: len(anchors) // 10_000 + 1].mean(axis=0)
    queries, anchors = (np.multiply(x - center, lipschitz, dtype=np.float32) for x in (queries, anchors))
    return queries, anchors


def _as_queries(points: np.ndarray) -> np.ndarray:
    """With `_as_anchors`, makes the squared distance a plain inner product."""
    return np.column_stack([-2 * points, np.einsum("ij,ij->i", points, points), np.ones(len(points), np.float32)])


def _as_anchors(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), np.float32), np.einsum("ij,ij->i", points, points)])


def _distances(queries: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.abs(tf.matmul(queries, anchors, transpose_b=True)))


@tf.function(input_signature=[_MATRIX, _MATRIX, _VECTOR, tf.TensorSpec([],tf.int32)], autograph=False)
def _rank(queries, centers, values, probes):
    d=_distances(queries,centers)
    return tf.math.top_k(values-d,probes,sorted=False).indices, tf.math.top_k(-values-d,probes,sorted=False).indices

I=tf.TensorSpec([None],tf.int32)
@tf.function(input_signature=[_MATRIX, I,I, _MATRIX, _VECTOR, I], autograph=False)
def _scan_lists(q,rows,qe,anchors,values,edges):
    def one(i):
        a,b=edges[i],edges[i+1]
        return tf.reduce_min(values[a:b]+_distances(tf.gather(q,rows[qe[i]:qe[i+1]]),anchors[a:b]),1)
    return tf.map_fn(one,tf.range(tf.size(edges)-1),fn_output_signature=tf.RaggedTensorSpec([None],tf.float32,ragged_rank=0),parallel_iterations=4).values


@tf.function(input_signature=[_MATRIX, _MATRIX, _VECTOR], autograph=False)
def _scan_all(queries: tf.Tensor, anchors: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    def scan_block(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block = queries[start : start + _BLOCK_QUERIES]
        block = tf.pad(block, [[0, _BLOCK_QUERIES - tf.shape(block)[0]], [0, 0]])

        def tighten(bounds: tuple[tf.Tensor, tf.Tensor], first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            distance, value = _distances(block, anchors[first : first + _BLOCK_ANCHORS]), values[first : first + _BLOCK_ANCHORS]
            lower, upper = tf.reduce_max(value - distance, 1), tf.reduce_min(value + distance, 1)
            return tf.ensure_shape(tf.maximum(bounds[0], lower), [_BLOCK_QUERIES]), tf.ensure_shape(tf.minimum(bounds[1], upper), [_BLOCK_QUERIES])

        widest = tf.fill([_BLOCK_QUERIES], np.inf)
        return tf.foldl(tighten, tf.range(0, tf.shape(anchors)[0], _BLOCK_ANCHORS), (-widest, widest), parallel_iterations=2)

    count = tf.shape(queries)[0]
    lower, upper = tf.map_fn(scan_block, tf.range(0, count, _BLOCK_QUERIES), fn_output_signature=(tf.float32, tf.float32), parallel_iterations=2)
    return tf.reshape(lower, [-1])[:count], tf.reshape(upper, [-1])[:count]
