"""What ExtraDebias serves: the student inside the known range of the numeric features, and a trend past it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from tfrec_debias.evaluation.metrics import Z_90
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.extrapolation.widening import Widening
from tfrec_debias.methods.extradebias.backtests import Backtests
from tfrec_debias.methods.extradebias.level import Level
from tfrec_debias.methods.extradebias.student import Student
from tfrec_debias.methods.extradebias.teacher import Teacher
from tfrec_debias.serving.scorer import Network, Predictor


@dataclass(frozen=True)
class Extrapolator(Predictor):
    """Every error is a standard deviation in logits.

    Attributes:
        label_error: What the number of labels leaves open about the overall level.
        level_error: That, and what the propensities and distillation add to it.
        training_error: What the seed adds to one row's logit.
        clicks: The click logit, if it has been improved on that of the click network.
        teacher: For comparison. It is not exported.
    """

    student: Student
    level: Level
    label_error: float
    level_error: float
    training_error: float
    trend: Trend
    widening: Widening
    backtests: Backtests
    in_region: Network
    clicks: Network | None
    teacher: Teacher
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    extrapolates = True

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        logits = self.student(self.trend.known.clip(features))
        rate = self.level.slope * logits["rate"] + self.level.shift + self.trend(features)
        widening, outside = self.widening(features)
        # These errors are independent, so they add in quadrature.
        variance = tf.square(self.backtests.error(features)) + self.level_error**2 + self.training_error**2
        lower, upper = (
            tf.sqrt(tf.square(logits[gap]) + tf.square(widening) + Z_90**2 * variance) for gap in ("below", "above")
        )
        outputs = {"rate": rate, "lower": rate - lower, "upper": rate + upper, "outside": outside}
        return outputs | ({"observed": self.clicks(features)} if self.clicks else {})

    def shared_errors(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """The errors that do not average out. The rows of one `rule` share theirs, and all rows the level's."""
        errors = self.backtests.errors(features, self.in_region(features) | self.widening(features)[1])
        # A backtest speaks for rows as far out as those that were logged, and for no others.
        past_the_log = replace(self.widening, known=self.trend.logged)(features)[0] / Z_90
        errors["rule_error"] = tf.sqrt(tf.square(errors["rule_error"]) + tf.square(past_the_log))
        constants = {"level_error": self.level_error, "label_error": self.label_error}
        return errors | {name: tf.fill(tf.shape(past_the_log), float(each)) for name, each in constants.items()}
