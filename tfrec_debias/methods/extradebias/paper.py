"""ExtraDebias as Algorithm 1 of the paper has it. On rare labels it over-predicts many times over."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit, logit

from tfrec_debias.config import IPSConfig, PaperConfig
from tfrec_debias.errors import UnsuitableMethodError
from tfrec_debias.extrapolation.bounds import search
from tfrec_debias.extrapolation.geometry import CLOSED_FORM
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.extradebias.student import Student, Targets, student_stage
from tfrec_debias.serving.scorer import Predictor

_ANCHOR_CELLS = 1 << 28
_EPOCHS = 4


@dataclass(frozen=True)
class _Bounded(Predictor):
    student: Student

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        rate, below, above = itemgetter("rate", "below", "above")(self.student(features))
        return {
            "rate": rate,
            "lower": rate - below,
            "upper": rate + above,
            "outside": tf.zeros_like(rate, tf.bool),
        }


def extradebias_paper(problem: Problem, options: PaperConfig) -> _Bounded:
    """The paper leaves x open for a DCN; here it is the teacher's input embedding, scaled to unit length."""
    data, propensities, training = problem.data, problem.propensities, problem.data.training
    teacher = problem.learn(IPSConfig.model_validate({"name": "ips", **options.overrides}), "teacher")
    assert isinstance(teacher, Ensemble)
    inner, outer = np.flatnonzero(propensities.open & training), np.flatnonzero(propensities.region & training)
    rate = np.zeros(len(training), np.float32)
    rate[inner] = expit(data.scores(teacher.rate, inner))

    def embed(features: Mapping[str, Any]) -> tf.Tensor:
        return tf.math.l2_normalize(teacher.members[0].embedding(features), axis=1)

    anchors = spread_evenly(propensities.open & training, _ANCHOR_CELLS // teacher.members[0].embedding.width)
    lower, upper = rate.copy(), rate.copy()
    bounds = search(data.scores(embed, outer), data.scores(embed, anchors), rate[anchors], options.tau * CLOSED_FORM)
    lower[outer], upper[outer] = np.clip(bounds, 0, 1)

    # The heads learn the distance from the worst-case optimum, the point nearest to 0.5, to either end.
    low, high = logit(np.clip(np.sort([lower, upper], axis=0), 1e-4, 1 - 1e-4))
    best = np.clip(0, low, high)
    rows = {
        "both": propensities.population,
        "interpolation": propensities.open,
        "extrapolation": propensities.region,
    }[options.terms]
    if not (rows & training).any():
        raise UnsuitableMethodError(
            "No row lies below that percentile, so there is no extrapolation term. Raise method.percentile."
        )
    targets = Targets(rows, lower, upper, rows, np.array([best - low, high - best]))
    stage = student_stage(problem, targets)
    return _Bounded(
        problem.fitter.fit(replace(stage, epochs=_EPOCHS, overrides={**options.overrides, "weight_decay": 0.0}))
    )
