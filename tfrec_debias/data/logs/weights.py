"""Normalises row weights, and unfolds a log that was summed up into counts.

Validation and cross-fitting need rows that are independent. In a summed-up log a cell's row of clicks is the opposite
of its row of non-clicks, which would stop training at the wrong epoch.
"""

from dataclasses import replace

import numpy as np

from tfrec_debias.data.logs.log import Log
from tfrec_debias.errors import InputError

_MOST_UNFOLDED_ROWS = 5_000_000
_TRIED_WEIGHTS, _LARGEST_LEAST_COUNT, _ROUNDING = 20, 100_000, 0.05


def normalized(log: Log) -> Log:
    """Scales the weights so that a labelled row weighs 1 on average, and gives each candidate a weight of 1."""
    weight, observed = log.outcomes.weight, log.outcomes.observed
    counted = weight[observed & (weight > 0)]
    unit = float(counted.mean()) if len(counted) else 1.0
    weight = np.where(log.candidate, 1, weight / unit).astype(np.float32)
    return replace(log, outcomes=replace(log.outcomes, weight=weight), weight_unit=unit)


def unfolded(log: Log, seed: int, *, vouched: bool) -> Log:
    """Returns a row for each impression, or for a sample of them. If `vouched`, the config calls the weights counts."""
    random, weight = np.random.default_rng([seed, 10]), np.where(log.candidate, 0, log.outcomes.weight)
    if unit := _one_count(weight):
        counts = np.rint(weight / unit)
    elif vouched:
        counts = np.floor(weight + random.random(len(weight)))
    else:
        raise InputError(
            "Each combination of features and labels has one row, as in a table that was summed up, but the weights "
            "are no multiples of one count. Set data.weight_is_count to true if a weight is the number of impressions "
            "in its row, or to false if each row is one impression."
        )
    total = counts.sum()
    rate = min(max(_MOST_UNFOLDED_ROWS, len(log)) / max(total, 1), 1)
    # Counts beyond 64 bits are sampled as sparsely as any, so their limit changes nothing that could be measured.
    counts = np.where(log.candidate, 1, random.binomial(counts.clip(max=2.0**62).astype(np.int64), rate))
    note = (
        f"data.weight holds counts. Training reads {counts[~log.candidate].sum():,} single rows of the {total:,.0f} "
        "that they stand for. Set data.weight_is_count to false if each row is one impression."
    )
    log = log.take(np.repeat(np.arange(len(log)), counts), note)
    weight = np.where(log.candidate, rate, 1).astype(np.float32)  # so that the two kinds of row keep their shares
    return replace(log, outcomes=replace(log.outcomes, weight=weight))


def _one_count(weight: np.ndarray) -> float | None:
    """Returns the weight of one impression: the largest of which the smallest weights are whole multiples."""
    least = np.unique(weight[weight > 0])
    least = least[np.diff(least, prepend=0) > 1e-6 * least][:_TRIED_WEIGHTS]
    if not len(least):
        return None
    counts = np.arange(1, _LARGEST_LEAST_COUNT + 1)[:, None] * (least / least[0])
    whole = np.rint(counts)
    fits = (np.abs(counts - whole) < _ROUNDING).all(axis=1) & (np.diff(whole, axis=1) > 0).all(axis=1)
    return float(least.sum() / whole[fits.argmax()].sum()) if fits.any() else None
