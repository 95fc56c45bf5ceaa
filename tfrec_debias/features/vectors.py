"""Vectors as a network can use them: a few uncorrelated columns, whatever their length and unit."""

import numpy as np
import tensorflow as tf

from tfrec_debias.errors import InputError
from tfrec_debias.features.statistics import LARGEST, Projection

SAMPLE_CELLS, MOST_SAMPLE_ROWS = 20_000_000, 100_000
_MOST_DEVIATIONS = 8.0
_TOTAL_VARIANCE = 1.0  # of all components together, so that a long vector does not drown the other features
_NEGLIGIBLE = 1e-7  # as a share of the variance


def fit_projection(name: str, sample: np.ndarray, most: int, notes: list[str]) -> Projection:
    """Finds at most `most` principal components of the standardised `sample`, in which a missing row is NaN."""
    missing = np.isnan(sample[:, 0])
    if missing.all():
        raise InputError(f"The vector {name!r} is empty in the training rows. Fill it, or remove the feature.")
    values = sample[~missing].astype(np.float64).clip(-LARGEST, LARGEST)
    # One wild row would otherwise set the scale, and flatten all others.
    low, high = np.quantile(values, [0.001, 0.999], axis=0, method="nearest")
    tame = np.where(low < high, values.clip(low, high), values)
    center, spread = tame.mean(axis=0), np.where(np.ptp(tame, axis=0) > 0, tame.std(axis=0), 1).clip(1e-30)
    scaled = ((values - center) / spread).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    variances, axes = (each[..., ::-1] for each in np.linalg.eigh(scaled.T @ scaled / len(scaled)))
    count = int(np.clip((variances > _NEGLIGIBLE * variances.sum()).sum(), 1, most))
    kept = float(variances[:count].sum())
    if kept < 0.99 * variances.sum():
        notes.append(
            f"{name!r} is projected to {count} components, which hold {kept / variances.sum():.0%} of its variance. "
            "features.vector_components sets that."
        )
    axes = axes[:, :count] * np.sqrt(_TOTAL_VARIANCE / max(kept, _TOTAL_VARIANCE))
    return Projection(center.tolist(), spread.tolist(), axes.astype(np.float32).tolist(), float(missing.mean()))


class VectorEncoding:
    """Maps [batch, length] to the components, and to a flag if some training rows had no vector."""

    def __init__(self, projection: Projection) -> None:
        self._center, self._spread, self._axes = (
            np.array(each, np.float32) for each in (projection.center, projection.spread, projection.axes)
        )
        self._is_flagged = projection.missing > 0

    def __call__(self, vectors: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        # Without the reshape's check, a request with one number for each row would be broadcast.
        vectors = tf.reshape(vectors, [tf.shape(vectors)[0], len(self._center)])
        gaps = tf.math.is_nan(vectors)
        scaled = tf.where(gaps, 0.0, (vectors - self._center) / self._spread)
        components = tf.clip_by_value(scaled, -_MOST_DEVIATIONS, _MOST_DEVIATIONS) @ self._axes
        return components, [tf.cast(tf.reduce_all(gaps, 1), tf.float32)] if self._is_flagged else []
