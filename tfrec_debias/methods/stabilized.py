"""StableDR (Li, Zheng and Wu, ICLR 2023): SNIPS, under propensities that are bent to balance the imputed errors."""

from dataclasses import replace
from functools import partial

import tensorflow as tf

from tfrec_debias.config.options import StableDRConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.team import in_team
from tfrec_debias.losses import penalties, risks
from tfrec_debias.training.stage import Batch, Logits, Terms


def stabledr(problem: Problem, options: StableDRConfig) -> Ensemble:
    """The propensities start as step 1 left them: a logistic model learns only the change to their logit."""
    problem.require_unobserved(options)
    propensities = problem.propensities
    columns = {**problem.weighting(options), "untempered": propensities.floored, "clickable": propensities.clickable}
    # Logged propensities are exact, and may be known only for the observed rows, so they are their own target.
    columns["target"] = propensities.floored if problem.data.logs_propensity else problem.observed
    objective = partial(stable_losses, options=options, floor=propensities.floor)
    stage = replace(problem.stage(options.name, problem.population, objective, **columns), batch_labels=64)
    change = problem.fitter.network(stage.cache, 0.5, logistic=True)
    return problem.fit(in_team(stage, "imputation", change=change), options)


def stable_losses(outputs: Logits, batch: Batch, options: StableDRConfig, floor: float) -> Terms:
    logits, imputed, change = outputs["rate"], outputs["imputation"], outputs["change"]
    label, observed, weight, imputed = batch["label"], batch["observed"], batch["weight"], tf.sigmoid(imputed)
    click_logits = penalties.log_odds(batch["untempered"]) + change
    propensity = tf.maximum(tf.sigmoid(click_logits), floor)
    tempered = propensity**options.weight_power
    gap = penalties.instability(risks.cross_entropy(logits, imputed), observed, propensity, weight)
    error = risks.inverse_propensity(observed, tempered) * risks.imputation_error(logits, label, observed, imputed)
    return {
        "snips": tf.reduce_mean(observed) * risks.snips(logits, label, observed, tempered, weight),
        "imputation": tf.reduce_mean(weight * error),
        "propensity": tf.reduce_mean(weight * batch["clickable"] * risks.cross_entropy(click_logits, batch["target"])),
        "stabilization": options.stabilization * tf.reduce_sum(weight) * tf.square(gap),
    }
