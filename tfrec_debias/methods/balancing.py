"""AKBIPS and AKBDR (Li et al., ICLR 2024): a network learns the row weights, in place of inverse propensities."""

from dataclasses import replace
from functools import partial

import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.config.options import AKBConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.team import in_team
from tfrec_debias.losses import IPSLoss, kernels, risks
from tfrec_debias.methods.doubly_robust import joint_losses
from tfrec_debias.training.stage import Batch, Logits, Terms


def kernel_balancing(problem: Problem, options: AKBConfig, *, imputes: bool) -> Ensemble:
    problem.require_unobserved(options)
    weight = problem.propensities.population_weight
    weight = weight * problem.observed.sum() / weight[problem.population].sum()  # an observed row counts as 1
    objective = partial(balanced_losses, options=options)
    stage = replace(problem.stage(options.name, problem.population, objective, weight=weight), batch_labels=64)
    weigher = problem.fitter.network(stage.cache, 0.5)
    team = in_team(stage, *["imputation"] * imputes, weight=weigher, head=lambda *_: keras.layers.Identity())
    return problem.fit(team, options)


akbips = partial(kernel_balancing, imputes=False)
akbdr = partial(kernel_balancing, imputes=True)


def balanced_losses(outputs: Logits, batch: Batch, options: AKBConfig) -> Terms:
    logits, weight_logits, embedded = outputs["rate"], outputs["weight"], outputs["head"]
    label, observed, weight = batch["label"], batch["observed"], batch["weight"]
    inverse = kernels.balancing_weights(weight_logits, observed, weight)
    propensity, error = tf.math.reciprocal_no_nan(inverse), risks.observed_error(logits, label, observed)
    if "imputation" in outputs:
        imputed = tf.sigmoid(outputs["imputation"])
        terms = joint_losses(logits, imputed, propensity, inverse, batch)
        error -= risks.cross_entropy(logits, imputed)
    else:
        terms = {"ips": IPSLoss()(logits, label, observed, propensity, weight)}

    features = kernels.kernel_features(embedded, bandwidth=options.bandwidth, kernel=options.kernel)
    gaps = kernels.imbalance(
        kernels.most_telling(features, error, observed, options.functions), inverse, observed, weight
    )
    entropy = risks.weighted_mean(observed * inverse * tf.math.log(inverse + 1e-12), weight)
    share = tf.reduce_mean(observed)
    return terms | {
        "entropy": share * entropy,
        "imbalance": share * options.balance * tf.reduce_sum(tf.nn.relu(tf.abs(gaps) - options.tolerance)),
    }
