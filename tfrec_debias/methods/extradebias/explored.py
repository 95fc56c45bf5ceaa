"""Chooses the explored rows that correct the model, and keeps them for the warm starts to come."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrec_debias.config import ExtraDebiasConfig
from tfrec_debias.features.cache import Arrays, spread_evenly
from tfrec_debias.features.kept_rows import KeptRows, most_kept
from tfrec_debias.features.layout import Layout
from tfrec_debias.framework.problem import Problem
from tfrec_debias.propensity.region import rows_matching

_POPULATION_ROWS = 5_000
_ROWS_FOR_A_LEVEL = 10


@dataclass(frozen=True)
class Explored:
    """Encoded rows that were shown at random, with one of their labels. `weight` undoes their unequal chances."""

    ids: np.ndarray
    dense: np.ndarray
    label: np.ndarray
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    @property
    def features(self) -> Arrays:
        return {"ids": self.ids, "dense": self.dense}


def rows_to_set_aside(problem: Problem, options: ExtraDebiasConfig) -> np.ndarray:
    """The explored rows, and any others that were shown behind a rule all the same.

    There may be more than a regression can use, and then the networks learn from the rest. They learn from all if a
    feature is `monotone`, since a correction could turn its effect.
    """
    data, known, outcomes = problem.data, problem.propensities, problem.data.outcomes
    # A percentile takes in ordinary rows. And behind a rule, a click log shows only the rows that were clicked.
    is_fair = not (options.percentile or (data.target.is_click and data.blocked is not None and not data.logs_shown))
    # Where a network draws the edge, the rows that slip through lie next to it, and speak for no others.
    leaked = is_fair & rows_matching(known.rules, data) & (outcomes.shown if data.logs_shown else outcomes.observed)
    rows = known.area & (outcomes.explored | leaked)
    if (elsewhere := outcomes.explored & ~known.area).any():
        samples = (data.features.take(spread_evenly(each, _POPULATION_ROWS)) for each in (elsewhere, known.clickable))
        rows |= elsewhere & spans(next(samples), next(samples), data.encoder.layout)
    most = 0 if data.monotone else min(most_kept(data.encoder.layout), int((problem.observed & ~rows).sum()))
    share = most / max(int((problem.observed & rows).sum()), 1)
    if share >= 1:
        return rows
    return rows & (np.random.default_rng([problem.fitter.training.seed, 12]).random(len(rows)) < share)


def explored_rows(problem: Problem, aside: np.ndarray, *, with_clicks: bool) -> tuple[Explored, Explored, Arrays]:
    """The arguments of `Extrapolator.corrected`. They include the rows of the runs that this one continues."""
    data, known, outcomes = problem.data, problem.propensities, problem.data.outcomes
    usable = aside & problem.visible & data.training & (outcomes.weight > 0)
    # Unless the log says which rows were shown, those without a click cannot be told from the blocked ones.
    shown = usable & (outcomes.explored | data.logs_shown) & with_clicks
    labelled = _remembered(problem, "explored labels", usable & outcomes.observed, outcomes.label)
    clicks = _remembered(problem, "explored impressions", shown, outcomes.observed)
    sides = (known.area, known.clickable) if len(labelled) or len(clicks) else (usable,)
    return labelled, clicks, data.features.take(np.concatenate([spread_evenly(x, _POPULATION_ROWS) for x in sides]))


def spans(rows: Mapping[str, Any], population: Mapping[str, Any], layout: Layout) -> bool:
    """Whether `rows` reach the middle of every number and the common values of every small category.

    Explored rows from one corner, such as a block that has been lifted since, must not correct all open rows.
    """
    if not len(population["ids"]):
        return False
    ranks = slice(len(layout.numeric), 2 * len(layout.numeric))
    (low, high), middle = (
        np.quantile(each["dense"][:, ranks], shares, 0) for each, shares in ((rows, [0.02, 0.98]), (population, 0.5))
    )
    small = [layout.fields[field].rows * _ROWS_FOR_A_LEVEL <= len(rows["ids"]) for field in layout.field_of_slot]
    covered = np.isin(population["ids"][:, small], rows["ids"]).mean(axis=0)
    return bool(((low <= middle) & (middle <= high)).all() and (covered > 0.5).all())


def _remembered(problem: Problem, name: str, mask: np.ndarray, label: np.ndarray) -> Explored:
    data, layout, slot = problem.data, problem.data.encoder.layout, problem.fitter.next_slot(name)
    rows = spread_evenly(mask, most_kept(layout))
    chance, weight = data.outcomes.explore_probability[rows].astype(np.float64), problem.weight[rows].astype(np.float64)
    inverse = 1 / chance[chance > 0]
    weight[chance > 0] *= inverse * len(inverse) / inverse.sum()
    kept = KeptRows(layout, data.features.take(rows), [label[rows], weight])
    if (earlier := slot.read_earlier()) and (origins := problem.fitter.checkpoints.origins) is not None:
        kept = kept.after(earlier["rows"], origins)
    if len(kept):
        slot.write({}, rows=kept.stored)
    return Explored(*kept.stored[1:])
