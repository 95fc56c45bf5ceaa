"""Compares a model with columns that hold other models' scores, for `evaluate --against`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from tfrec_debias.config import Target
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.estimates.estimators import estimate_all
from tfrec_debias.evaluation.estimates.summary import Pair, pair_up
from tfrec_debias.evaluation.estimates.weighted_table import WeightedTable
from tfrec_debias.evaluation.populations import LabelledRows
from tfrec_debias.workflows.evaluating.debiased import THIS_MODEL
from tfrec_debias.workflows.scoring.tables import Scores

_RATES = ("cvr", "ctr", "ctcvr")
_FITS, _MISSES = 0.7, 0.25  # limits on the gap, in logits, between a column's mean and a label's mean


@dataclass(frozen=True)
class Rival:
    output: str
    column: str
    is_named: bool


def parse_rivals(target: Target, outputs: Collection[str], against: Sequence[str]) -> list[Rival]:
    """Parses entries of the form `OUTPUT=COLUMN`. A bare column is compared with the predicted rate."""
    rates, rivals = [name for name in _RATES if name in outputs], []
    for each in against:
        output, named, column = each.partition("=")
        if named and output not in rates:
            choices = " or ".join(f"{rate}={column}" for rate in rates)
            raise InputError(f"The model has no rate {output!r} to compare with {column!r}. Write {choices}.")
        rivals.append(Rival(output, column, True) if named else Rival(target.output, each, False))
    return rivals


def check_rival(rival: Rival, scores: np.ndarray, by_output: Mapping[str, LabelledRows], weight: np.ndarray) -> None:
    """Raises if a column seems to predict another output, since a click model would lose on conversions unfairly."""
    means = {
        output: [np.average(each[rows], weights=weight[rows]) for each in (scores, label)]
        for output, (_, rows, label) in by_output.items()
        if weight[rows].any()
    }
    if rival.output not in means:
        raise InputError(f"Comparing {rival.output} needs the shown rows without a click too, and the table has none.")
    gaps = {output: np.ptp(logit(np.clip(pair, 1e-6, 1 - 1e-6))) for output, pair in means.items()}
    nearest, own = min(gaps, key=gaps.__getitem__), gaps[rival.output]
    if not rival.is_named and own > _MISSES and gaps[nearest] < min(_FITS, own / 2):
        raise InputError(
            f"{rival.column!r} has a mean of {means[nearest][0]:.3g}, which fits {nearest} ({means[nearest][1]:.3g}) "
            f"and not {rival.output} ({means[rival.output][1]:.3g}). Name its output: "
            f"--against {nearest}={rival.column}, or {rival.output}={rival.column} if it is that after all."
        )


def plain_pairs(
    judged: LabelledRows, outcomes: Outcomes, own: np.ndarray, others: Scores, groups: Scores
) -> list[Pair]:
    """Compares models on an output whose label is known on all its rows, so that nothing needs weighting."""
    labelled = replace(outcomes, observed=judged.rows, label=judged.label, pending=np.zeros_like(judged.rows))
    weighted = WeightedTable(labelled, population=judged.rows, user=groups.get("user"))
    return pair_up([estimate_all(weighted, {THIS_MODEL: own, **others})], weighted.estimator)
