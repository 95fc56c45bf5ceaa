"""The outputs of a model, from the logits of its networks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
    those three with the suffix of each further conversion;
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
    further: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)
    """The suffix of each further conversion, with its own `platt`."""
    value: Network | None = None

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        logits = self.predictor(features if self.predictor.extrapolates else self.clip(features))
        in_region, platts = self.in_region(features), {"": self.platt, **self.further}
        outputs = {name: each for pair in platts.items() for name, each in self._rates(logits, *pair).items()}
        observed = self.observed(features) if self.observed and "observed" not in logits else logits.get("observed")
        if observed is not None:
            rate = tf.sigmoid(observed)
            if self.target.needs_click:
                ctr = self.in_region.as_logged(features, rate)
                outputs |= {"ctr": ctr, "ctr_unblocked": rate}
                outputs |= {f"ctcvr{suffix}": ctr * outputs[f"cvr{suffix}"] for suffix in platts}
            outputs["propensity"] = tf.where(in_region, 0.0, rate)
        if self.target.is_click:  # its region is never shown, so nothing is left to confirm
            outputs["ctr_unblocked"] = tf.identity(outputs["ctr"])
        if self.value:
            outputs["value"] = self.value(features)
            outputs["expected_value"] = outputs["value"] * outputs.get("ctcvr", outputs[self.target.output])
        if "lower" in logits:
            flagged = in_region | logits["outside"]
            flagged = flagged & ~logits["explored"] if "explored" in logits else flagged
            outputs["extrapolated"] = tf.cast(flagged, tf.float32)
        return outputs

    def _rates(
        self, logits: Mapping[str, tf.Tensor], suffix: str, platt: tuple[float, float] | None
    ) -> dict[str, tf.Tensor]:
        """One conversion's rate, and its bounds if it has any."""

        def of(name: str) -> tf.Tensor:
            logit = logits[name + suffix]
            return INVERSE_LINKS[self.target.link](platt[0] * logit + platt[1] if platt else logit)

        outputs = {self.target.output + suffix: (rate := of("rate"))}
        if "lower" in logits:  # the float32 sigmoid is not monotonic in its last digit
            outputs |= {
                f"lower{suffix}": tf.minimum(of("lower"), rate),
                f"upper{suffix}": tf.maximum(of("upper"), rate),
            }
        return outputs
