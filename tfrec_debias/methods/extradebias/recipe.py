"""The default method: a teacher labels the observed rows, bounds hold it in the region, and a student learns both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrec_debias.backbones.backbone import first_logit
from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.evaluation.metrics import LEAST_ERROR, effective_sample_size
from tfrec_debias.extrapolation.ranges import Range, Ranges
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.extrapolation.widening import Widening
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.framework.towers import Tower
from tfrec_debias.methods.extradebias.backtests import Backtests, backtest_rules
from tfrec_debias.methods.extradebias.bounding import student_targets
from tfrec_debias.methods.extradebias.clicks import click_student
from tfrec_debias.methods.extradebias.corrections import Corrections
from tfrec_debias.methods.extradebias.explored import explored_rows, rows_to_set_aside
from tfrec_debias.methods.extradebias.level import Level
from tfrec_debias.methods.extradebias.served import Extrapolator
from tfrec_debias.methods.extradebias.student import Student, Targets, distil, student_stage
from tfrec_debias.methods.extradebias.teacher import Teacher, as_networks, learn_teacher
from tfrec_debias.propensity.continuation import learn_trend

_LEVEL_ROWS = 500_000


def extradebias(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    """Explored rows are kept from the networks, so that they can show how far off the extrapolation is."""
    aside = rows_to_set_aside(problem, options)
    models = _extrapolators(problem.hiding(aside) if aside.any() else problem, options)
    first, *others = (
        model.corrected(*explored_rows(each, aside, with_clicks=model.backtests.models_clicks))
        for model, each in zip(models, problem.by_conversion, strict=True)
    )
    further = {f"cvr{model.suffix}": model.diagnostics for model in others}
    return replace(first, others=others, diagnostics={**first.diagnostics, **({"further": further} if others else {})})


@dataclass(frozen=True)
class _Lesson:
    """What is known about one conversion before the student learns it."""

    information: float
    teacher: Teacher
    backtests: Backtests
    trend: Trend
    targets: Targets
    bounds: dict[str, Any]


def _extrapolators(problem: Problem, options: ExtraDebiasConfig) -> Iterator[Extrapolator]:
    """One for each conversion. They share the teacher's networks and the student, which have a tower for each."""
    data, propensities = problem.data, problem.propensities
    networks = problem.learn(options.teacher, "teacher")
    ranges = propensities.ranges.with_clocks_at(data.features, problem.visible & data.training & propensities.clickable)
    if (explored := problem.observed & data.outcomes.explored).any():  # those that were not set aside
        ranges = replace(ranges, known=ranges.known | Range.of(data.features, explored))
    inside = problem.on(data.clipped_to(*ranges.known.edges))
    joint = as_networks(inside, networks)
    towers = [Ensemble([Tower(each, index) for each in joint.members]) for index in range(len(data.conversions))]
    pairs = list(zip(problem.by_conversion, inside.by_conversion, strict=True))
    lessons = [_lesson(*pair, options, own, ranges) for pair, own in zip(pairs, towers or [joint], strict=True)]
    stage = student_stage(inside, *(lesson.targets for lesson in lessons), start=joint.members[0])
    student = distil(inside, stage, max((lesson.teacher for lesson in lessons), key=lambda teacher: teacher.share))
    for (each, clipped), lesson in zip(pairs, lessons, strict=True):
        teacher, backtests, suffix = lesson.teacher, lesson.backtests, each.fitter.suffix
        level = each.fitter.pooled("level", _level(clipped, student))
        yield Extrapolator(
            student=student,
            level=level,
            label_error=lesson.information**-0.5,
            level_error=float(np.sqrt(1 / lesson.information + level.doubt + LEAST_ERROR**2)),
            training_error=_training_error(clipped, teacher),
            trend=lesson.trend,
            widening=Widening.of(teacher.networks.rate, data.features, propensities.open & data.training, lesson.trend),
            backtests=backtests,
            in_region=propensities.in_region,
            clicks=None if suffix else click_student(each, options, backtests),
            propensity=propensities.unblocked,
            corrections=Corrections.expecting(backtests.errors),
            click_corrections=Corrections.expecting(backtests.click_errors),
            teacher=teacher,
            suffix=suffix,
            diagnostics={
                **networks.diagnostics,
                "tree_share": teacher.share,
                **lesson.bounds,
                "backtest": backtests.describe(lesson.trend),
            },
        )


def _lesson(
    problem: Problem, inside: Problem, options: ExtraDebiasConfig, networks: Ensemble, ranges: Ranges
) -> _Lesson:
    """`inside` is the same problem, with its numbers clipped to the known range."""
    fitter, data = problem.fitter, problem.data
    information = fitter.pooled("information", _information(problem))
    teacher, backtests = learn_teacher(inside, networks, options.trees), backtest_rules(problem, information)
    labelled = problem.observed & data.training & options.trend
    trend = learn_trend(fitter, "trend", teacher, ranges, labelled, problem.label, problem.weight, data.monotone)
    targets, bounds = student_targets(inside, options, teacher, backtests, information)
    return _Lesson(information, teacher, backtests, trend.with_forms(backtests.forms), targets, bounds)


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
    level = Level.fit(
        problem.data.scores(student, rows)[f"rate{problem.fitter.suffix}"], problem.label[rows], weight[rows], unfloored
    )
    return replace(level, information=_information(problem))
