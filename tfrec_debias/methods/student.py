"""The network that ExtraDebias ships."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones import Backbone
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.extrapolation.widening import Widening
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.losses import ExtraDebiasLoss
from tfrec_debias.methods.level import Level
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.training.stage import Batch, Logits, Stage, Terms

_GENTLE = 0.1
"""Scales the student's loss, so that Adagrad's first steps do not undo what the teacher has learned."""


class Student(keras.Model):
    """A backbone, and two small heads that learn the bounds so that serving needs no anchors.

    Returns the logit `rate`, and how far its bounds lie `below` and `above` it.
    """

    def __init__(self, backbone: Backbone, gap: float, seed: int) -> None:
        super().__init__()
        self.backbone = backbone
        start = keras.initializers.Constant(float(np.log(np.expm1(np.clip(gap, 1e-3, 30)))))
        self.gaps = keras.Sequential(
            [
                keras.Input((backbone.embedding.width + 1,)),
                keras.layers.Dense(16, "relu", kernel_initializer=keras.initializers.GlorotUniform(seed)),
                keras.layers.Dense(2, "softplus", kernel_initializer="zeros", bias_initializer=start),
            ]
        )
        self.built = True

    def call(self, features: Mapping[str, tf.Tensor], training: bool | None = None) -> Logits:
        parts = self.backbone.embedding.fields(features["ids"]), features["dense"]
        logits = self.backbone.logits_of_parts(*parts, bool(training))[:, None]
        clipped = [tf.clip_by_value(part, -8, 8) for part in parts]
        # The bounds must not bend the prediction.
        seen = tf.stop_gradient(tf.concat([*clipped, logits - self.backbone.bias], 1))
        below, above = tf.unstack(self.gaps(seen), axis=1)
        return {"rate": logits[:, 0], "below": below, "above": above}


@dataclass(frozen=True)
class Targets:
    """What the student learns, for each row of the log. Only the `bounded` rows train its heads."""

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    bounded: np.ndarray
    gaps: np.ndarray  # [2, rows]: from the prediction to either served bound


def student_losses(outputs: Logits, batch: Batch, loss: Mapping[str, Any]) -> Terms:
    """The worst-case risk on extrapolation rows, and plain distillation on the others (Eq. 11)."""
    logits, below, above = outputs["rate"], outputs["below"], outputs["above"]
    risk, inputs = ExtraDebiasLoss(**loss), (logits, batch["lower"], batch["upper"])
    misfit = tf.square(below - batch["below"]) + tf.square(above - batch["above"])
    return {
        "interpolation": risk(*inputs, _GENTLE * (1 - batch["region"])),
        "extrapolation": risk(*inputs, _GENTLE * batch["region"]),
        "bounds": tf.reduce_mean(batch["bounded"] * misfit),
    }


def student_stage(problem: Problem, targets: Targets, start: Backbone | None = None, **loss: Any) -> Stage:
    """Step 3. `loss` holds the options of `ExtraDebiasLoss`."""
    stage = problem.stage(
        "student",
        targets.rows,
        partial(student_losses, loss=loss),
        region=problem.propensities.region,
        bounded=targets.bounded,
        lower=targets.lower,
        upper=targets.upper,
        below=targets.gaps[0],
        above=targets.gaps[1],
    )
    gap = float(targets.gaps[:, targets.bounded].mean())

    def network(seed: int) -> Student:
        backbone = stage.network(seed)
        if start is not None:
            backbone.copy_from(start)
        return Student(backbone, gap, seed)

    def borrowed(student: Student) -> list[tf.Variable]:
        return [] if start is None else [student.backbone.embedding.table]

    # The teacher has had its share of weight decay.
    return replace(stage, network=network, borrowed=borrowed, overrides={"weight_decay": 0.0})


@dataclass(frozen=True)
class Extrapolator(Predictor):
    """The student inside the known range of the numeric features, and the `trend` past it."""

    student: Student
    level: Level
    error: float  # a margin in logits, which the bounds of all rows get
    trend: Trend
    widening: Widening
    teacher: Ensemble  # for comparison; it is not exported
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    extrapolates = True

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        logits = self.student(self.trend.known.clip(features))
        rate = self.level.slope * logits["rate"] + self.level.shift + self.trend(features)
        widening, outside = self.widening(features)
        # These errors are independent, so they add in quadrature.
        lower, upper = (
            tf.sqrt(tf.square(logits[gap]) + tf.square(widening) + self.error**2) for gap in ("below", "above")
        )
        return {"rate": rate, "lower": rate - lower, "upper": rate + upper, "outside": outside}
