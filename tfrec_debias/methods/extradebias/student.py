"""The network that ExtraDebias ships."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones import Backbone
from tfrec_debias.framework.problem import Problem
from tfrec_debias.losses import ExtraDebiasLoss
from tfrec_debias.methods.extradebias.teacher import Teacher
from tfrec_debias.training.stage import Batch, Logits, Stage, Terms

_FEWEST_EPOCHS, _EPOCHS_WITHOUT_TREES, _MOST_EPOCHS = 2, 3, 12
_COLUMNS = ("weight", "bounded", "lower", "upper", "below", "above")
_CELLS = 400_000_000  # rows times inputs times epochs, past which a large table makes fewer passes


class Student(keras.Model):
    """A backbone, and two small heads that learn the bounds so that serving needs no anchors.

    Returns the logit `rate`, and how far its bounds lie `below` and `above` it. With several conversions, those names
    end in each one's suffix. `gaps` holds the distance that each starts with, by that suffix.
    """

    def __init__(self, backbone: Backbone, gaps: Mapping[str, float], seed: int) -> None:
        super().__init__()
        self.backbone, self._suffixes = backbone, tuple(gaps)
        start = keras.initializers.Constant(np.log(np.expm1(np.clip([*gaps.values()], 1e-3, 30))).repeat(2))
        self.gaps = keras.Sequential(
            [
                keras.Input((backbone.embedding.width + len(gaps),)),
                keras.layers.Dense(16 * len(gaps), "relu", kernel_initializer=keras.initializers.GlorotUniform(seed)),
                keras.layers.Dense(2 * len(gaps), "softplus", kernel_initializer="zeros", bias_initializer=start),
            ]
        )
        self.built = True

    def call(self, features: Mapping[str, tf.Tensor], training: bool | None = None) -> Logits:
        parts = self.backbone.embedding.fields(features["ids"]), features["dense"]
        logits = tf.reshape(self.backbone.logits_of_parts(*parts, bool(training)), [-1, len(self._suffixes)])
        clipped = [tf.clip_by_value(part, -8, 8) for part in parts]
        # The bounds must not bend the prediction.
        seen = tf.stop_gradient(tf.concat([*clipped, logits - self.backbone.bias], 1))
        gaps, outputs = iter(tf.unstack(self.gaps(seen), axis=1)), dict[str, tf.Tensor]()
        for suffix, rate in zip(self._suffixes, tf.unstack(logits, axis=1), strict=True):
            outputs |= {f"rate{suffix}": rate, f"below{suffix}": next(gaps), f"above{suffix}": next(gaps)}
        return outputs


@dataclass(frozen=True)
class Targets:
    """What the student learns, for each row of the log. Only the `bounded` rows train its heads."""

    rows: np.ndarray
    lower: np.ndarray  # a rate, as is `upper`
    upper: np.ndarray
    bounded: np.ndarray
    gaps: np.ndarray  # [2, rows]: from the predicted logit to either served bound
    weight: float = 0.1


def student_losses(outputs: Logits, batch: Batch) -> Terms:
    """The worst-case risk on extrapolation rows, and plain distillation on the others (Eq. 11)."""
    risk, inputs = ExtraDebiasLoss(base_loss="cross_entropy"), (outputs["rate"], batch["lower"], batch["upper"])
    misfit = tf.square(outputs["below"] - batch["below"]) + tf.square(outputs["above"] - batch["above"])
    return {
        "interpolation": risk(*inputs, batch["weight"] * (1 - batch["region"])),
        "extrapolation": risk(*inputs, batch["weight"] * batch["region"]),
        "bounds": tf.reduce_mean(batch["bounded"] * misfit),
    }


def _losses_of_each(outputs: Logits, batch: Batch, suffixes: Sequence[str]) -> Terms:
    terms: Terms = {}
    for index, suffix in enumerate(suffixes):
        own = {name: outputs[name + suffix] for name in ("rate", "below", "above")}
        columns = {**batch, **{name: batch[name + suffix] for name in _COLUMNS}}
        terms |= {name + f"_{index + 1}" * bool(index): term for name, term in student_losses(own, columns).items()}
    return terms


def student_stage(problem: Problem, *targets: Targets, start: Backbone | None = None) -> Stage:
    """Step 3 of the paper, with `targets` for each conversion. The backbone begins as a copy of any `start`."""
    columns, gaps = {"region": problem.propensities.region}, {}
    for suffix, each in zip(problem.suffixes, targets, strict=True):
        arrays = (np.float32(each.weight) * each.rows, each.bounded, each.lower, each.upper, *each.gaps)
        columns |= {name + suffix: array for name, array in zip(_COLUMNS, arrays, strict=True)}
        gaps[suffix] = float(each.gaps[:, each.bounded].mean())
    rows = np.logical_or.reduce([each.rows for each in targets])
    stage = problem.stage("student", rows, partial(_losses_of_each, suffixes=tuple(gaps)), **columns)

    def network(seed: int) -> Student:
        backbone = stage.network(seed)
        if start is not None:
            backbone.copy_from(start)
        return Student(backbone, gaps, seed)

    def borrowed(student: Student) -> list[tf.Variable]:
        return [] if start is None else [student.backbone.embedding.table]

    return replace(stage, network=network, borrowed=borrowed)


def soft_label_weight(rates: np.ndarray) -> float:
    """The factor on cross-entropy under which an error in the logit counts alike for rare and for common labels."""
    return 0.2 / max(float(np.mean(rates * (1 - rates))), 1e-4)


def distil(problem: Problem, stage: Stage, teacher: Teacher) -> Any:
    """Fits a stage whose labels are the teacher's. Those do not overfit, and need no weight decay or early stopping."""
    fitter = problem.fitter
    cells = int(stage.rows.sum()) * stage.cache.layout.embedded_width(fitter.backbone.embedding_dim)
    epochs = min(_MOST_EPOCHS if teacher.share else _EPOCHS_WITHOUT_TREES, _CELLS // cells, fitter.training.max_epochs)
    epochs = max(epochs, _FEWEST_EPOCHS)
    return fitter.fit(replace(stage, epochs=epochs, settles_each_epoch=False, overrides={"weight_decay": 0.0}))
