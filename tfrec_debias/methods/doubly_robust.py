"""The methods that correct an imputed rate by the observed rows' residuals, under frozen propensities."""

from functools import partial

import numpy as np
import tensorflow as tf

from tfrec_debias.config import IPSConfig
from tfrec_debias.config.options import DRMSEConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.initializers import continued
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.team import Team, in_team
from tfrec_debias.losses import DRLoss, risks
from tfrec_debias.methods.weighting import ips_stage
from tfrec_debias.training.stage import Batch, Logits, Stage, Terms


def dr(problem: Problem, options: IPSConfig) -> Ensemble:
    """Imputes every row's rate by IPS, and freezes it."""
    # Where every row is observed, exposure weights still leave it something to correct.
    all_observed = (problem.propensities.floored == 1)[problem.observed].all()
    if not (all_observed and problem.fitter.training.exposure):
        problem.require_unobserved(options)
    imputation = problem.fit(ips_stage(problem, "imputation", options), options.model_copy(update={"members": 1}))
    return problem.fit(_frozen_stage(problem, "dr", options, problem.predicted(imputation.rate)), options)


def joint_learning(problem: Problem, options: IPSConfig, bias_share: float | None = None) -> Ensemble:
    """The imputation learns beside the prediction. `bias_share` chooses what it minimises."""
    return problem.fit(_joint_stage(problem, options, bias_share), options)


dr_jl = joint_learning  # Wang et al., ICML 2019
mrdr_jl = partial(joint_learning, bias_share=0.0)  # Guo et al., SIGIR 2021
dr_bias = partial(joint_learning, bias_share=1.0)  # Dai et al., KDD 2022, as is the next


def dr_mse(problem: Problem, options: DRMSEConfig) -> Ensemble:
    return joint_learning(problem, options, options.bias_share)


def tdr_jl(problem: Problem, options: IPSConfig) -> Ensemble:
    """Li et al., ICLR 2023: DR-JL, then one correction of the imputed rate, and more training against that."""
    propensity, members = problem.weighting(options)["propensity"], []
    seen = problem.weight * (problem.observed & problem.data.training)
    for stage, team in problem.fit_each(_joint_stage(problem, options, None), options):
        assert isinstance(team, Team)
        prediction, imputation = team.learners
        imputed = target(problem.predicted(imputation), problem.label, propensity, seen).clip(0, 1)
        final = continued(_frozen_stage(problem, "targeted", options, imputed), [prediction])
        members.append(problem.fit_next(stage, final))
    return Ensemble(members)


def target(imputed: np.ndarray, label: np.ndarray, propensity: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Moves `imputed` along c = 1 / p - 1, until the residuals of the `seen` rows are orthogonal to c."""
    direction = 1 / propensity.astype(np.float64) - 1
    step = np.dot(seen * direction, label - imputed) / max(np.dot(seen * direction, direction), 1e-30)
    return imputed + step * direction


def joint_losses(
    logits: tf.Tensor, imputed: tf.Tensor, propensity: tf.Tensor, emphasis: tf.Tensor, batch: Batch
) -> Terms:
    """`dr` trains only the `logits`, and `imputation` only the `imputed` rate."""
    label, observed, weight = batch["label"], batch["observed"], batch["weight"]
    error = risks.imputation_error(logits, label, observed, imputed)
    return {
        "dr": DRLoss()(logits, label, observed, propensity, imputed, weight),
        "imputation": tf.reduce_mean(weight * tf.stop_gradient(emphasis) * error),
    }


def _frozen_stage(problem: Problem, name: str, options: IPSConfig, imputed: np.ndarray) -> Stage:
    def objective(logits: tf.Tensor, batch: Batch) -> Terms:
        inputs = (batch[name] for name in ("label", "observed", "propensity", "imputed", "weight"))
        return {"dr": DRLoss()(logits, *inputs)}

    return problem.stage(name, problem.population, objective, imputed=imputed, **problem.weighting(options))


def _joint_stage(problem: Problem, options: IPSConfig, bias_share: float | None) -> Stage:
    def objective(logits: Logits, batch: Batch) -> Terms:
        imputed = tf.sigmoid(logits["imputation"])
        return joint_losses(logits["rate"], imputed, batch["propensity"], batch["emphasis"], batch)

    problem.require_unobserved(options)
    columns = problem.weighting(options)
    emphasis = risks.imputation_weight(columns["propensity"].astype(np.float64), bias_share)
    # It can reach thousands, which would change what weight decay means for the imputation.
    emphasis /= max(np.mean((columns["weight"] * emphasis)[problem.observed]), 1e-30)
    stage = problem.stage(options.name, problem.population, objective, emphasis=emphasis, **columns)
    return in_team(stage, "imputation")
