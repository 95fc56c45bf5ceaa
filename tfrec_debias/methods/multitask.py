"""The methods that learn clicks and conversions in one network: ESMM, and ESCM2 and V2, which add to its loss."""

from functools import partial

import tensorflow as tf

from tfrec_debias.config.options import ESCM2Config, ESMMConfig, V2Config
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.losses import IPSLoss, penalties, risks
from tfrec_debias.methods.doubly_robust import joint_losses
from tfrec_debias.training.data import mean_label, unit_mean
from tfrec_debias.training.stage import Batch, Logits, Terms

_HIGHEST_PROPENSITY = 0.99  # V2 divides by 1 - p


def multitask(problem: Problem, options: ESMMConfig, *, imputes: bool = False) -> Ensemble:
    """ESMM (Ma et al., SIGIR 2018), ESCM2 (Wang et al., SIGIR 2022) or V2 (Li et al., ICML 2023), by the options."""
    problem.require_unobserved(options)
    propensities = problem.propensities
    weight = unit_mean(propensities.population_weight, problem.observed)
    click_rate = mean_label(problem.observed, weight, propensities.clickable & problem.visible & problem.data.training)
    towers = {"observed": click_rate} | ({"imputation": problem.mean_rate} if imputes else {})
    objective = partial(multitask_losses, options=options, floor=propensities.floor)
    stage = problem.stage(options.name, problem.population, objective, weight=weight, clickable=propensities.clickable)
    return problem.fit(problem.with_towers(stage, **towers), options)


multitask_dr = partial(multitask, imputes=True)


def multitask_losses(logits: Logits, batch: Batch, options: ESMMConfig, floor: float) -> Terms:
    conversion, click = logits["rate"], logits["observed"]
    label, observed = batch["label"], batch["observed"]
    evidence = batch["weight"] * batch["clickable"]  # blocked rows say nothing about clicks
    joint = risks.joint_cross_entropy(click, conversion, observed * label)
    terms = {
        "click": tf.reduce_mean(evidence * risks.cross_entropy(click, observed)),
        "joint": options.joint_weight * tf.reduce_mean(evidence * joint),
    }
    propensity = tf.maximum(tf.sigmoid(click), floor)
    if isinstance(options, ESCM2Config):
        if "imputation" in logits:
            risk = joint_losses(conversion, tf.sigmoid(logits["imputation"]), propensity, 1 / propensity, batch)
        else:
            risk = {"ips": IPSLoss()(conversion, label, observed, propensity, batch["weight"])}
        terms |= {name: options.risk_weight * term for name, term in risk.items()}
    if isinstance(options, V2Config):
        capped = tf.minimum(propensity, _HIGHEST_PROPENSITY)
        terms["balance"] = options.balance * penalties.balance_error(tf.sigmoid(conversion), observed, capped, evidence)
    return terms
