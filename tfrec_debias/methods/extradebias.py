"""ExtraDebias (Xiao et al., SIGIR 2026) with bounds on logits, which keeps rare labels calibrated."""

from dataclasses import astuple, replace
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
from tfrec_debias.fitting.fitter import weighted_cross_entropy
from tfrec_debias.fitting.problem import Ensemble, Problem
from tfrec_debias.methods.level import Level
from tfrec_debias.methods.student import Extrapolator, Student, Targets, student_stage
from tfrec_debias.training.migrations import information_of_format_1

# The most rows that each part reads. Fewer anchors can only widen the bounds.
_OBSERVED_ROWS, _UNOBSERVED_ROWS, _REGION_ROWS, _PROBE_ROWS = 2_000_000, 300_000, 150_000, 10_000
_ANCHORS, _HIDDEN_QUERIES, _GEOMETRY_ROWS, _LEVEL_ROWS = 100_000, 500, 4_096, 500_000
_STUDENT_EPOCHS = 2
_Z_90 = 1.645
_LEAST_ERROR = 0.04  # in logits: no number of labels removes the error of learned propensities, or of distillation


def extradebias(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    bench, observation = problem.bench, problem.observation
    teacher = _as_networks(problem, problem.learn(problem, options.teacher))
    slot = bench.trainer.next_slot("extrapolation")
    earlier = slot.read_earlier() or {"facts": {}}
    facts = earlier["facts"]

    labelled = problem.observed & bench.training
    known = observation.known.with_clocks_at(bench.cache(), problem.visible & bench.training & observation.clickable)
    trend = Trend.flat(known, observation.logged)
    if options.trend:
        trend = replace(trend, evidence=earlier.get("trend", [trend.evidence])[0])
        trend = trend.learn(teacher.rate, bench.cache(), labelled, problem.label, problem.weight)
    widening = Widening.of(teacher.rate, bench.cache(), observation.open & bench.training, trend)
    problem = replace(problem, bench=replace(bench, dense_range=tuple(known.edges)))

    geometry = _geometry(problem, teacher)
    if "tau" not in problem.findings:
        given = options.tau or facts.get("tau")
        problem.findings["tau"] = given or _tau_on_hidden_rows(problem, options, teacher, geometry)
    evidence, information = _evidence(problem, teacher, earlier.get("evidence")), _information(problem)
    total = information + facts.get("information", information_of_format_1(bench, information))
    targets = _targets(problem, options, teacher, geometry, evidence, total)
    student = bench.trainer.fit(
        replace(student_stage(problem, targets, start=teacher.members[0]), epochs=_STUDENT_EPOCHS)
    )
    level = Level(*facts.get("level", ())).blended(_level(problem, student), information / total)
    slot.write(
        {"tau": problem.findings["tau"], "information": total, "level": astuple(level)},
        evidence=astuple(evidence),
        trend=[trend.evidence],
    )
    error = _Z_90 * float(np.sqrt(1 / total + level.doubt + _disagreement(problem, teacher) + _LEAST_ERROR**2))
    return Extrapolator(student, level, error, trend, widening, teacher)


def _information(problem: Problem) -> float:
    """The precision of the overall level, in logits, that the weighted labels give."""
    rate, weight = problem.mean_rate, problem.judge.weight[problem.observed & problem.bench.training]
    return max(effective_sample_size(weight) * rate * (1 - rate), 1e-6)


def _disagreement(problem: Problem, teacher: Ensemble) -> float:
    """The usual variance of the members' logits, which is the part of the error that training itself adds."""
    rows = spread_evenly(problem.observation.open & problem.visible, _GEOMETRY_ROWS)
    logits = [first_logit(problem.bench.scores(member, rows)) for member in teacher.members]
    return float(np.median(np.var(logits, axis=0)))


def _level(problem: Problem, student: Student) -> Level:
    observation, weight = problem.observation, problem.judge.weight
    rows = spread_evenly(problem.observed & problem.bench.training & (weight > 0), _LEVEL_ROWS)
    unfloored = weight[rows] * observation.floored[rows] / observation.unfloored[rows]
    return Level.fit(problem.bench.scores(student, rows)[:, 0], problem.label[rows], weight[rows], unfloored)


def _as_networks(problem: Problem, teacher: Any) -> Ensemble:
    """Distances need an embedding, so a teacher without one is first distilled into the backbone."""
    if isinstance(teacher, Ensemble):
        return teacher
    rows = problem.observation.open & problem.visible
    columns = {"label": problem.rates(teacher.rate), "weight": np.ones(len(rows), np.float32)}
    stage = problem.stage("distilled", rows, weighted_cross_entropy, **columns)
    return Ensemble([problem.bench.trainer.fit(replace(stage, member=problem.first_member))])


def _geometry(problem: Problem, teacher: Ensemble) -> Geometry:
    rows = spread_evenly(problem.observation.open & problem.visible & problem.bench.training, _GEOMETRY_ROWS)
    return Geometry(teacher.members, problem.bench.cache().take(rows))


def _evidence(problem: Problem, teacher: Ensemble, stored: list[np.ndarray] | None) -> Evidence:
    bench, cache = problem.bench, problem.bench.cache()
    earlier = None
    if stored:
        effects, information = stored
        earlier = Evidence(effects, bench.trainer.checkpoints.carried(information, cache.layout.table_rows))
    one_member = Ensemble(teacher.members[:1]).rate
    return weigh_evidence(one_member, cache, problem.observed & bench.training, problem.label, earlier)


def _tau_on_hidden_rows(problem: Problem, options: ExtraDebiasConfig, teacher: Ensemble, geometry: Geometry) -> float:
    """Hides the observed rows at the region's edge from one more network, whose bounds must then hold `teacher`."""
    bench, observation = problem.bench, problem.observation
    inside = spread_evenly(observation.open & bench.training, _ANCHORS)
    labelled = np.flatnonzero(problem.observed & bench.training)
    rows = np.union1d(inside, labelled)
    outer = bench.scores(geometry, spread_evenly(observation.region, _PROBE_ROWS))
    hidden = bench.mask(rows[edge_rows(bench.scores(geometry, rows), outer)])
    if not hidden.any() or hidden[labelled].all() or hidden[inside].all():
        return 1.0

    problem = problem.without(hidden)
    blind = _as_networks(problem, problem.learn(problem, options.teacher.model_copy(update={"members": 1})))
    space = _geometry(problem, blind)
    queries, anchors = spread_evenly(hidden, _HIDDEN_QUERIES), inside[~hidden[inside]]
    return choose_tau(
        queries=bench.scores(space, queries),
        truth=bench.scores(teacher.rate, queries),
        anchors=bench.scores(space, anchors),
        values=bench.scores(blind.rate, anchors),
        lipschitz=space.lipschitz(options.lipschitz),
    )


def _targets(
    problem: Problem,
    options: ExtraDebiasConfig,
    teacher: Ensemble,
    geometry: Geometry,
    evidence: Evidence,
    information: float,
) -> Targets:
    bench, observation = problem.bench, problem.observation
    # The members differ most in the ids of the rows that they learned from, so the student needs those most.
    open_rows, observed = observation.open & bench.training, bench.table.log.outcomes.observed
    inside = np.union1d(
        spread_evenly(open_rows & observed, _OBSERVED_ROWS), spread_evenly(open_rows & ~observed, _UNOBSERVED_ROWS)
    )
    region = spread_evenly(observation.region & bench.training, _REGION_ROWS)
    # Some interpolation rows get bounds too, from the others, so that the interval has no jump at the edge.
    probes = inside[1 :: max(len(inside) // _PROBE_ROWS, 10)]
    anchors = spread_evenly(bench.mask(inside) & ~bench.mask(probes), _ANCHORS)
    rows, queries = np.union1d(inside, region), np.union1d(probes, region)

    logits = np.zeros(len(bench.training), np.float32)
    logits[rows] = bench.scores(teacher.rate, rows)
    lipschitz = problem.findings["tau"] * geometry.lipschitz(options.lipschitz)
    (low, high), raised = uncrossed(
        bench.scores(geometry, queries), bench.scores(geometry, anchors), logits[anchors], lipschitz
    )

    lower, upper = logits.copy(), logits.copy()
    in_region = observation.region[queries]
    if options.center == "midpoint":
        lower[region], upper[region] = low[in_region], high[in_region]
    else:
        lower[region] = upper[region] = logits[queries].clip(low, high)[in_region]

    # Theorem 3.2 takes the teacher as exact, so its own error is added.
    center, variance = (lower[queries] + upper[queries]) / 2, evidence.variance(bench.cache(), queries)
    variance += variance_of_effects(bench.cache(), queries, anchors, information, logits[anchors], evidence.effects > 0)
    gaps = np.zeros((2, len(logits)), np.float32)
    gaps[:, queries] = np.hypot(np.maximum([center - low, high - center], 0), _Z_90 * np.sqrt(variance))

    widths = gaps.sum(axis=0)[region if len(region) else probes]
    problem.findings.update({"lipschitz": lipschitz * raised, "mean_logit_width": float(widths.mean())})
    bench.trainer.record("student", {"interval_width": widths, "mean_interval_width": float(widths.mean())})
    return Targets(bench.mask(rows), lower, upper, bench.mask(queries), gaps)
