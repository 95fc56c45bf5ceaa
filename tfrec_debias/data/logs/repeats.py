"""Logs whose rows are not one impression each: those that were loaded twice, and those that were summed up.

Validation and cross-fitting need rows that are independent, and a copy tells a row's label. A cell is the rows that
share their features and time. All evidence comes from the counts of cells, so the order of the rows cannot change it.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.config import DataConfig
from tfrec_debias.data.cells.vectors import hashable
from tfrec_debias.data.logs.log import Log
from tfrec_debias.data.logs.weights import normalized, unfolded
from tfrec_debias.data.tables.columns import mixed
from tfrec_debias.errors import InputError

_LEAST_SHARE = 0.05  # if a smaller share of the rows look like copies, they do no harm
_MOST_SHARE = 0.8  # a log with more has few distinct values, and labels that follow from them
_NEARLY_ALL = 0.95
_LEAST_SUMMED_CELLS, _LEAST_TELLING_CELLS, _LEAST_EQUAL_GROUPS, _LEAST_DIFFERING_CELLS = 10, 30, 200, 10


def as_impressions(log: Log, data: DataConfig, seed: int) -> Log:
    """Drops copies, unfolds counts and normalises weights. Validation rows are compared only with each other."""
    may_be_summed, rows_before = bool(data.weight) and data.weight_is_count is None, len(log)
    cells = _cells(log, even_if_distinct=data.copies == "drop") if data.copies != "keep" or may_be_summed else None
    if cells is not None and data.copies != "keep":
        rows, copied = log.outcomes.hashes(cells), np.zeros(len(log), bool)
        for part in (~log.validation & ~log.candidate, log.validation):
            if data.copies == "drop":
                copied[part] = pd.Index(rows[part]).duplicated()
            elif part.any():
                copied[part] = _proven_copies(log, part, cells[part], rows[part])
        if copied.any():
            note = (
                f"{copied.sum():,} of {(~log.candidate).sum():,} rows are copies of others, labels included, and were "
                "skipped. Check for files that overlap, or for a join that repeats rows; or set data.copies to keep."
            )
            log, cells = log.take(np.flatnonzero(~copied), note), cells[~copied]
    is_summed = may_be_summed and cells is not None and _is_summed(log, cells)
    if is_summed and data.copies == "drop" and len(log) < rows_before:  # dropping them may be the only cause
        raise InputError(
            "Without its copies, the table looks summed up. Set data.weight_is_count to true if a weight is the "
            "number of impressions in its row, or to false if each row is one impression."
        )
    if data.weight_is_count or is_summed:
        return unfolded(log, seed, vouched=bool(data.weight_is_count))
    return normalized(log) if data.weight else log


def _is_summed(log: Log, cells: np.ndarray) -> bool:
    """Whether no cell repeats an outcome. Two single impressions would end alike at least half of the time."""
    cells, outcome, weight = (each[~log.candidate] for each in (cells, log.outcomes.stage, log.outcomes.weight))
    if weight.min() == weight.max() or not pd.Index(mixed(cells, outcome)).is_unique:
        return False
    sizes = np.unique(cells, return_counts=True)[1]
    return bool((sizes > 1).sum() >= min(_LEAST_SUMMED_CELLS, len(sizes) / 2))


def _proven_copies(log: Log, part: np.ndarray, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks the rows of one table that are copies. Raises if they could just as well be true repeats."""
    group, cell = pd.factorize(rows)[0], pd.factorize(cells)[0]  # a group is the rows that are equal in all
    sizes = np.bincount(group)
    cell_of, unusual = np.empty(len(sizes), int), np.empty(len(sizes), bool)
    stage, shown = log.outcomes.stage[part], log.outcomes.shown[part]
    cell_of[group], unusual[group] = cell, shown & (stage != np.bincount(stage[shown], minlength=1).argmax())

    # Chance does not make every group's size a multiple of one number. The true repeats among them stay.
    loads = int(np.gcd.reduce(sizes))
    if loads > 1 and (unusual & (sizes == loads)).sum() >= _LEAST_TELLING_CELLS:
        return pd.Series(group).groupby(group).cumcount().to_numpy() % loads > 0

    # True repeats of a click mostly go without one, while its copies never do.
    alone = np.bincount(cell_of)[cell_of] == 1
    stage_of = np.empty(len(sizes), int)
    stage_of[group] = stage
    agreeing, differing = (
        np.bincount(stage_of[unusual & each], minlength=stage.max() + 1) for each in (alone & (sizes > 1), ~alone)
    )
    # A blocked row always agrees with its true repeats, so any one outcome whose repeats differ speaks against copies.
    some_differ = (differing >= _LEAST_DIFFERING_CELLS) & (agreeing < _NEARLY_ALL * (agreeing + differing))
    surplus = (sizes[alone] - 1).sum()
    if (
        some_differ.any()
        or agreeing.sum() < max(_LEAST_TELLING_CELLS, _NEARLY_ALL * (agreeing + differing).sum())
        or not _LEAST_SHARE < surplus / len(rows) <= _MOST_SHARE
    ):
        return np.zeros(len(rows), bool)

    # Labels that follow from the features agree too. But true repeats come in many sizes, and not within a second.
    repeated = sizes[sizes > 1]
    one_size = len(repeated) >= _LEAST_EQUAL_GROUPS and repeated.min() == repeated.max()
    to_the_second = log.time is not None and len(np.unique(log.time[part] % 60)) == 60
    if (one_size or to_the_second) and surplus >= _NEARLY_ALL * (repeated - 1).sum():
        return pd.Index(group).duplicated()
    raise InputError(
        f"{surplus:,} of {len(rows):,} rows equal another in their features and labels, and may be copies or true "
        "repeats. Set data.copies to drop if files overlap or a join repeats rows, or to keep if each is an impression."
    )


def _cells(log: Log, *, even_if_distinct: bool) -> np.ndarray | None:
    """Hashes each row's features and time. Returns None as soon as some columns tell nearly all rows apart."""

    def is_settled() -> bool:
        logged = cells[~log.candidate]
        return not even_if_distinct and (np.diff(np.sort(logged)) == 0).sum() <= _LEAST_SHARE * len(logged)

    cells = mixed(np.zeros(len(log), np.uint64), log.validation)
    for column in (log.time, log.user):
        cells = cells if column is None else mixed(cells, column)
    for count, name in enumerate(log.kinds):
        if count & (count - 1) == 0 and is_settled():  # after 0, 1, 2, 4, ... columns
            return None
        values = log.column(name).combine_chunks()
        values = values.indices if pa.types.is_dictionary(values.type) else values
        cells = mixed(cells, hashable(values))
    return None if is_settled() else cells
