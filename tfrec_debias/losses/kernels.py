"""Adaptive kernel balancing (Li et al., ICLR 2024): row weights under which observed rows look like all rows."""

import tensorflow as tf

_CENTERS, _RIDGE = 32, 1e-3


def balancing_weights(logits: tf.Tensor, observed: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """exp(logits), scaled so that the observed rows stand for the whole batch. They replace 1 / p."""
    raw = tf.exp(tf.clip_by_value(logits, -10, 10))
    return raw * tf.math.divide_no_nan(tf.reduce_sum(weight), tf.reduce_sum(weight * observed * raw))


def kernel_features(points: tf.Tensor, *, bandwidth: float, kernel: str) -> tf.Tensor:
    """[batch, centres]: the kernel between each row and the first rows, which in a shuffled batch are a sample."""
    points = points - tf.reduce_mean(points, 0)
    lengths = tf.reduce_sum(tf.square(points), 1)
    squared = lengths[:, None] + lengths[:_CENTERS] - 2 * tf.matmul(points, points[:_CENTERS], transpose_b=True)
    squared = tf.math.divide_no_nan(tf.nn.relu(squared), 2 * tf.reduce_mean(lengths))
    return tf.exp(-(squared if kernel == "gaussian" else tf.sqrt(squared)) / (2 * bandwidth))


def most_telling(features: tf.Tensor, error: tf.Tensor, observed: tf.Tensor, count: int) -> tf.Tensor:
    """The `count` features with the largest coefficients in a ridge regression of the observed rows' `error`."""
    seen, size = features * observed[:, None], tf.shape(features)[1]
    gram = tf.matmul(seen, seen, transpose_a=True) + _RIDGE * (1 + tf.reduce_sum(observed)) * tf.eye(size)
    coefficients = tf.linalg.solve(gram, tf.matmul(seen, error[:, None], transpose_a=True))[:, 0]
    return tf.stop_gradient(
        tf.gather(features, tf.math.top_k(tf.abs(coefficients), tf.minimum(count, size))[1], axis=1)
    )


def imbalance(features: tf.Tensor, inverse: tf.Tensor, observed: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """For each feature, its mean over the observed rows weighted by `inverse`, less its mean over all rows."""
    share = tf.math.divide_no_nan(weight, tf.reduce_sum(weight))
    return tf.linalg.matvec(features, share * (observed * inverse - 1), transpose_a=True)
