"""Logs whose rows are not one impression each: those that were loaded twice, and those that were summed up.

Validation and cross-fitting need rows that are independent. A copy tells a row's label, and a cell's row of clicks
is the opposite of its row of non-clicks, so either would stop training at the wrong epoch.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.data.log import Log

_LEAST_SHARE = 0.05  # of the rows that look like another; fewer do no harm
_LEAST_PAIRS, _NEARLY_ALL, _MOST_COPIES, _MOST_UNFOLDED_ROWS = 30, 0.95, 5, 5_000_000


def as_impressions(log: Log, seed: int) -> Log:
    """Rows of `log.validation` are compared only with each other."""
    if (cells := _cells(log)) is None:
        return log
    outcomes, logged = log.outcomes, int((~log.candidate).sum())
    outcome = outcomes.shown.astype(np.uint8) + outcomes.observed + outcomes.label
    # Neighbours in a cell, one of which has an outcome that is too unusual to recur by chance.
    shown = np.flatnonzero(outcomes.shown)
    shown = shown[np.argsort(cells[shown], kind="stable")]
    unusual = outcome[shown] != np.bincount(outcome[shown], minlength=1).argmax()
    telling = (np.diff(cells[shown]) == 0) & (unusual[1:] | unusual[:-1])
    if telling.sum() < _LEAST_PAIRS:
        return log

    labelled = _mixed(cells, outcome)
    may_count = outcomes.weight.max() > 1 and not (outcomes.weight % 1).any()
    if may_count and pd.Index(labelled[~log.candidate]).is_unique:
        return _unfolded(log, seed)
    repeated = pd.Index(_mixed(labelled, outcomes.weight)).duplicated() & ~log.candidate
    agreement, share = (np.diff(outcome[shown]) == 0)[telling].mean(), repeated.sum() / logged
    if agreement < _NEARLY_ALL or not _LEAST_SHARE < share <= 1 - 1 / _MOST_COPIES:
        return log
    note = (
        f"{repeated.sum():,} of {logged:,} rows are copies of others, labels included, and were skipped. "
        "Check for files that overlap, or for a join that repeats rows."
    )
    return log.take(np.flatnonzero(~repeated), note)


def _cells(log: Log) -> np.ndarray | None:
    """A hash of each row's features and time; or None, as soon as some of them tell nearly all rows apart."""
    cells = _mixed(np.zeros(len(log), np.uint64), log.validation)
    for column in (log.time, log.user):
        cells = cells if column is None else _mixed(cells, column)
    for count, name in enumerate(log.kinds):
        if count & (count - 1) == 0 and _nearly_distinct(cells[~log.candidate]):  # after 0, 1, 2, 4, ... columns
            return None
        values = log.column(name).combine_chunks()
        values = values.indices if pa.types.is_dictionary(values.type) else values
        cells = _mixed(cells, values.to_numpy(zero_copy_only=False))
    return None if _nearly_distinct(cells[~log.candidate]) else cells


def _mixed(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(hashes + pd.util.hash_array(values))


def _nearly_distinct(cells: np.ndarray) -> bool:
    return bool((np.diff(np.sort(cells)) == 0).sum() <= _LEAST_SHARE * len(cells))


def _unfolded(log: Log, seed: int) -> Log:
    counts = log.outcomes.weight.astype(np.int64)
    total = int(counts[~log.candidate].sum())
    rate = min(max(_MOST_UNFOLDED_ROWS, len(log)) / total, 1)
    counts = np.where(log.candidate, 1, np.random.default_rng([seed, 10]).binomial(counts, rate))
    note = (
        f"data.weight holds counts, since each combination of features and labels has one row. Training reads "
        f"{counts[~log.candidate].sum():,} single rows of the {total:,} that they stand for."
    )
    log = log.take(np.repeat(np.arange(len(log)), counts), note)
    weight = np.where(log.candidate, rate, 1).astype(np.float32)  # so that the two kinds of row keep their shares
    return replace(log, outcomes=replace(log.outcomes, weight=weight))
