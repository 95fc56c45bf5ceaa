"""The terms that methods add to a risk. Unlike a risk, each is a scalar of the whole batch."""

import tensorflow as tf

from tfrec_debias.losses.risks import as_vectors, cross_entropy, weighted_mean

_TINY = 1e-6


def log_odds(rate: tf.Tensor) -> tf.Tensor:
    rate = tf.clip_by_value(rate, _TINY, 1 - _TINY)
    return tf.math.log(rate) - tf.math.log1p(-rate)


def mean_contrast(logits: tf.Tensor, observed: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """CVIB's cross-entropy of the mean rate of all rows against that of the observed rows."""
    logits, observed, weight = as_vectors(logits=logits, observed=observed, weight=weight)
    rate = tf.sigmoid(logits)
    return cross_entropy(log_odds(weighted_mean(rate, weight)), weighted_mean(rate, weight * observed))


def balance_error(feature: tf.Tensor, observed: tf.Tensor, propensity: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The BMSE of IPS-V2: mean[(o / p - (1 - o) / (1 - p)) feature]^2. It trains both p and the feature."""
    feature, observed, propensity = as_vectors(feature=feature, observed=observed, propensity=propensity)
    return tf.square(weighted_mean((observed / propensity - (1 - observed) / (1 - propensity)) * feature, weight))


def instability(imputed_error: tf.Tensor, observed: tf.Tensor, propensity: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """StableDR's S: mean[o / p (e' - mean e')]. It trains only p, and SNIPS is doubly robust where it is 0."""
    imputed_error, observed, propensity = as_vectors(error=imputed_error, observed=observed, propensity=propensity)
    centered = tf.stop_gradient(imputed_error - weighted_mean(imputed_error, weight))
    return weighted_mean(observed / propensity * centered, weight)
