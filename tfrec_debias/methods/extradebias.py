"""ExtraDebias (Xiao et al., SIGIR 2026) with bounds on logits, which keeps rare labels calibrated."""

from dataclasses import astuple, replace
from typing import Any

import numpy as np

from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.extrapolation.geometry import Geometry
from tfrec_debias.extrapolation.support import Support
from tfrec_debias.extrapolation.tau import choose_tau, edge_rows, uncrossed
from tfrec_debias.extrapolation.uncertainty import Evidence, weigh_evidence
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.losses import ExtraDebiasLoss
from tfrec_debias.methods.problem import Ensemble, Problem
from tfrec_debias.methods.student import Extrapolator, Targets, student_stage
from tfrec_debias.methods.workbench import weighted_cross_entropy

# The most rows that each part reads. Fewer anchors can only widen the bounds.
_OBSERVED_ROWS, _UNOBSERVED_ROWS, _REGION_ROWS, _PROBE_ROWS = 2_000_000, 300_000, 150_000, 10_000
_ANCHORS, _HIDDEN_QUERIES, _GEOMETRY_ROWS = 100_000, 500, 4_096
_STUDENT_EPOCHS = 2
_Z_90 = 1.645


def extradebias(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    bench, observation = problem.bench, problem.observation
    teacher = _as_networks(problem, problem.learn(problem, options.teacher))
    slot = bench.trainer.next_slot("extrapolation")
    earlier = slot.read_earlier() or {}

    # A range needs no labels, so the validation rows count for it too.
    support = Support.of(bench.cache(), observation.open & bench.table.log.outcomes.shown, earlier.get("range", ()))
    support = support.with_slopes(teacher.rate, bench.cache(), observation.open & bench.training, trend=options.trend)
    problem = replace(problem, bench=replace(bench, dense_range=(support.low, support.high)))

    geometry = _geometry(problem, teacher)
    if "tau" not in problem.findings:
        known = options.tau or earlier.get("facts", {}).get("tau")
        problem.findings["tau"] = known or _tau_on_hidden_rows(problem, options, teacher, geometry)
    evidence = _evidence(problem, teacher, earlier.get("evidence"))
    slot.write({"tau": problem.findings["tau"]}, range=[support.low, support.high], evidence=astuple(evidence))
    targets = _targets(problem, options, teacher, geometry, evidence)
    stage = student_stage(problem, targets, ExtraDebiasLoss(), start=teacher.members[0])
    return Extrapolator(bench.trainer.fit(replace(stage, epochs=_STUDENT_EPOCHS)), support, teacher)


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
    problem: Problem, options: ExtraDebiasConfig, teacher: Ensemble, geometry: Geometry, evidence: Evidence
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
    gaps = np.zeros((2, len(logits)), np.float32)
    gaps[:, queries] = np.hypot(np.maximum([center - low, high - center], 0), _Z_90 * np.sqrt(variance))

    widths = gaps.sum(axis=0)[region if len(region) else probes]
    problem.findings.update({"lipschitz": lipschitz * raised, "mean_logit_width": float(widths.mean())})
    bench.trainer.record("student", {"interval_width": widths, "mean_interval_width": float(widths.mean())})
    return Targets(bench.mask(rows), lower, upper, bench.mask(queries), gaps)
