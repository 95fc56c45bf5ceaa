"""Many small k-means clusters, quickly: a few large ones first, and then each of those divided."""

import numpy as np

_ITERATIONS, _SAMPLE_PER_CENTER, _BLOCK = 4, 32, 1 << 14


def partition(points: np.ndarray, size: int) -> list[np.ndarray]:
    """The row numbers of clusters that hold about `size` points each."""
    random = np.random.default_rng(0)
    large = _divide(points, np.arange(len(points)), int(np.ceil(np.sqrt(len(points) / size))), random)
    return [cluster for rows in large for cluster in _divide(points[rows], rows, -(-len(rows) // size), random)]


def _divide(points: np.ndarray, rows: np.ndarray, count: int, random: np.random.Generator) -> list[np.ndarray]:
    sample = points[random.choice(len(points), min(len(points), count * _SAMPLE_PER_CENTER), replace=False)]
    centers = sample[:count]
    for _ in range(_ITERATIONS):
        members = (_nearest(sample, centers) == np.arange(len(centers))[:, None]).astype(np.float32)
        members = members[members.any(axis=1)]
        centers = members @ sample / members.sum(axis=1, keepdims=True)
    nearest = _nearest(points, centers).astype(np.uint16)
    clusters = np.split(rows[np.argsort(nearest, kind="stable")], np.cumsum(np.bincount(nearest))[:-1])
    return [cluster for cluster in clusters if len(cluster)]


def _nearest(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    offsets = np.square(centers).sum(axis=1) / 2
    blocks = (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
    return np.concatenate([(block @ centers.T - offsets).argmax(axis=1) for block in blocks])
