"""The outputs of a model, from the logits of its networks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import tensorflow as tf

from tfrec_debias.config import Target
from tfrec_debias.training.links import INVERSE_LINKS

Network = Callable[[Mapping[str, Any]], tf.Tensor]
"""From encoded features to one value for each row."""


class Predictor:
    """What a method learns. From encoded features it gives the logit `rate`, and may give:

    `observed`: the logit of the label being observed, if the method learns its own;
    `lower`, `upper`: logits around `rate`;
    `outside`: whether the row lies outside the observed data;
    `explored`: whether it has so many explored rows around it that it is not extrapolated, though it is blocked.

    Attributes:
        diagnostics: What it found while learning, for metrics.json.
        extrapolates: Whether it takes numbers past the log's range. Otherwise they are clipped to that range first.
    """

    diagnostics: Mapping[str, Any] = {}
    extrapolates = False

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        raise NotImplementedError

    def rate(self, features: Mapping[str, Any]) -> tf.Tensor:
        return self(features)["rate"]


class Region(Protocol):
    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor:
        """Whether each row lies where no label is observed."""

    def as_logged(self, features: Mapping[str, Any], ctr: tf.Tensor) -> tf.Tensor:
        """The click rate to rank by, from the one that holds if nothing is blocked."""


@dataclass(frozen=True)
class Scorer:
    target: Target
    predictor: Predictor
    in_region: Region
    observed: Network | None = None
    """The logit of the label being observed, as if nothing were blocked."""
    platt: tuple[float, float] | None = None
    """A slope and an intercept for the rate's logit."""
    clip: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    """Brings the features into the range of the log."""

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        logits = self.predictor(features if self.predictor.extrapolates else self.clip(features))
        in_region, inverse_link = self.in_region(features), INVERSE_LINKS[self.target.link]
        if self.platt:
            slope, intercept = self.platt
            logits |= {name: slope * logits[name] + intercept for name in ("rate", "lower", "upper") if name in logits}
        outputs = {self.target.output: inverse_link(logits["rate"])}
        observed = self.observed(features) if self.observed and "observed" not in logits else logits.get("observed")
        if observed is not None:
            rate = tf.sigmoid(observed)
            if self.target.needs_click:
                ctr = self.in_region.as_logged(features, rate)
                outputs |= {"ctr": ctr, "ctcvr": ctr * outputs["cvr"], "ctr_unblocked": rate}
            outputs["propensity"] = tf.where(in_region, 0.0, rate)
        if self.target.is_click:  # its region is never shown, so nothing is left to confirm
            outputs["ctr_unblocked"] = tf.identity(outputs["ctr"])
        if "lower" in logits:
            # The float32 sigmoid is not monotonic in its last digit.
            outputs["lower"] = tf.minimum(inverse_link(logits["lower"]), outputs[self.target.output])
            outputs["upper"] = tf.maximum(inverse_link(logits["upper"]), outputs[self.target.output])
            flagged = in_region | logits["outside"]
            flagged = flagged & ~logits["explored"] if "explored" in logits else flagged
            outputs["extrapolated"] = tf.cast(flagged, tf.float32)
        return outputs
