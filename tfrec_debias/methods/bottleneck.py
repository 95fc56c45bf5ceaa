"""The information-bottleneck methods, which use no propensities: CVIB and DIB."""

from functools import partial

import numpy as np
import tensorflow as tf
from scipy.special import logit

from tfrec_debias.config.options import CVIBConfig, DIBConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.team import in_team
from tfrec_debias.losses import penalties, risks
from tfrec_debias.training.data import unit_mean
from tfrec_debias.training.stage import Batch, Logits, Terms


def cvib(problem: Problem, options: CVIBConfig) -> Ensemble:
    """Wang et al., NeurIPS 2020: naive, with the mean rates of observed and of all rows pulled together."""
    problem.require_unobserved(options)
    weight = unit_mean(problem.propensities.population_weight, problem.observed)
    stage = problem.stage("cvib", problem.population, partial(cvib_losses, options=options), weight=weight)
    return problem.fit(stage, options)


def cvib_losses(logits: tf.Tensor, batch: Batch, options: CVIBConfig) -> Terms:
    observed, weight = batch["observed"], batch["weight"]
    confidence = tf.sigmoid(logits) * tf.math.log_sigmoid(logits)
    return {
        "cross_entropy": tf.reduce_mean(weight * risks.observed_error(logits, batch["label"], observed)),
        "contrast": options.contrast * tf.reduce_mean(observed) * penalties.mean_contrast(logits, observed, weight),
        "confidence": options.confidence_penalty * tf.reduce_mean(weight * observed * confidence),
    }


def dib(problem: Problem, options: DIBConfig) -> Ensemble:
    """Liu et al., RecSys 2021: a second network absorbs the bias, and is then thrown away."""
    base = np.broadcast_to(logit(np.clip(problem.mean_rate, 1e-6, 1 - 1e-6)), problem.label.shape)
    weight = unit_mean(problem.weight, problem.observed)
    stage = problem.stage("dib", problem.observed, partial(dib_losses, options=options), weight=weight, base=base)
    return problem.fit(in_team(stage, biased=problem.fitter.network(stage.cache, 0.5)), options)


def dib_losses(outputs: Logits, batch: Batch, options: DIBConfig) -> Terms:
    """The absorbing logit is measured from the `base` rate. From 0.5, it would drag a rare label's rate down."""
    unbiased, biased = outputs["rate"], outputs["biased"]

    def risk(logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(batch["weight"] * risks.cross_entropy(logits, batch["label"]))

    return {
        "unbiased": (1 - options.mixed_weight) * risk(unbiased),
        "biased": -options.biased_weight * risk(batch["base"] + biased),
        "mixed": options.mixed_weight * risk(unbiased + biased),
    }
