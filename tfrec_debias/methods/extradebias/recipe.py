"""The default method: a teacher labels the observed rows, bounds hold it in the region, and a student learns both."""

from dataclasses import replace

import numpy as np

from tfrec_debias.backbones.backbone import first_logit
from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.evaluation.metrics import LEAST_ERROR, effective_sample_size
from tfrec_debias.extrapolation.ranges import Range
from tfrec_debias.extrapolation.widening import Widening
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.extradebias.backtests import backtest_rules
from tfrec_debias.methods.extradebias.bounding import student_targets
from tfrec_debias.methods.extradebias.clicks import click_student
from tfrec_debias.methods.extradebias.corrections import Corrections
from tfrec_debias.methods.extradebias.explored import explored_rows, rows_to_set_aside
from tfrec_debias.methods.extradebias.level import Level
from tfrec_debias.methods.extradebias.served import Extrapolator
from tfrec_debias.methods.extradebias.student import Student, distil, student_stage
from tfrec_debias.methods.extradebias.teacher import Teacher, learn_teacher
from tfrec_debias.propensity.continuation import learn_trend

_LEVEL_ROWS = 500_000


def extradebias(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    """Explored rows are kept from the networks, so that they can show how far off the extrapolation is."""
    aside = rows_to_set_aside(problem, options)
    model = _extrapolator(problem.hiding(aside) if aside.any() else problem, options)
    return model.corrected(*explored_rows(problem, aside))


def _extrapolator(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    fitter, data, propensities = problem.fitter, problem.data, problem.propensities
    information = fitter.pooled("information", _information(problem))
    networks = problem.learn(options.teacher, "teacher")
    ranges = propensities.ranges.with_clocks_at(data.features, problem.visible & data.training & propensities.clickable)
    if (explored := problem.observed & data.outcomes.explored).any():  # those that were not set aside
        ranges = replace(ranges, known=ranges.known | Range.of(data.features, explored))
    inside = problem.on(data.clipped_to(*ranges.known.edges))
    teacher = learn_teacher(inside, networks, options.trees)

    backtests = backtest_rules(problem, information)
    labelled = problem.observed & data.training & options.trend
    trend = learn_trend(fitter, "trend", teacher, ranges, labelled, problem.label, problem.weight, data.monotone)
    trend = trend.with_forms(backtests.forms)
    widening = Widening.of(teacher.networks.rate, data.features, propensities.open & data.training, trend)

    targets, bounds = student_targets(inside, options, teacher, backtests, information)
    student = distil(inside, student_stage(inside, targets, start=teacher.networks.members[0]), teacher)
    level = fitter.pooled("level", _level(inside, student))
    return Extrapolator(
        student=student,
        level=level,
        label_error=information**-0.5,
        level_error=float(np.sqrt(1 / information + level.doubt + LEAST_ERROR**2)),
        training_error=_training_error(inside, teacher),
        trend=trend,
        widening=widening,
        backtests=backtests,
        in_region=propensities.in_region,
        clicks=click_student(problem, options, backtests),
        propensity=propensities.unblocked,
        corrections=Corrections.expecting(backtests.errors),
        click_corrections=Corrections.expecting(backtests.click_errors),
        teacher=teacher,
        diagnostics={
            **networks.diagnostics,
            "tree_share": teacher.share,
            **bounds,
            "backtest": backtests.describe(trend),
        },
    )


def _information(problem: Problem) -> float:
    """The precision of the overall level, in logits, that the weighted labels give."""
    rate, weight = problem.mean_rate, problem.validator.weight[problem.observed & problem.data.training]
    return max(effective_sample_size(weight) * rate * (1 - rate), 1e-6)


def _training_error(problem: Problem, teacher: Teacher) -> float:
    """How far the members' logits usually lie apart, which is the part of a row's error that training itself adds."""
    rows = spread_evenly(problem.propensities.open & problem.visible, 4_096)
    logits = [first_logit(problem.data.scores(member, rows)) for member in teacher.networks.members]
    return float(np.median(np.std(logits, axis=0)))


def _level(problem: Problem, student: Student) -> Level:
    propensities, weight = problem.propensities, problem.validator.weight
    rows = spread_evenly(problem.observed & problem.data.training & (weight > 0), _LEVEL_ROWS)
    unfloored = weight[rows] * propensities.floored[rows] / propensities.unfloored[rows]
    level = Level.fit(problem.data.scores(student, rows)["rate"], problem.label[rows], weight[rows], unfloored)
    return replace(level, information=_information(problem))
