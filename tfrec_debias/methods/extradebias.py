"""ExtraDebias (Xiao et al., SIGIR 2026) with bounds on logits, which keeps rare labels calibrated."""

from dataclasses import replace

import numpy as np

from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.extrapolation.geometry import Geometry
from tfrec_debias.extrapolation.support import Support
from tfrec_debias.extrapolation.tau import choose_tau, edge_rows, uncrossed
from tfrec_debias.extrapolation.uncertainty import id_variance
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.losses import ExtraDebiasLoss
from tfrec_debias.methods.problem import Ensemble, Problem
from tfrec_debias.methods.student import Extrapolator, Targets, student_stage

_STUDENT_ROWS, _STUDENT_EPOCHS = 2_000_000, 2
_ANCHORS, _REGION_QUERIES, _OPEN_QUERIES, _HIDDEN_QUERIES, _GEOMETRY_ROWS = 100_000, 100_000, 10_000, 1_000, 4_096
_Z90 = 1.645


def extradebias(problem: Problem, options: ExtraDebiasConfig) -> Extrapolator:
    bench, observation = problem.bench, problem.observation
    teacher: Ensemble = problem.learn(problem, options.teacher.model_copy(update={"members": options.teacher.members * options.members}))
    inside = observation.open & ~bench.trainer.held_out
    # Not only the training rows: a range needs no labels, and validation must not count as outside it.
    support = Support.of(bench.cache(), observation.open & bench.table.log.outcomes.shown)
    support = support.with_slopes(teacher.rate, bench.cache(), inside, trend=options.trend)
    clamped = replace(problem, bench=replace(bench, dense_range=(support.low, support.high)))

    geometry = Geometry(teacher.members, bench.cache().take(spread_evenly(inside, _GEOMETRY_ROWS)))
    if "tau" not in problem.findings:
        problem.findings["tau"] = options.tau or _tau_on_hidden_rows(clamped, options, teacher, geometry)
    targets = _targets(clamped, options, teacher, geometry)
    stage = student_stage(clamped, targets, ExtraDebiasLoss(), start=teacher.members[0])
    return Extrapolator(bench.trainer.fit(replace(stage, epochs=_STUDENT_EPOCHS)), support)


def _tau_on_hidden_rows(problem: Problem, options: ExtraDebiasConfig, teacher: Ensemble, geometry: Geometry) -> float:
    """Hides the observed rows at the region's edge from one more teacher, whose bounds must then hold `teacher`."""
    bench, observation = problem.bench, problem.observation
    inside = spread_evenly(observation.open & ~bench.trainer.held_out, _ANCHORS)
    labelled = np.flatnonzero(problem.observed & ~bench.trainer.held_out)
    outer = bench.scores(geometry, spread_evenly(observation.region, _OPEN_QUERIES))
    rows = np.union1d(inside, labelled)
    hidden = np.zeros_like(problem.observed)
    hidden[rows[edge_rows(bench.scores(geometry, rows), outer)]] = True
    if not hidden.any() or (hidden[labelled]).all() or hidden[inside].all():
        return 1.0

    blind: Ensemble = problem.learn(problem.without(hidden), options.teacher.model_copy(update={"members": 1}))
    queries, anchors = spread_evenly(hidden, _HIDDEN_QUERIES), inside[~hidden[inside]]
    space = Geometry(blind.members, bench.cache().take(anchors[:: len(anchors) // _GEOMETRY_ROWS + 1]))
    truth, values = bench.scores(teacher.rate, queries), bench.scores(blind.rate, anchors)
    return choose_tau(bench.scores(space, queries), truth, bench.scores(space, anchors), values, space.lipschitz(options.lipschitz))


def _targets(problem: Problem, options: ExtraDebiasConfig, teacher: Ensemble, geometry: Geometry) -> Targets:
    bench, observation, training = problem.bench, problem.observation, ~problem.bench.trainer.held_out
    inside = spread_evenly(observation.open & training, _STUDENT_ROWS)
    region = spread_evenly(observation.region & training, _REGION_QUERIES)
    # Some observed rows get bounds too, from the others, so that the interval has no jump at the edge.
    probes = inside[1 :: max(len(inside) // _OPEN_QUERIES, 10)]
    anchors = np.setdiff1d(inside, probes)
    anchors = anchors[:: len(anchors) // _ANCHORS + 1]
    rows, queries = np.union1d(inside, region), np.union1d(probes, region)

    logits = np.zeros(len(training), np.float32)
    logits[rows] = bench.scores(teacher.rate, rows)
    lipschitz = problem.findings["tau"] * geometry.lipschitz(options.lipschitz)
    (low, high), raised = uncrossed(bench.scores(geometry, queries), bench.scores(geometry, anchors), logits[anchors], lipschitz)

    lower, upper, in_region = logits.copy(), logits.copy(), observation.region[queries]
    ends = (low, high) if options.center == "midpoint" else (logits[queries].clip(low, high),) * 2
    lower[region], upper[region] = (end[in_region] for end in ends)
    center = (lower[queries] + upper[queries]) / 2
    first = Ensemble(teacher.members[:1])
    margin = _Z90 * np.sqrt(id_variance(first.rate, bench.cache(), problem.observed & training, problem.label, queries))
    gaps = np.zeros((2, len(training)), np.float32)
    gaps[:, queries] = np.hypot(np.maximum([center - low, high - center], 0), margin)

    problem.findings["bounds"] = {
        "lipschitz": lipschitz * raised,
        "anchors": len(anchors),
        "logit_width": float(gaps.sum(axis=0)[region if len(region) else queries].mean()),
        "margin": float(margin.mean()), "raised": raised, "lipw": float((high-low).mean()),
    }
    bench.trainer.record("student", {"interval_width": gaps.sum(axis=0)[queries], "mean_interval_width": problem.findings["bounds"]["logit_width"]})
    return Targets(_mask(rows, training), lower, upper, _mask(queries, training), gaps)


def _mask(rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    mask = np.zeros_like(like)
    mask[rows] = True
    return mask
