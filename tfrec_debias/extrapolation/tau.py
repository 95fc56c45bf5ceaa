"""The factor on the Lipschitz constant, chosen by extrapolating into observed rows that were hidden."""

import numpy as np

from tfrec_debias.evaluation.metrics import interval_score
from tfrec_debias.extrapolation.bounds import Bounds, search

_EDGE_SHARE = 0.15
_STEP = 1.25
_MOST_CROSSED = 0.02


def edge_rows(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Which of the `inner` points lie farthest towards the `outer` ones, or outwards if there are none."""
    centered = inner - inner.mean(axis=0)
    if len(outer):
        variance = centered.var(axis=0)
        direction = (outer.mean(axis=0) - inner.mean(axis=0)) / (variance + 1e-3 * variance.max() + 1e-12)
        position = centered @ direction
    else:
        position = np.linalg.norm(centered, axis=1)
    return position > np.quantile(position, 1 - _EDGE_SHARE)


def choose_tau(
    queries: np.ndarray, truth: np.ndarray, anchors: np.ndarray, values: np.ndarray, lipschitz: float
) -> float:
    """The tau whose bounds at `queries` have the best interval score for `truth`. The score is convex in tau."""
    scores: dict[int, float] = {}

    def score(step: int) -> float:
        if step not in scores:
            scores[step] = interval_score(truth, *search(queries, anchors, values, lipschitz * _STEP**step))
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
