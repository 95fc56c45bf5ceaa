"""The search for a list that is blocked in one place, such as the shops that are banned in one city.

Each shop may lack too few clicks there to stand out alone. Together they show as far more empty cells than the
spread of the other cells explains.
"""

from collections.abc import Collection, Iterator
from itertools import product

import numpy as np
from scipy.stats import nbinom

from tfrec_debias.features.layout import Layout
from tfrec_debias.propensity.rules import OneOf, Rule

_FEW_LEVELS = 32
"""A field with more values than this holds a list's entries, and one with fewer names the place."""
_MOST_FIELDS, _MOST_LEVELS = 6, 50_000
_DISPERSIONS = np.array([0.25, 0.5, 1, 2, 4, 8, 16, 64])[:, None]  # the shape of a gamma factor on each cell's rate
_BLOCKED_SHARES = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8])[:, None, None]
_LIKELY = 0.8


def propose_lists(
    ids: np.ndarray, event: np.ndarray, layout: Layout, fields: Collection[int], surprise: float
) -> Iterator[Rule]:
    """Rules of a place and a list, whose log likelihood ratio is at least `surprise`."""
    sizes = {field: layout.fields[field].rows for field in fields if not layout.fields[field].is_list}
    places = [field for field, size in sizes.items() if size <= _FEW_LEVELS][:_MOST_FIELDS]
    entries = [field for field, size in sizes.items() if _FEW_LEVELS < size <= _MOST_LEVELS][:_MOST_FIELDS]
    level = {field: ids[:, layout.first_slots[field]] - layout.first_rows[field] for field in places + entries}
    for place, entry in product(places, entries):
        cell, shape = level[place] * sizes[entry] + level[entry], (sizes[place], sizes[entry])
        rows, events = (np.bincount(each, minlength=np.prod(shape)).reshape(shape) for each in (cell, cell[event]))
        rows[:, 0] = events[:, 0] = 0  # rare and unknown values have no name to list
        for here in range(1, sizes[place]):
            rate_elsewhere = (events.sum(axis=0) - events[here]) / (rows.sum(axis=0) - rows[here] + 1)
            if len(blocked := _blocked_cells(events[here], rows[here] * rate_elsewhere, surprise)):
                first = layout.first_rows
                yield OneOf(place, (int(first[place] + here),)), OneOf(entry, tuple((first[entry] + blocked).tolist()))


def _blocked_cells(events: np.ndarray, expected: np.ndarray, surprise: float) -> np.ndarray:
    """Compares a negative binomial with one that has extra zeros, and numbers the cells that are likely among those."""
    cells = np.flatnonzero(expected >= 1)
    events, expected, empty = events[cells], expected[cells], events[cells] == 0
    by_chance = np.exp(-expected * events.sum() / max(expected.sum(), 1)).sum()
    if empty.all() or empty.sum() <= by_chance + 2 * np.sqrt(by_chance):
        return cells[:0]
    # The place's own rate is lowest if no cell is blocked, and highest if all the empty ones are.
    factors = np.geomspace(events.sum() / expected.sum(), events.sum() / expected[~empty].sum(), 4)
    chance = nbinom.pmf(events, _DISPERSIONS, _DISPERSIONS / (_DISPERSIONS + factors[:, None, None, None] * expected))
    likelihood = (1 - _BLOCKED_SHARES) * chance + _BLOCKED_SHARES * empty + 1e-300  # [factor, share, dispersion, cell]
    fit = np.log(likelihood).sum(axis=-1)
    if fit.max() - fit[:, 0].max() < surprise:
        return cells[:0]
    best = np.unravel_index(fit.argmax(), fit.shape)
    blocked = _BLOCKED_SHARES.ravel()[best[1]] * empty / likelihood[best]
    likely = blocked >= _LIKELY
    # A rule that names less than half of a list would mislead whoever reads it.
    return cells[likely] if 2 * expected[likely].sum() >= blocked @ expected else cells[:0]
