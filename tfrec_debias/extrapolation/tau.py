"""The factor on the Lipschitz constant, chosen by extrapolating into labelled rows."""

import numpy as np

from tfrec_debias.evaluation.metrics import interval_score
from tfrec_debias.extrapolation.bounds import Bounds, search

_STEP = 1.25
_MOST_CROSSED = 0.02


def choose_tau(
    queries: np.ndarray,
    groups: np.ndarray,
    truth: np.ndarray,
    anchors: np.ndarray,
    values: np.ndarray,
    lipschitz: float,
) -> float:
    """The tau whose mean bounds in each of the queries' `groups` have the best interval score for its `truth`.

    The score is convex in tau.
    """
    scores: dict[int, float] = {}
    present, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)

    def score(step: int) -> float:
        if step not in scores:
            bounds = search(queries, anchors, values, lipschitz * _STEP**step)
            scores[step] = interval_score(truth[present], *(np.bincount(group, each) / sizes for each in bounds))
        return scores[step]

    step, direction = 0, -1 if score(-1) < score(0) else 1
    while abs(step) < 20 and score(step + direction) < score(step):
        step += direction
    return _STEP**step


def uncrossed(queries: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float) -> tuple[Bounds, float]:
    """The bounds, and the factor by which `lipschitz` had to grow: bounds that cross prove it too small."""
    factor, trial = 1.0, queries[:: len(queries) // 1000 + 1]
    while factor < 1000 and np.greater(*search(trial, anchors, values, lipschitz * factor)).mean() > _MOST_CROSSED:
        factor *= _STEP
    lower, upper = search(queries, anchors, values, lipschitz * factor)
    return (np.minimum(lower, upper), np.maximum(lower, upper)), factor
