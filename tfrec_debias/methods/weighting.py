"""The methods that read only the observed rows: naive, IPS and SNIPS."""

import tensorflow as tf

from tfrec_debias.config import IPSConfig, NetworkConfig
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.losses import IPSLoss, risks
from tfrec_debias.training.data import unit_mean
from tfrec_debias.training.stage import Batch, Stage, Terms, weighted_loss


def naive(problem: Problem, options: NetworkConfig) -> Ensemble:
    """Cross-entropy on the observed rows, as if they were a fair sample."""
    return problem.fit(naive_stage(problem), options)


def ips(problem: Problem, options: IPSConfig) -> Ensemble:
    """Schnabel et al., ICML 2016: each observed row counts as the inverse of its propensity."""
    return problem.fit(ips_stage(problem, "ips", options), options)


def snips(problem: Problem, options: IPSConfig) -> Ensemble:
    """Swaminathan and Joachims, NeurIPS 2015: IPS over the sum of the batch's weights."""
    return problem.fit(snips_stage(problem, options), options)


def naive_stage(problem: Problem) -> Stage:
    weight = unit_mean(problem.weight, problem.observed)
    return problem.stage("naive", problem.observed, weighted_loss(problem.data.target.loss), weight=weight)


def ips_stage(problem: Problem, name: str, options: IPSConfig) -> Stage:
    def objective(logits: tf.Tensor, batch: Batch) -> Terms:
        return {"ips": IPSLoss()(logits, batch["label"], batch["observed"], batch["propensity"], batch["weight"])}

    return problem.stage(name, problem.observed, objective, **problem.weighting(options))


def snips_stage(problem: Problem, options: IPSConfig) -> Stage:
    def objective(logits: tf.Tensor, batch: Batch) -> Terms:
        return {"snips": risks.snips(logits, batch["label"], batch["observed"], batch["propensity"], batch["weight"])}

    return problem.stage("snips", problem.observed, objective, **problem.weighting(options))
