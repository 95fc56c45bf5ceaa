"""The value of a conversion, such as an order's amount or a watch time, beside any method's rates.

Networks learn the value as a share of a cap, by cross-entropy. That loss is lowest at the mean, as revenue needs, and
no one order can pull at it harder than the cap allows. One factor then adds back what the cap has cut off.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.config import IPSConfig
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.metrics import Metrics
from tfrec_debias.extrapolation.ranges import Range
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.training.data import mean_label, unit_mean
from tfrec_debias.training.stage import Stage, Validator, weighted_loss

_OPTIONS = IPSConfig(name="value", members=3, pretrain=True, weight_power=0.5)
_FEWEST_VALUES, _LEVEL_ROWS, _MOST_WEIGHT = 20, 500_000, 20
_OUTLIER = 3  # a value counts for at most this many times the third largest, so that a typo cannot move the total


@dataclass(frozen=True)
class Value:
    networks: Ensemble
    known: Range
    scale: float

    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor:
        return self.scale * tf.sigmoid(self.networks.rate(self.known.clip(features)))


class _SharesValidator(Validator):
    def __call__(self, logits: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Metrics]:
        losses, share, weight = self.losses(logits, rows), self.label[rows], self.weight[rows]
        ratio = float(weight @ expit(logits) / max(weight @ share, 1e-30))
        return losses, {"log_loss": float(losses.mean()), "auc": None, "predicted_over_actual": ratio}


def learn_value(problem: Problem) -> Value:
    data, fitter, value = problem.data, problem.fitter, np.nan_to_num(problem.data.outcomes.value)
    weight = problem.validator.weight
    rows = problem.observed & problem.label & ~np.isnan(data.outcomes.value) & (weight > 0)
    known = np.sort(value[training := rows & data.training])
    if len(known) < _FEWEST_VALUES or not known[-3]:
        raise InputError(f"data.value needs {_FEWEST_VALUES} conversions with a value, and some of them above 0.")
    # As the rows grow, the cap rises and cuts off an ever smaller share of them.
    cap = fitter.choose("value cap", lambda: float(known[-int(np.sqrt(len(known)) / 2)] or known[-1]))
    share, tempered = np.minimum(value / cap, 1).astype(np.float32), problem.weighting(_OPTIONS)
    mean = mean_label(share, weight, training)
    # A share is far less noisy than a 0/1 label, and so each row may teach its ids more.
    precision = min(mean * (1 - mean) / max(share[training].var(), 1e-6), _MOST_WEIGHT)
    columns = {"label": share, "weight": precision * unit_mean(tempered["weight"] / tempered["propensity"], rows)}
    network, validator = fitter.network(data.features, mean), _SharesValidator(rows, share, weight)
    stage = Stage("value", data.features, network, weighted_loss(), rows, columns, validator)
    networks = Ensemble([network for _, network in replace(problem, role="").fit_each(stage, _OPTIONS)])
    model = Value(networks, problem.propensities.ranges.known, 1.0)
    sample = spread_evenly(training, _LEVEL_ROWS)
    totals = np.array([np.minimum(value[sample], _OUTLIER * known[-3]), data.scores(model, sample)], np.float64)
    actual, predicted = fitter.pooled("value totals", totals @ weight[sample] * (training.sum() / len(sample)))
    return replace(model, scale=float(actual / predicted))
