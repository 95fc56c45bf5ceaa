"""The click rate that ExtraDebias serves, which also learns from trees where they help."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.initializers import continued
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.extradebias.backtests import Backtests
from tfrec_debias.methods.extradebias.student import distil, soft_label_weight
from tfrec_debias.methods.extradebias.teacher import Teacher, boost, sample, share_beside
from tfrec_debias.propensity.click_model import sample_weight
from tfrec_debias.propensity.continuation import continued_network, learn_trend
from tfrec_debias.serving.scorer import Network

_MOST_ROWS = 1_000_000


def click_student(problem: Problem, options: ExtraDebiasConfig, backtests: Backtests) -> Network | None:
    """The click logit as if nothing were blocked; or None, if that of the click network stands."""
    fitter, known = problem.fitter, problem.propensities
    if not (problem.data.target.needs_click and known.network and fitter.training.can_pretrain):
        return None
    ranges = known.ranges.with_clocks_at(problem.data.features, known.clickable & problem.data.training)
    data = problem.data.clipped_to(*ranges.known.edges)
    inside, weight = problem.on(data), known.population_weight
    clickable = known.clickable & (weight > 0)

    def validated() -> float:
        """The only click logits that are out of sample come from half of the rows, so these trees get no more."""
        half = data.mask(spread_evenly(clickable, int(clickable.sum()) // 2 + 1))
        trial, rows = (
            boost(inside.fitter, "click trees on half", half, known.observed, weight, {}),
            sample(data, clickable & data.held_out),
        )
        logits = logit(known.unconfounded[rows].clip(1e-6, 1 - 1e-6))
        return share_beside(logits, trial, data.features, rows, known.observed, weight) if len(trial.trees) else 0.0

    if options.trees == 0 or not (share := fitter.choose("click tree share", validated)) or not fitter.is_final:
        return None
    forest = fitter.pooled("click trees", boost(inside.fitter, "click trees", clickable, known.observed, weight, {}))
    teacher = Teacher(Ensemble([known.network]), forest, share)
    rows, rate = spread_evenly(known.population & data.training, _MOST_ROWS), np.zeros(len(data), np.float32)
    rate[rows] = expit(teacher.scores(data.features, rows))
    stage = fitter.classifier("ctr student", data.features, data.mask(rows), rate, np.ones(len(data)))
    stage = replace(
        stage, columns={"label": rate, "weight": np.full(len(data), soft_label_weight(rate[rows]))}, validator=None
    )
    stage = replace(continued(stage, [known.network]), learning_rate_scale=1, title="click student")
    student = distil(inside, stage, teacher)
    labelled = known.clickable & data.training
    trend = learn_trend(fitter, "click student trend", teacher, ranges, labelled, known.observed, sample_weight(data))
    return continued_network(student, trend.with_forms(backtests.click_forms))
