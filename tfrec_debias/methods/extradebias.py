"""ExtraDebias (Xiao et al., SIGIR 2026) with bounds on logits, which keeps rare labels calibrated."""

from dataclasses import replace
from typing import Any

import numpy as np

from tfrec_debias.backbones.backbone import first_logit
from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.evaluation.metrics import effective_sample_size
from tfrec_debias.extrapolation.geometry import Geometry
from tfrec_debias.extrapolation.tau import choose_tau, edge_rows, uncrossed
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.extrapolation.uncertainty import Evidence, variance_of_effects, weigh_evidence
from tfrec_debias.extrapolation.widening import Widening
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.level import Level
from tfrec_debias.methods.student import Extrapolator, Student, Targets, student_stage
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.training.stage import weighted_loss

# The most rows that each part reads. Fewer anchors can only widen the bounds.
_OBSERVED_ROWS, _UNOBSERVED_ROWS, _REGION_ROWS, _PROBE_ROWS = 2_000_000, 300_000, 150_000, 10_000
_ANCHORS, _HIDDEN_QUERIES, _GEOMETRY_ROWS, _LEVEL_ROWS = 100_000, 500, 4_096, 500_000
_STUDENT_EPOCHS = 2
_Z_90 = 1.645
_LEAST_ERROR = 0.04  # in logits: no number of labels removes the error of learned propensities, or of distillation


def extradebias(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    fitter, data, propensities = problem.fitter, problem.data, problem.propensities
    method = problem.learn(options.teacher, "teacher")
    teacher = _as_networks(problem, method)

    trend = _trend(problem, teacher, options)
    widening = Widening.of(teacher.rate, data.features, propensities.open & data.training, trend)
    problem = problem.on(data.clipped_to(*trend.known.edges))

    geometry = _geometry(problem, teacher)
    tau = fitter.choose("tau", lambda: options.tau or _tau_on_hidden_rows(problem, options, teacher, geometry))
    information = fitter.pooled("information", _information(problem))
    targets, diagnostics = _targets(problem, options, teacher, geometry, tau, information)

    student = fitter.fit(replace(student_stage(problem, targets, start=teacher.members[0]), epochs=_STUDENT_EPOCHS))
    level = fitter.pooled("level", _level(problem, student))
    error = _Z_90 * float(np.sqrt(1 / information + level.doubt + _disagreement(problem, teacher) + _LEAST_ERROR**2))
    return Extrapolator(student, level, error, trend, widening, teacher, {**method.diagnostics, **diagnostics})


def _trend(problem: Problem, teacher: Ensemble, options: ExtraDebiasConfig) -> Trend:
    data, propensities, ranges = problem.data, problem.propensities, problem.propensities.ranges
    known = ranges.known.with_clocks_at(data.features, problem.visible & data.training & propensities.clickable)
    trend = Trend.flat(known, ranges.logged)
    if not options.trend:
        return trend
    trend = trend.learn(teacher.rate, data.features, problem.observed & data.training, problem.label, problem.weight)
    return replace(trend, evidence=problem.fitter.pooled("trend", trend.evidence))


def _information(problem: Problem) -> float:
    """The precision of the overall level, in logits, that the weighted labels give."""
    rate, weight = problem.mean_rate, problem.validator.weight[problem.observed & problem.data.training]
    return max(effective_sample_size(weight) * rate * (1 - rate), 1e-6)


def _disagreement(problem: Problem, teacher: Ensemble) -> float:
    """The usual variance of the members' logits, which is the part of the error that training itself adds."""
    rows = spread_evenly(problem.propensities.open & problem.visible, _GEOMETRY_ROWS)
    logits = [first_logit(problem.data.scores(member, rows)) for member in teacher.members]
    return float(np.median(np.var(logits, axis=0)))


def _level(problem: Problem, student: Student) -> Level:
    propensities, weight = problem.propensities, problem.validator.weight
    rows = spread_evenly(problem.observed & problem.data.training & (weight > 0), _LEVEL_ROWS)
    unfloored = weight[rows] * propensities.floored[rows] / propensities.unfloored[rows]
    level = Level.fit(problem.data.scores(student, rows)["rate"], problem.label[rows], weight[rows], unfloored)
    return replace(level, information=_information(problem))


def _as_networks(problem: Problem, teacher: Predictor) -> Ensemble:
    """Distances need an embedding, so a teacher without one is first distilled into the backbone."""
    if isinstance(teacher, Ensemble):
        return teacher
    rows = problem.propensities.open & problem.visible
    columns = {"label": problem.predicted(teacher.rate), "weight": np.ones(len(rows), np.float32)}
    stage = problem.stage("distilled", rows, weighted_loss(), **columns)
    return Ensemble([problem.fitter.fit(replace(stage, member=problem.first_member))])


def _geometry(problem: Problem, teacher: Ensemble) -> Geometry:
    rows = spread_evenly(problem.propensities.open & problem.visible & problem.data.training, _GEOMETRY_ROWS)
    return Geometry(teacher.members, problem.data.features.take(rows))


def _evidence(problem: Problem, teacher: Ensemble) -> Evidence:
    data, one_member = problem.data, Ensemble(teacher.members[:1]).rate
    evidence = weigh_evidence(one_member, data.features, problem.observed & data.training, problem.label)
    return problem.fitter.pooled("id effects", evidence)


def _tau_on_hidden_rows(problem: Problem, options: ExtraDebiasConfig, teacher: Ensemble, geometry: Geometry) -> float:
    """Hides the observed rows at the region's edge from one more network, whose bounds must then hold `teacher`."""
    data, propensities = problem.data, problem.propensities
    inside = spread_evenly(propensities.open & data.training, _ANCHORS)
    labelled = np.flatnonzero(problem.observed & data.training)
    rows = np.union1d(inside, labelled)
    outer = data.scores(geometry, spread_evenly(propensities.region, _PROBE_ROWS))
    hidden = data.mask(rows[edge_rows(data.scores(geometry, rows), outer)])
    if not hidden.any() or hidden[labelled].all() or hidden[inside].all():
        return 1.0

    problem = problem.without(hidden)
    blind = _as_networks(
        problem, problem.learn(options.teacher.model_copy(update={"members": 1}), "teacher without the edge")
    )
    space = _geometry(problem, blind)
    queries, anchors = spread_evenly(hidden, _HIDDEN_QUERIES), inside[~hidden[inside]]
    return choose_tau(
        queries=data.scores(space, queries),
        truth=data.scores(teacher.rate, queries),
        anchors=data.scores(space, anchors),
        values=data.scores(blind.rate, anchors),
        lipschitz=space.lipschitz(options.lipschitz),
    )


def _targets(
    problem: Problem,
    options: ExtraDebiasConfig,
    teacher: Ensemble,
    geometry: Geometry,
    tau: float,
    information: float,
) -> tuple[Targets, dict[str, Any]]:
    data, propensities = problem.data, problem.propensities
    # The members differ most in the ids of the rows that they learned from, so the student needs those most.
    open_rows, observed = propensities.open & data.training, data.outcomes.observed
    inside = np.union1d(
        spread_evenly(open_rows & observed, _OBSERVED_ROWS), spread_evenly(open_rows & ~observed, _UNOBSERVED_ROWS)
    )
    region = spread_evenly(propensities.region & data.training, _REGION_ROWS)
    # Some interpolation rows get bounds too, from the others, so that the interval has no jump at the edge.
    probes = inside[1 :: max(len(inside) // _PROBE_ROWS, 10)]
    anchors = spread_evenly(data.mask(inside) & ~data.mask(probes), _ANCHORS)
    rows, queries = np.union1d(inside, region), np.union1d(probes, region)

    logits = np.zeros(len(data.training), np.float32)
    logits[rows] = data.scores(teacher.rate, rows)
    lipschitz = tau * geometry.lipschitz(options.lipschitz)
    (low, high), raised = uncrossed(
        data.scores(geometry, queries), data.scores(geometry, anchors), logits[anchors], lipschitz
    )

    lower, upper = logits.copy(), logits.copy()
    in_region = propensities.region[queries]
    if options.center == "midpoint":
        lower[region], upper[region] = low[in_region], high[in_region]
    else:
        lower[region] = upper[region] = logits[queries].clip(low, high)[in_region]

    # Theorem 3.2 takes the teacher as exact, so its own error is added.
    evidence = _evidence(problem, teacher)
    center, variance = (lower[queries] + upper[queries]) / 2, evidence.variance(data.features, queries)
    variance += variance_of_effects(data.features, queries, anchors, information, logits[anchors], evidence.effects > 0)
    gaps = np.zeros((2, len(logits)), np.float32)
    gaps[:, queries] = np.hypot(np.maximum([center - low, high - center], 0), _Z_90 * np.sqrt(variance))

    widths = gaps.sum(axis=0)[region if len(region) else probes]
    diagnostics = {"tau": tau, "lipschitz": lipschitz * raised, "mean_logit_width": float(widths.mean())}
    problem.fitter.record("student", {"interval_width": widths, "mean_interval_width": float(widths.mean())})
    return Targets(data.mask(rows), lower, upper, data.mask(queries), gaps), diagnostics
