"""The methods that weight observed rows by frozen propensities: naive, IPS and DR."""

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.config import IPSConfig, NetworkConfig
from tfrec_debias.losses import DRLoss, IPSLoss
from tfrec_debias.methods.problem import Ensemble, Problem
from tfrec_debias.methods.workbench import unit_mean, weighted_cross_entropy
from tfrec_debias.training.stage import Batch, Stage


def naive(problem: Problem, options: NetworkConfig) -> Ensemble:
    """Cross-entropy on the observed rows, as if they were a fair sample."""
    weight = unit_mean(problem.weight, problem.observed)
    return problem.fit(problem.stage("naive", problem.observed, weighted_cross_entropy, weight=weight), options)


def ips(problem: Problem, options: IPSConfig) -> Ensemble:
    return problem.fit(_ips_stage(problem, "ips", options.weight_power), options)


def dr(problem: Problem, options: NetworkConfig) -> Ensemble:
    """Imputes every row's rate by IPS, freezes it, and corrects it by the observed rows' residuals."""
    imputation = problem.fit(_ips_stage(problem, "imputation", 1.0), options.model_copy(update={"members": 1}))
    imputed = np.zeros(len(problem.label), np.float32)
    imputed[problem.population] = expit(problem.bench.scores(imputation.rate, np.flatnonzero(problem.population)))

    def objective(logits: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        inputs = (batch[name] for name in ("label", "observed", "propensity", "imputed", "weight"))
        return {"dr": DRLoss()(logits, *inputs)}

    propensity = problem.observation.propensity
    weight = _scaled(problem, problem.observation.population_weight, propensity)
    stage = problem.stage("dr", problem.population, objective, propensity=propensity, imputed=imputed, weight=weight)
    return problem.fit(stage, options)


def _ips_stage(problem: Problem, name: str, power: float) -> Stage:
    """Reads the observed rows only, since the others add nothing to the risk."""

    def objective(logits: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        return {"ips": IPSLoss()(logits, batch["label"], batch["observed"], batch["propensity"], batch["weight"])}

    propensity = problem.observation.propensity**power
    weight = _scaled(problem, problem.weight, propensity)
    return problem.stage(name, problem.observed, objective, propensity=propensity, weight=weight)


def _scaled(problem: Problem, weight: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """Scales the risk so that an observed row counts as 1 on average, as it does for naive."""
    return weight / np.mean(weight[problem.observed] / propensity[problem.observed])
