"""DCE-DR (Kweon and Yu, WWW 2024): DR-JL, with the propensity and the imputation each calibrated by user."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from scipy.special import logit

from tfrec_debias._keras import keras
from tfrec_debias.backbones import Backbone
from tfrec_debias.config.options import DCEConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.team import in_team
from tfrec_debias.losses import penalties, risks
from tfrec_debias.methods.doubly_robust import joint_losses
from tfrec_debias.training.data import unit_mean
from tfrec_debias.training.stage import Batch, Logits, Stage, Terms

_HELD_OUT = 0.1
_EPOCHS = 2  # of the propensity's calibrator, and over which a choice of experts hardens


class Experts(keras.layers.Layer):
    """From an embedding to [batch, 3 * count]: each expert's gate logit, then its slope, then its intercept.

    The gate reads the user's vector, or the whole embedding if the user is no feature.
    """

    def __init__(self, backbone: Backbone, seed: int, *, count: int, user: str | None) -> None:
        super().__init__()
        names, dim = [field.name for field in backbone.embedding.layout.fields], backbone.embedding.dim
        self._start, width = (names.index(user) * dim, dim) if user in names else (0, backbone.embedding.width)
        self.gate = self.add_weight("gate", (width, count), initializer=keras.initializers.GlorotUniform(seed))
        start = keras.initializers.Constant(np.repeat([0.0, 1.0, 0.0], count))
        self.constants = self.add_weight("constants", (3 * count,), initializer=start)

    def call(self, embedded: tf.Tensor) -> tf.Tensor:
        width, count = self.gate.shape
        return (
            tf.pad(embedded[:, self._start : self._start + width] @ self.gate, [[0, 0], [0, 2 * count]])
            + self.constants
        )


def calibrate(logits: tf.Tensor, experts: tf.Tensor, epoch: tf.Tensor | None = None) -> tf.Tensor:
    """The rate under the likeliest expert; or, at an `epoch` of training, under a Gumbel-softmax draw of them."""
    gates, slopes, intercepts = tf.split(experts, 3, axis=1)
    if epoch is None:
        shares = tf.one_hot(tf.argmax(gates, 1), gates.shape[1])
    else:
        draws = tf.random.stateless_uniform(tf.shape(gates), [tf.bitcast(epoch, tf.int32), 0], 1e-6, 1 - 1e-6)
        shares = tf.nn.softmax((gates - tf.math.log(-tf.math.log(draws))) / 0.001 ** tf.minimum(epoch / _EPOCHS, 1))
    return tf.reduce_sum(shares * tf.sigmoid(slopes * tf.stop_gradient(logits)[:, None] + intercepts), 1)


def calibration_error(logits: tf.Tensor, experts: tf.Tensor, label: tf.Tensor, epoch: tf.Tensor) -> tf.Tensor:
    return risks.cross_entropy(penalties.log_odds(calibrate(logits, experts, epoch)), label)


def calibrated_losses(outputs: Logits, batch: Batch) -> Terms:
    logits, imputed_logits, experts = outputs["rate"], outputs["imputation"], outputs["head"]
    inverse, propensity = 1 / batch["propensity"], batch["propensity"]
    error = calibration_error(imputed_logits, experts, batch["label"], batch["epoch"])
    return {
        "dr": joint_losses(logits, calibrate(imputed_logits, experts), propensity, inverse, batch)["dr"],
        "imputation": joint_losses(logits, tf.sigmoid(imputed_logits), propensity, inverse, batch)["imputation"],
        "calibration": tf.reduce_mean(batch["held_out"] * batch["weight"] * inverse * error),
    }


def dce_dr(problem: Problem, options: DCEConfig) -> Ensemble:
    """A tenth of the labels train only the imputation's calibrator. Logged propensities need none."""
    problem.require_unobserved(options)
    experts = partial(Experts, count=options.experts, user=problem.data.pair[0])
    propensity = None if problem.data.logs_propensity else _calibrated_propensity(problem, experts)
    columns = problem.weighting(options, propensity)
    columns["propensity"] *= 1 - _HELD_OUT
    held_out = np.random.default_rng([problem.fitter.training.seed, 3]).random(len(problem.label)) < _HELD_OUT
    columns |= {"observed": problem.observed & ~held_out, "held_out": problem.observed & held_out}
    stage = problem.stage(options.name, problem.population, calibrated_losses, **columns)
    return problem.fit(in_team(stage, "imputation", head=experts), options)


class _ClickExperts(keras.Model):
    def __init__(self, clicks: Backbone, experts: Experts) -> None:
        super().__init__()
        self._embed, self.experts = clicks.embedding.__call__, experts  # a bound method, so that it stays frozen
        self.built = True

    def call(self, features: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.experts(self._embed(features))


def _calibrated_propensity(problem: Problem, experts: partial[Experts]) -> np.ndarray:
    """The propensities of step 1 are out of sample, so every row can train their calibrator."""

    def objective(outputs: tf.Tensor, batch: Batch) -> Terms:
        error = calibration_error(batch["logit"], outputs, batch["observed"], batch["epoch"])
        return {"calibration": tf.reduce_mean(batch["weight"] * error)}

    propensities, clicks = problem.propensities, problem.propensities.network
    assert clicks is not None
    rows, logits = propensities.clickable & problem.visible, logit(propensities.floored.clip(1e-6, 1 - 1e-6))
    columns = {"logit": logits, "observed": problem.observed, "weight": unit_mean(propensities.population_weight, rows)}
    stage = Stage(
        "calibration",
        problem.data.features,
        lambda seed: _ClickExperts(clicks, experts(clicks, seed)),
        objective,
        rows,
        columns,
    )
    network = problem.fitter.fit(replace(stage, epochs=_EPOCHS, learning_rate_scale=0.2))
    observed, propensity = np.flatnonzero(problem.observed), propensities.floored.copy()
    propensity[observed] = calibrate(logits[observed], problem.data.scores(network, observed))
    return np.maximum(propensity, propensities.floor)
