"""How far the teacher itself may be off: the part of the interval that no anchor can remove."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import expit

from tfrec_debias.features.cache import Cache, spread_evenly

_LEAST_IDS, _MOST_FIELDS, _SAMPLE = 50, 6, 200_000
_USUAL_EFFECT, _PRIOR_PAIRS = 0.1, 200  # a prior on v whose standard deviation equals its mean
_REFERENCE_ROWS, _MOST_LEVERAGE = 20_000, 25
_NETWORK_OVER_REGRESSION = 2  # on the simulator, a network that stops early errs this much more than the exact fit
_LEAST_VARIANCE = 0.5  # of the logits: a teacher with few labels finds less than there is


@dataclass(frozen=True)
class Evidence:
    """Empirical Bayes, for the fields with the most ids.

    With a field's id hidden, residuals of the same id agree as far as the field has effects of its
    own, which gives their variance v. After labels that carry the information h, the effect of one
    id keeps the variance 1 / (1 / v + h). Members of an ensemble all shrink such an id alike, so
    their disagreement cannot show this.
    """

    effects: np.ndarray  # v for each field, or 0
    information: np.ndarray = field(metadata={"by_id": None})  # h for each row of the embedding table

    def after(self, earlier: Self) -> Self:
        """Information adds up. The earlier effects stand, since they rest on more rows."""
        return type(self)(earlier.effects, earlier.information + self.information)

    def variance(self, cache: Cache, rows: np.ndarray) -> np.ndarray:
        """For each of `rows`, the variance of its logit that is due to ids with too few labels."""
        fields = np.flatnonzero(self.effects)
        ids = cache.ids[rows][:, cache.layout.first_slots[fields]]
        return (1 / (1 / self.effects[fields] + self.information[ids])).sum(axis=1)


def weigh_evidence(
    teacher: Callable[[Mapping[str, Any]], Any],
    cache: Cache,
    observed: np.ndarray,
    label: np.ndarray,
) -> Evidence:
    layout, labelled = cache.layout, spread_evenly(observed, _SAMPLE)
    sizes = np.array([0 if each.is_list else each.rows for each in layout.fields], int)
    effects, known = np.zeros(len(sizes)), np.zeros(layout.table_rows)
    largest = np.argsort(-sizes, kind="stable")[: min(_MOST_FIELDS, (sizes >= _LEAST_IDS).sum())]
    for index in largest:
        slot, unknown = layout.first_slots[index], layout.first_rows[index]
        ids, logits = [], []
        for batch in cache.batches(labelled):
            ids.append(batch["ids"][:, slot] - unknown)
            batch["ids"][:, slot] = unknown
            logits.append(teacher(batch))
        level, rate = np.concatenate(ids), expit(np.concatenate(logits).astype(np.float64))
        rate = np.minimum(rate * label[labelled].mean() / rate.mean(), 1)
        residual, information = (label[labelled] - rate) * (level > 0), rate * (1 - rate) * (level > 0)
        totals = [np.bincount(level, x, sizes[index]) for x in (residual, information)]
        agreement, pairs = (
            np.square(total).sum() - np.square(x).sum()
            for total, x in zip(totals, (residual, information), strict=True)
        )
        # Effects multiply a small rate, so their variance v shows as exp(v) - 1. Few pairs of labels show it poorly.
        effects[index] = np.log1p(max((agreement + _PRIOR_PAIRS * _USUAL_EFFECT) / (pairs + _PRIOR_PAIRS), 1e-6))
        known[unknown : unknown + sizes[index]] = totals[1] * observed.sum() / len(labelled)
    return Evidence(effects, known)


def variance_of_effects(
    cache: Cache, rows: np.ndarray, sample: np.ndarray, information: float, logits: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """For each of `rows`, the variance of its logit that is due to the slopes, and to the fields not yet `counted`.

    Each feature's effect has a prior with an equal share of the variance of the `logits`, which are those of a `sample`
    of the observed rows. A slope then has all the `information` of the labels, and a category its share of it.
    A vector is one feature, whose components divide its prior among them.
    """
    layout, count = cache.layout, len(cache.layout.numeric)
    slots = layout.first_slots[:-1][~counted]
    precision = (count + len(layout.fields) + len(layout.vectors)) / max(float(logits.var()), _LEAST_VARIANCE)
    reference = cache.take(sample[:: len(sample) // _REFERENCE_ROWS + 1])
    numbers = reference["dense"][:, :count]
    center, spread = numbers.mean(axis=0), numbers.var(axis=0) + 1e-6
    share = np.bincount(reference["ids"][:, slots].ravel(), minlength=layout.table_rows) / len(numbers)
    vectors = [(columns, reference["dense"][:, columns].var(axis=0) + 1e-6) for columns in layout.vector_columns]

    def of_vectors(dense: np.ndarray) -> np.ndarray | int:
        return sum(
            np.minimum(np.square(dense[:, columns]), _MOST_LEVERAGE * variances)
            @ (1 / (precision * variances.sum() + information * variances))
            for columns, variances in vectors
        )

    parts = [
        np.minimum(np.square(batch["dense"][:, :count] - center) / spread, _MOST_LEVERAGE).sum(axis=1)
        / (precision + information)
        + (1 / (precision + information * share[batch["ids"][:, slots]])).sum(axis=1)
        + of_vectors(batch["dense"])
        for batch in cache.batches(rows)
    ]
    return _NETWORK_OVER_REGRESSION * np.concatenate(parts)
