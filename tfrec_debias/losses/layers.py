"""The risks as Keras layers. Each returns a scalar, for `model.add_loss` or a `compute_loss`."""

from typing import Any

import tensorflow as tf

from tfrec_debias._keras import keras, serializable
from tfrec_debias.losses import risks


def _mean(losses: tf.Tensor, sample_weight: tf.Tensor | None) -> tf.Tensor:
    """Returns sum(weight * loss) / rows, which is how Keras's own losses reduce."""
    if sample_weight is not None:
        losses, sample_weight = risks.as_vectors(losses=losses, sample_weight=sample_weight)
        losses = tf.math.multiply_no_nan(losses, sample_weight)
    return tf.reduce_mean(losses)


class _PropensityLoss(keras.layers.Layer):
    def __init__(self, *, floor: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= floor <= 1:
            raise ValueError(f"floor must be between 0 and 1, got {floor}.")
        self.floor = floor

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "floor": self.floor}


@serializable
class IPSLoss(_PropensityLoss):
    """The inverse propensity risk (Schnabel et al., 2016), over a batch drawn from all rows.

        sum(observed * CE(logits, label) / max(propensity, floor)) / rows

    It is called with `logits`, `label`, `observed`, `propensity` and optionally `sample_weight`, all of shape [batch],
    and returns a scalar. `observed` is 1 where the label is known and 0 elsewhere.

    Args:
        floor: The least propensity, which caps a row's weight.

    Example:
        >>> float(td.losses.IPSLoss()(tf.zeros(2), tf.ones(2), tf.constant([1.0, 0.0]), tf.constant([0.5, 0.0])))
        0.693...
    """

    def call(
        self,
        logits: tf.Tensor,
        label: tf.Tensor,
        observed: tf.Tensor,
        propensity: tf.Tensor,
        sample_weight: tf.Tensor | None = None,
    ) -> tf.Tensor:
        return _mean(risks.ips(logits, label, observed, propensity, floor=self.floor), sample_weight)


@serializable
class DRLoss(_PropensityLoss):
    """The doubly robust risk (Wang et al., 2019), over a batch drawn from all rows.

        sum(e' + observed * (e - e') / max(propensity, floor)) / rows

    Here e = CE(logits, label), and e' = CE(logits, imputed) for an `imputed` rate from another model.
    It is called as `IPSLoss` is, with `imputed`, of shape [batch], after `propensity`. It returns a scalar.

    Args:
        floor: The least propensity, which caps a row's weight.

    Example:
        >>> logits, label, observed, propensity, imputed = tf.constant([[0.0], [1.0], [1.0], [0.5], [0.2]])
        >>> float(td.losses.DRLoss()(logits, label, observed, propensity, imputed))
        0.693...
    """

    def call(
        self,
        logits: tf.Tensor,
        label: tf.Tensor,
        observed: tf.Tensor,
        propensity: tf.Tensor,
        imputed: tf.Tensor,
        sample_weight: tf.Tensor | None = None,
    ) -> tf.Tensor:
        losses = risks.doubly_robust(logits, label, observed, propensity, imputed, floor=self.floor)
        return _mean(losses, sample_weight)


_BASE_LOSSES = {"squared_logit_error": risks.squared_logit_error, "cross_entropy": risks.cross_entropy}


@serializable
class ExtraDebiasLoss(keras.layers.Layer):
    """The worst-case risk of ExtraDebias (Xiao et al., 2026, Eq. 11).

        sum(max(loss(logits, lower), loss(logits, upper))) / rows

    It is called with `logits`, `lower`, `upper` and optionally `sample_weight`, all of shape [batch], and returns a
    scalar. Give an interpolation row its teacher's value as both bounds.

    Args:
        base_loss: With `squared_logit_error` the bounds are logits. With the paper's `cross_entropy` they are rates.

    Example:
        >>> float(td.losses.ExtraDebiasLoss()(tf.zeros(1), tf.constant([-2.0]), tf.constant([1.0])))
        4.0
    """

    def __init__(self, *, base_loss: str = "squared_logit_error", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if base_loss not in _BASE_LOSSES:
            raise ValueError(f"base_loss must be one of {', '.join(_BASE_LOSSES)}, got {base_loss!r}.")
        self.base_loss = base_loss

    def call(
        self, logits: tf.Tensor, lower: tf.Tensor, upper: tf.Tensor, sample_weight: tf.Tensor | None = None
    ) -> tf.Tensor:
        return _mean(risks.worst_case(logits, lower, upper, base_loss=_BASE_LOSSES[self.base_loss]), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "base_loss": self.base_loss}
