"""Risks as pure functions. Every argument has the shape [batch], and so has each result but `snips`.

A risk is the mean of a result over all rows, observed or not. Nothing here depends on Keras.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

BaseLoss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""A loss of (logits, target) that is convex in the target."""


def as_vectors(**tensors: tf.Tensor) -> list[tf.Tensor]:
    """Returns the tensors as floats of one shape. Broadcasting [batch] against [batch, 1] would give a wrong mean."""
    first = tf.convert_to_tensor(next(iter(tensors.values())))
    dtype = first.dtype if first.dtype.is_floating else tf.float32
    vectors = [tf.cast(tf.convert_to_tensor(tensor, dtype_hint=dtype), dtype) for tensor in tensors.values()]
    if not all(vector.shape.is_compatible_with(first.shape) for vector in vectors):
        shapes = ", ".join(f"{name} {vector.shape}" for name, vector in zip(tensors, vectors, strict=True))
        raise ValueError(f"Expected tensors of one shape, got {shapes}.")
    return vectors


def weighted_mean(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Returns the weighted mean as a scalar, which is 0 if no row has any weight."""
    values, weight = as_vectors(values=values, weight=weight)
    return tf.math.divide_no_nan(tf.reduce_sum(weight * values), tf.reduce_sum(weight))


def cross_entropy(logits: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Returns -t log(f) - (1 - t) log(1 - f), where f = sigmoid(logits) and t is the target rate. All are [batch]."""
    logits, target = as_vectors(logits=logits, target=target)
    return tf.nn.softplus(logits) - target * logits


def squared_logit_error(logits: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Returns (logits - target)^2, where the target is a logit too. All have the shape [batch]."""
    logits, target = as_vectors(logits=logits, target=target)
    return tf.square(logits - target)


def observed_error(logits: tf.Tensor, label: tf.Tensor, observed: tf.Tensor) -> tf.Tensor:
    """Returns the cross-entropy where `observed` is 1, and 0 elsewhere even if the label is NaN. All are [batch]."""
    logits, label, observed = as_vectors(logits=logits, label=label, observed=observed)
    return observed * cross_entropy(logits, tf.where(observed > 0, label, tf.zeros_like(label)))


def inverse_propensity(observed: tf.Tensor, propensity: tf.Tensor, *, floor: float = 0.0) -> tf.Tensor:
    """Returns observed / max(propensity, floor), of shape [batch], without a gradient.

    It is 0 for an unobserved row, even where the propensity is 0.
    """
    propensity, observed = as_vectors(propensity=propensity, observed=observed)
    safe = tf.where(observed > 0, tf.maximum(propensity, max(floor, 1e-12)), tf.ones_like(propensity))
    return tf.stop_gradient(observed / safe)


def ips(
    logits: tf.Tensor, label: tf.Tensor, observed: tf.Tensor, propensity: tf.Tensor, *, floor: float = 0.0
) -> tf.Tensor:
    """Returns each row's inverse propensity loss, o e / p (Eq. 3 of the ExtraDebias paper), of shape [batch].

    Its mean over all rows is unbiased if the propensities are right and nowhere 0.

    Args:
        logits: The predictions, [batch].
        label: The labels, [batch]. Their cross-entropy is e, and an unobserved one may be anything.
        observed: o, [batch], which is 1 where the label is known and 0 elsewhere.
        propensity: p, [batch], the chance that the label is observed.
        floor: The least propensity, which caps a row's weight.

    Example:
        >>> td.losses.ips([0.0, 0.0], [1.0, 0.0], [1.0, 0.0], [0.5, 0.1]).numpy().round(2)
        array([1.39, 0.  ], dtype=float32)
    """
    logits, propensity = as_vectors(logits=logits, propensity=propensity)
    return inverse_propensity(observed, propensity, floor=floor) * observed_error(logits, label, observed)


def snips(
    logits: tf.Tensor,
    label: tf.Tensor,
    observed: tf.Tensor,
    propensity: tf.Tensor,
    sample_weight: tf.Tensor | None = None,
) -> tf.Tensor:
    """Returns the self-normalised risk sum(o e / p) / sum(o / p), a scalar, from the arguments of `ips`.

    It lies between the batch's least and greatest observed error. `sample_weight`, [batch], multiplies 1 / p.
    """
    weight = inverse_propensity(observed, propensity)
    if sample_weight is not None:
        weight = tf.multiply(*as_vectors(propensity=weight, sample_weight=sample_weight))
    return weighted_mean(observed_error(logits, label, observed), weight)


def doubly_robust(
    logits: tf.Tensor,
    label: tf.Tensor,
    observed: tf.Tensor,
    propensity: tf.Tensor,
    imputed: tf.Tensor,
    *,
    floor: float = 0.0,
) -> tf.Tensor:
    """Returns each row's doubly robust loss, e' + o (e - e') / p (Eq. 4), of shape [batch].

    The arguments are those of `ips`, and e' is the cross-entropy against the `imputed` rate, [batch].
    Its mean is unbiased if either the imputation is right, or p is right and nowhere 0. It can be negative.
    """
    logits, propensity = as_vectors(logits=logits, propensity=propensity)
    imputed_error = cross_entropy(logits, tf.stop_gradient(imputed))
    weight = inverse_propensity(observed, propensity, floor=floor)
    return imputed_error + weight * (observed_error(logits, label, observed) - imputed_error)


def imputation_error(logits: tf.Tensor, label: tf.Tensor, observed: tf.Tensor, imputed: tf.Tensor) -> tf.Tensor:
    """Returns o (e - e')^2, [batch], which is Eq. 5 before its weight. Its gradient reaches only `imputed`."""
    logits, observed = as_vectors(logits=logits, observed=observed)
    logits = tf.stop_gradient(logits)
    return tf.square(observed_error(logits, label, observed) - observed * cross_entropy(logits, imputed))


def imputation_weight(propensity: Any, bias_share: float | None = None) -> Any:
    """Returns each row's weight for `imputation_error`, from a tensor or an array of propensities p.

    By default it is DR-JL's 1 / p.
    With a `bias_share` of 0 it is (1 - p) / p^2, under which the imputation minimises the variance of the DR
    risk (MRDR); with 1 it is (1 - p)^2 / p^3, for its bias (DR-BIAS); and between them it is DR-MSE's mixture.
    """
    if bias_share is None:
        return 1 / propensity
    odds_against = (1 - propensity) / propensity
    return (1 - bias_share + bias_share * odds_against) * odds_against / propensity


def joint_cross_entropy(click_logits: tf.Tensor, conversion_logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """Returns ESMM's cross-entropy of ctr * cvr against the label "clicked and converted". All are [batch]."""
    a, b = as_vectors(click_logits=click_logits, conversion_logits=conversion_logits)
    # The odds of sigmoid(a) sigmoid(b) are 1 / (e^-a + e^-b + e^-(a + b)).
    return cross_entropy(-tf.reduce_logsumexp(tf.stack([-a, -b, -a - b]), axis=0), label)


def worst_case(
    logits: tf.Tensor, lower: tf.Tensor, upper: tf.Tensor, *, base_loss: BaseLoss = squared_logit_error
) -> tf.Tensor:
    """Returns the largest `base_loss` over the targets from `lower` to `upper` (Corollary 3.3). All are [batch].

    A convex loss is largest at an end. With `squared_logit_error` the bounds are logits and the best
    prediction is their midpoint. With `cross_entropy`, as in the paper, they are rates and the best
    prediction is the point nearest to 0.5, which for a rare label is always the upper bound.
    """
    return tf.maximum(base_loss(logits, tf.stop_gradient(lower)), base_loss(logits, tf.stop_gradient(upper)))
