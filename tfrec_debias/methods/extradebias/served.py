"""What ExtraDebias serves: the student inside the known range of the numeric features, and a trend past it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias.evaluation.metrics import LEAST_ERROR, Z_90
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.extrapolation.widening import Widening
from tfrec_debias.features.cache import Arrays
from tfrec_debias.methods.extradebias import verdicts
from tfrec_debias.methods.extradebias.backtests import Backtests
from tfrec_debias.methods.extradebias.corrections import Corrections, Placed
from tfrec_debias.methods.extradebias.explored import Explored
from tfrec_debias.methods.extradebias.level import Level
from tfrec_debias.methods.extradebias.student import Student
from tfrec_debias.methods.extradebias.teacher import Teacher
from tfrec_debias.propensity.thin import ENOUGH_LABELS
from tfrec_debias.serving.scorer import Network, Predictor


@dataclass(frozen=True)
class Extrapolator(Predictor):
    """Every error is a standard deviation in logits.

    Attributes:
        label_error: What the number of labels leaves open about the overall level.
        level_error: That, and what the propensities and distillation add to it.
        training_error: What the seed adds to one row's logit.
        clicks: The click logit, if it has been improved on that of the click network.
        propensity: The logit of being observed, by the click network.
        corrections: What explored rows say about the rate, and `click_corrections` about the click rate.
        teacher: For comparison. It is not exported.
        others: The models of any further conversions, which read the same student by their `suffix`.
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
    propensity: Network | None
    corrections: Corrections
    click_corrections: Corrections
    teacher: Teacher
    suffix: str = ""
    others: Sequence[Extrapolator] = ()
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    extrapolates = True

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        of_student = self.student(self.trend.known.clip(features))
        outputs = self._outputs(features, of_student)
        for other in self.others:
            own = other._outputs(features, of_student)
            outputs |= {name + other.suffix: own[name] for name in ("rate", "lower", "upper")}
        return outputs

    def _outputs(self, features: Mapping[str, Any], of_student: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        logits = self._uncorrected(features, of_student)
        rate, (widening, outside) = logits["rate"], self.widening(features)
        outputs = {"outside": outside} | ({"observed": self.clicks(features)} if self.clicks else {})
        error, level_error = self.backtests.error(features), self.level_error
        if self._is_corrected:
            placed = self._placed(features, rate)
            rate += self.corrections.shift(placed)
            if self.click_corrections.has_labels:
                outputs["observed"] = placed.other + self.click_corrections.shift(placed.swapped())
            labels, past_the_log = self.corrections.labels(placed), self._past_the_log(features)
            error = tf.where(labels > 0, tf.norm(self.corrections.errors(placed), axis=1), error)
            level_error = self._level_error(placed)
            widening = tf.maximum(widening * self.corrections.doubt(placed), past_the_log)
            outputs["explored"] = (labels >= ENOUGH_LABELS) & (past_the_log == 0)
        # These errors are independent, so they add in quadrature.
        variance = tf.square(error) + level_error**2 + self.training_error**2
        lower, upper = (
            tf.sqrt(tf.square(logits[gap]) + tf.square(widening) + Z_90**2 * variance) for gap in ("below", "above")
        )
        return outputs | {"rate": rate, "lower": rate - lower, "upper": rate + upper}

    def shared_errors(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """The errors that do not average out. The rows of one `rule` share theirs, and all rows the level's.

        A rule's errors have a column for each independent cause.
        """
        placed = self._placed(features, self._uncorrected(features)["rate"] if self._is_corrected else None)
        # A backtest speaks for rows as far out as those that were logged, and for no others.
        past_the_log = self._past_the_log(features)[:, None] / Z_90
        return self.backtests.whereabouts(features) | {
            "rule_error": tf.concat([self.corrections.errors(placed), past_the_log], 1),
            "click_error": self.click_corrections.errors(placed.swapped()),
            "level_error": self._level_error(placed),
            "label_error": tf.fill(tf.shape(placed.part), float(self.label_error)),
        }

    def corrected(self, labelled: Explored, shown: Explored, population: Arrays) -> Self:
        """The model after it has seen explored rows: the `labelled` ones, and for the click rate those `shown`.

        `population` is a sample of the rows that the model is meant for.
        """
        if not (len(labelled) or len(shown)):
            return self
        usual, labelled_at, shown_at = (
            self._placed(rows, self._uncorrected(rows)["rate"]).numpy()
            for rows in (population, labelled.features, shown.features)
        )
        layout, level_error = self.backtests.encoder.layout, np.sqrt(self.level_error**2 - LEAST_ERROR**2)
        corrections = self.corrections.after(labelled, labelled_at, usual, layout, level_error)
        clicks = self.click_corrections.after(shown, shown_at.swapped(), usual.swapped(), layout, LEAST_ERROR)
        evidence = verdicts.describe_exploration(self.backtests.rules, corrections.parts)
        diagnostics = {**self.diagnostics, "exploration": evidence}
        return replace(self, corrections=corrections, click_corrections=clicks, diagnostics=diagnostics)

    def _uncorrected(
        self, features: Mapping[str, Any], of_student: Mapping[str, tf.Tensor] | None = None
    ) -> dict[str, tf.Tensor]:
        of_student = of_student or self.student(self.trend.known.clip(features))
        logits = {name: of_student[name + self.suffix] for name in ("rate", "below", "above")}
        return logits | {"rate": self.level.slope * logits["rate"] + self.level.shift + self.trend(features)}

    def _placed(self, features: Mapping[str, Any], rate: tf.Tensor | None) -> Placed:
        """Without explored rows the logits do not matter, and None spares tracing the networks."""
        part = self.backtests.part(features, self.in_region(features) | self.widening(features)[1])
        depth, propensity = self.backtests.depth(features), self.clicks or self.propensity
        other = propensity(features) if propensity and rate is not None else tf.zeros_like(depth)
        return Placed(features["ids"], features["dense"], part, depth, other if rate is None else rate, other)

    @property
    def _is_corrected(self) -> bool:
        return self.corrections.has_labels or self.click_corrections.has_labels

    def _level_error(self, placed: Placed) -> tf.Tensor:
        """Where there are explored labels, their correction takes over most of it."""
        return tf.where(self.corrections.labels(placed) > 0, LEAST_ERROR, float(self.level_error))

    def _past_the_log(self, features: Mapping[str, Any]) -> tf.Tensor:
        return replace(self.widening, known=self.trend.logged)(features)[0]
