"""How far the teacher itself may be off: the part of the interval that no anchor can remove."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from tfrec_debias.features.cache import Cache, spread_evenly

_LEAST_IDS, _MOST_FIELDS, _SAMPLE = 50, 6, 200_000


def id_variance(
    teacher: Callable[[Mapping[str, Any]], Any],
    cache: Cache,
    observed: np.ndarray,
    label: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """For each of `rows`, the variance of its logit that is due to ids with too few labels.

    It is empirical Bayes, for the fields with the most ids. With a field's id hidden, residuals of
    the same id agree as far as the field has effects of its own, which gives their variance v. After
    labels that carry the information h, the effect of one id keeps the variance 1 / (1 / v + h).
    Members of an ensemble all shrink such an id alike, so their disagreement cannot show this.
    """
    layout, labelled = cache.layout, spread_evenly(observed, _SAMPLE)
    sizes = np.array([0 if field.is_list else field.rows for field in layout.fields], int)
    variance = np.zeros(len(rows))
    for field in np.argsort(-sizes, kind="stable")[: min(_MOST_FIELDS, (sizes >= _LEAST_IDS).sum())]:
        slot, unknown = int(np.searchsorted(layout.field_of_slot, field)), layout.first_rows[field]
        ids, logits = [], []
        for batch in cache.batches(labelled):
            ids.append(batch["ids"][:, slot] - unknown)
            batch["ids"][:, slot] = unknown
            logits.append(teacher(batch))
        level, rate = np.concatenate(ids), expit(np.concatenate(logits).astype(np.float64))
        rate = np.minimum(rate * label[labelled].mean() / rate.mean(), 1)
        residual, information = (label[labelled] - rate) * (level > 0), rate * (1 - rate) * (level > 0)
        totals = [np.bincount(level, x, sizes[field]) for x in (residual, information)]
        agreement, pairs = (
            np.square(total).sum() - np.square(x).sum()
            for total, x in zip(totals, (residual, information), strict=True)
        )
        # Effects multiply a small rate, so their variance v shows as exp(v) - 1.
        effect = np.log1p(max(agreement / max(pairs, 1e-9), 1e-6))
        known = totals[1] * observed.sum() / len(labelled)
        variance += 1 / (1 / effect + known[cache.ids[rows, slot] - unknown])
    return variance
