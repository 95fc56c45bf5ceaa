"""Step 2 of the paper: bounds in the region from the teacher's logits outside it, as targets for the student."""

from typing import Any

import numpy as np
from scipy.special import expit

from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.evaluation.metrics import Z_90
from tfrec_debias.extrapolation.geometry import Geometry
from tfrec_debias.extrapolation.tau import choose_tau, uncrossed
from tfrec_debias.extrapolation.uncertainty import variance_of_effects, weigh_evidence
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.extradebias.backtests import Backtests
from tfrec_debias.methods.extradebias.student import Targets, soft_label_weight
from tfrec_debias.methods.extradebias.teacher import Teacher

# The most rows that each part reads. Fewer anchors can only widen the bounds.
_OBSERVED_ROWS, _UNOBSERVED_ROWS, _REGION_ROWS, _PROBE_ROWS = 2_000_000, 300_000, 150_000, 5_000
_ANCHORS, _BOUNDED_ROWS, _GEOMETRY_ROWS, _HIDDEN_QUERIES = 30_000, 15_000, 4_096, 600


def student_targets(
    problem: Problem, options: ExtraDebiasConfig, teacher: Teacher, backtests: Backtests, information: float
) -> tuple[Targets, dict[str, Any]]:
    """The targets, and figures on the bounds for metrics.json."""
    data, propensities, networks = problem.data, problem.propensities, teacher.networks.rate
    # The members differ most in the ids of the rows that they learned from, so the student needs those most.
    open_rows, observed = propensities.open & data.training, propensities.observed
    inside = np.union1d(
        spread_evenly(open_rows & observed, _OBSERVED_ROWS), spread_evenly(open_rows & ~observed, _UNOBSERVED_ROWS)
    )
    region = spread_evenly(propensities.region & data.training, _REGION_ROWS)
    rows, logits = np.union1d(inside, region), np.zeros(len(data), np.float32)
    logits[rows] = teacher.scores(data.features, rows)

    # Some interpolation rows get bounds too, from the others, so that the interval has no jump at the edge.
    probes = inside[1 :: max(len(inside) // _PROBE_ROWS, 10)]
    anchors = spread_evenly(data.mask(inside) & ~data.mask(probes), _ANCHORS)
    bounded = region if options.center == "midpoint" else spread_evenly(data.mask(region), _BOUNDED_ROWS)
    queries = np.union1d(probes, bounded)

    # Trees are not Lipschitz, so the bounds are those of the networks, and move with what the trees add.
    geometry = Geometry(teacher.networks.members, data.features.take(spread_evenly(open_rows, _GEOMETRY_ROWS)))
    points, values, constant = (
        data.scores(geometry, anchors),
        data.scores(networks, anchors),
        geometry.lipschitz(options.lipschitz),
    )

    def tau_by_labels() -> float:
        if not (edge := backtests.moved_edge) or edge.past[anchors].all():
            return 1.0
        hidden, far = spread_evenly(edge.band >= 0, _HIDDEN_QUERIES), ~edge.past[anchors]
        band, actual = edge.band[hidden], edge.actual_logits(problem.label, problem.validator.weight)
        return choose_tau(data.scores(geometry, hidden), band, actual, points[far], values[far], constant)

    tau = options.tau or problem.fitter.choose("tau", tau_by_labels)
    (low, high), raised = uncrossed(data.scores(geometry, queries), points, values, tau * constant)
    center = data.scores(networks, queries)
    of_trees = logits[queries] - center
    if options.center == "midpoint":
        center = np.where(propensities.region[queries], (low + high) / 2, center)
        logits[queries] = center + of_trees

    # Theorem 3.2 takes the teacher as exact, so its own error is added.
    variance = _variance(problem, teacher, queries, anchors, values, information) + np.square(of_trees)
    gaps = np.zeros((2, len(data)), np.float32)
    gaps[:, queries] = np.hypot(np.maximum([center - low, high - center], 0), Z_90 * np.sqrt(variance))

    widths, rates = gaps.sum(axis=0)[bounded if len(bounded) else probes], expit(logits)
    problem.fitter.record("student", {"interval_width": widths, "mean_interval_width": float(widths.mean())})
    figures = {"tau": tau, "lipschitz": tau * constant * raised, "mean_logit_width": float(widths.mean())}
    return Targets(data.mask(rows), rates, rates, data.mask(queries), gaps, soft_label_weight(rates[rows])), figures


def _variance(
    problem: Problem, teacher: Teacher, rows: np.ndarray, anchors: np.ndarray, logits: np.ndarray, information: float
) -> np.ndarray:
    """For each of `rows`, the variance of the teacher's logit that is due to the limited number of labels."""
    data, one_member = problem.data, Ensemble(teacher.networks.members[:1]).rate
    evidence = weigh_evidence(one_member, data.features, problem.observed & data.training, problem.label)
    evidence = problem.fitter.pooled("id effects", evidence)
    of_others = variance_of_effects(data.features, rows, anchors, information, logits, evidence.effects > 0)
    return evidence.variance(data.features, rows) + of_others
