"""The methods that learn clicks and conversions together, on shared embeddings: ESMM and ESCM2."""

import tensorflow as tf

from tfrec_debias.config import ESCM2Config, NetworkConfig
from tfrec_debias.errors import InputError
from tfrec_debias.losses import risks
from tfrec_debias.methods.problem import Ensemble, Problem
from tfrec_debias.methods.workbench import mean_label, unit_mean
from tfrec_debias.training.stage import Batch, Objective


def esmm(problem: Problem, options: NetworkConfig) -> Ensemble:
    """Ma et al., SIGIR 2018: ctr learns clicks, and ctr * cvr learns conversions, on all shown rows."""
    return _fit(problem, options, lambda logits, batch: esmm_losses(logits, batch, 1.0), imputes=False)


def escm2_dr(problem: Problem, options: ESCM2Config) -> Ensemble:
    """Wang et al., SIGIR 2022: ESMM plus the DR risk, with a third tower that imputes the rate."""
    floor = problem.observation.floor
    return _fit(problem, options, lambda logits, batch: escm2_dr_losses(logits, batch, options, floor), imputes=True)


def esmm_losses(logits: tf.Tensor, batch: Batch, joint_weight: float) -> dict[str, tf.Tensor]:
    """`logits` holds the conversion tower, then the click tower. Blocked rows are no evidence on clicks."""
    conversion, click, weight = logits[:, 0], logits[:, 1], batch["weight"] * batch["clickable"]
    joint = risks.joint_cross_entropy(click, conversion, batch["observed"] * batch["label"])
    return {
        "click": tf.reduce_mean(weight * risks.cross_entropy(click, batch["observed"])),
        "joint": joint_weight * tf.reduce_mean(weight * joint),
    }


def escm2_dr_losses(logits: tf.Tensor, batch: Batch, options: ESCM2Config, floor: float) -> dict[str, tf.Tensor]:
    conversion, propensity, imputed = logits[:, 0], tf.sigmoid(logits[:, 1]), tf.sigmoid(logits[:, 2])
    label, observed, weight = batch["label"], batch["observed"], options.risk_weight * batch["weight"]
    inverse = risks.inverse_propensity(observed, propensity, floor=floor)
    return {
        **esmm_losses(logits, batch, options.joint_weight),
        "dr": tf.reduce_mean(
            weight * risks.doubly_robust(conversion, label, observed, propensity, imputed, floor=floor)
        ),
        "imputation": tf.reduce_mean(weight * inverse * risks.imputation_error(conversion, label, observed, imputed)),
    }


def _fit(problem: Problem, options: NetworkConfig, objective: Objective, *, imputes: bool) -> Ensemble:
    observation = problem.observation
    if problem.observed[observation.clickable & problem.visible].all():
        raise InputError(
            f"{options.name} learns from rows whose label was not observed, and this table has none. Use naive or ips."
        )
    weight = unit_mean(observation.population_weight, problem.population)
    training = problem.bench.training
    rates = [mean_label(problem.observed, weight, observation.clickable & problem.visible & training)]
    rates += [mean_label(problem.label, weight, problem.observed & training)] * imputes
    stage = problem.stage(
        options.name, problem.population, objective, *rates, weight=weight, clickable=observation.clickable
    )
    return problem.fit(stage, options)
