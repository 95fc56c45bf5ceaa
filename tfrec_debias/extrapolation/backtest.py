"""The backtest of an edge: move it inwards, refit small trees, and compare them with the labels that were hidden."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from tfrec_debias.extrapolation.forest import fit_forest
from tfrec_debias.extrapolation.ranges import OUTWARDS, Range
from tfrec_debias.extrapolation.trend import FORMS, Trend
from tfrec_debias.features.cache import Cache, spread_evenly

_HIDDEN_SHARE, _BANDS = 0.25, 3
_FEWEST_OF_EACH_LABEL = 30  # among the hidden rows
_MOST_ROWS, _MOST_CELLS = 60_000, 3_000_000
_SMALL_TREES = {"learning_rate": 0.2, "max_iter": 60, "max_leaf_nodes": 16, "early_stopping": False}
_CLEARLY = 4.0  # the log likelihood by which another form must beat the usual one


@dataclass(frozen=True)
class MovedEdge:
    """An edge at the low (0) or high (1) `end` of a numeric `feature`, moved in by a quarter of the labels beside it.

    Attributes:
        past: The rows between the moved edge and the real one.
        visible: The labelled rows that are not among them.
        band: For a labelled row that is, its band of depth, from 0 at the moved edge. It is -1 for other rows.
    """

    end: int
    feature: int
    past: np.ndarray
    visible: np.ndarray
    band: np.ndarray

    @classmethod
    def of(cls, cache: Cache, end: int, feature: int, beside: np.ndarray, labelled: np.ndarray) -> Self:
        """`beside` masks the rows on the edge's open side, and `labelled` those with a label."""
        outwards, band = OUTWARDS[end] * cache.dense[:, feature], np.full(len(cache), -1, np.int8)
        if cache.layout.numeric[feature] in cache.layout.flagged:
            beside = beside & (cache.dense[:, cache.layout.flag_of(cache.layout.numeric[feature])] == 0)
        values = outwards[beside & labelled]
        cut = np.quantile(values, 1 - _HIDDEN_SHARE, method="lower") if len(values) else np.inf
        # If many rows sit on the edge itself, only those can be hidden.
        past = beside & (outwards > cut if (values > cut).sum() >= 0.02 * len(values) else outwards >= cut)
        past &= (beside & labelled & ~past).any()
        if len(depth := outwards[past & labelled]):
            thirds = np.searchsorted(np.quantile(depth, np.arange(1, _BANDS) / _BANDS), depth)
            band[past & labelled] = np.unique(thirds, return_inverse=True)[1]
        return cls(end, feature, past, labelled & ~past, band)

    def actual_logits(self, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The logit of each band's mean label, with half a row of each label added."""
        hidden = self.band >= 0
        weight = weight[hidden] / weight[hidden].mean()
        positives, rows = (np.bincount(self.band[hidden], each) for each in (weight * label[hidden], weight))
        return logit((positives + 0.5) / (rows + 1))


@dataclass(frozen=True)
class Backtest:
    """The result, in a form that fits JSON.

    Attributes:
        form: The form of continuation that predicted the hidden labels best.
        error: The root mean square error of the bands' logits if the rate stays flat past the edge. That foretells the
            error past the real edge better than the continuation's own does.
        bands: For each band, its `low` and `high` scaled value, its `rows`, and its `predicted` and `actual` rate.
    """

    form: str
    error: float
    bands: list[dict[str, Any]]


def backtest(
    cache: Cache, edge: MovedEdge, label: np.ndarray, weight: np.ndarray, *, seed: int, is_alone: bool
) -> Backtest | None:
    """None if there are too few labels. Only an edge that `is_alone` in its rule ends the range, and has a trend."""
    layout, most = cache.layout, min(_MOST_ROWS, _MOST_CELLS // (cache.layout.slots + len(cache.layout.numeric)))
    if np.bincount(label[edge.band >= 0], minlength=2).min() < _FEWEST_OF_EACH_LABEL:
        return None
    visible, hidden = spread_evenly(edge.visible, most), spread_evenly(edge.band >= 0, most)
    forest = fit_forest(cache, visible, label, weight, seed=seed, monotone={}, **_SMALL_TREES)
    if not len(forest.trees):
        return None
    features, band, model = cache.take(hidden), edge.band[hidden], partial(forest.logits, layout=layout)
    flat, share = model(features), weight[hidden] / weight[hidden].mean()
    continued = dict.fromkeys(FORMS, flat)
    if is_alone:
        shown = np.bincount(visible, minlength=len(cache)) > 0
        known = Range.of(cache, shown)
        trend = Trend.flat(known, known.opened(edge.end, edge.feature)).learn(model, cache, shown, label, weight)
        continued = {
            form: flat + np.asarray(trend.with_forms({(edge.end, edge.feature): form})(features)) for form in FORMS
        }
    losses = [share @ (np.logaddexp(0, logits) - label[hidden] * logits) for logits in continued.values()]
    form = list(FORMS)[np.argmin(losses - _CLEARLY * (np.arange(len(FORMS)) == 0))]

    def means(logits: np.ndarray) -> np.ndarray:
        return np.bincount(band, share * expit(logits)) / np.bincount(band, share)

    actual, rows, values = (
        edge.actual_logits(label, weight),
        np.bincount(edge.band[edge.band >= 0]),
        features["dense"][:, edge.feature],
    )
    bands = [
        {"low": float(values[band == at].min()), "high": float(values[band == at].max()), "rows": int(rows[at])}
        | {"predicted": float(predicted), "actual": float(expit(actual[at]))}
        for at, predicted in enumerate(means(continued[form]))
    ]
    return Backtest(form, float(np.sqrt(np.average(np.square(actual - logit(means(flat))), weights=rows))), bands)
