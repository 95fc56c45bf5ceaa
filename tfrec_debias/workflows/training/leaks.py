"""Features that give a label away, which usually means that they were logged after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.metrics import auc_and_ks
from tfrec_debias.evaluation.skill import auc_error
from tfrec_debias.features.cache import Arrays, spread_evenly
from tfrec_debias.features.table import EncodedTable

_SAMPLE, _LEAST_OF_EACH_LABEL = 20_000, 20
_PERFECT_AUC, _NEARLY_ALL, _MOSTLY, _LEAST_GIVEN_AWAY = 0.98, 0.99, 0.8, 0.05
_STRONG_AUC, _MOST_OF_THE_SKILL, _CHANCE = 0.8, 0.85, 0.001
_EMPTY = ("", "0", "false")


@dataclass(frozen=True)
class _Feature:
    """One feature on a sample of rows. `is_set` marks the rows where it is neither empty nor 0."""

    name: str
    score: np.ndarray  # for every second row
    is_set: np.ndarray
    unset: str = "is empty or 0"


class StrongestFeature(NamedTuple):
    """The served feature that alone predicts the target best. `alone` has every feature's AUC, and their error."""

    name: str
    auc: float
    is_beyond_chance: bool
    alone: dict[str, Any]


def check_for_leaks(table: EncodedTable) -> StrongestFeature | None:
    """Refuses a feature that was logged after a label.

    A block also separates the rows with clicks from others. But it leaves some rows unclicked on its open side too,
    unless it is an experiment that hides the labels of a minority.
    """
    outcomes, data, vouched = table.log.outcomes, table.config.data, table.config.features.known_in_advance
    labels = {data.target.column: (outcomes.labelled, outcomes.label)}
    if data.click and data.conversion:
        shown = outcomes.shown if table.log.blocked is None else outcomes.shown & ~table.log.blocked
        labels = {data.click: (shown, outcomes.observed)} | labels
    aucs: dict[str, float] = {}
    for column, (labelled, label) in labels.items():
        sides = [spread_evenly(labelled & (label == value), _SAMPLE // 2) for value in (True, False)]
        rows, aucs = np.concatenate(sides), {}
        if min(map(len, sides)) < _LEAST_OF_EACH_LABEL:
            continue
        y_true, rate = label[rows], np.average(label[labelled], weights=1 / table.log.sampling_rate[labelled])
        for feature in _features(table, table.cache.take(rows), y_true):
            auc = auc_and_ks(y_true[1::2], feature.score)[0] or 0.5
            aucs[feature.name] = max(auc, 1 - auc, aucs.get(feature.name, 0))
            if feature.name in vouched:
                continue
            if _set_only_by_label(feature.is_set, y_true, rate):
                raise _refusal(feature.name, f"{feature.unset} whenever {column!r} is 0, and not otherwise")
            if label is outcomes.observed and rate < 0.5 and _separates(feature.score, auc, y_true[1::2], rate):
                raise _refusal(feature.name, f"alone predicts {column!r} almost perfectly")
    served = {name: auc for name, auc in aucs.items() if name not in table.config.features.propensity_only}
    if not served:
        return None
    name = max(served, key=served.__getitem__)
    error = auc_error(*(len(side) / 2 for side in sides))
    is_beyond_chance = bool(served[name] > 0.5 + norm.isf(_CHANCE / 2 / len(served)) * error)
    doubted = {each: auc for each, auc in served.items() if each not in vouched}
    return StrongestFeature(name, served[name], is_beyond_chance, {"aucs": doubted, "error": error})


def cautions(table: EncodedTable, strongest: StrongestFeature | None, auc: float | None) -> list[str]:
    """Says so if the `strongest` feature has nearly all the skill of a model with this validation `auc`."""
    if not (strongest and auc) or strongest.auc < max(_STRONG_AUC, 0.5 + _MOST_OF_THE_SKILL * (auc - 0.5)):
        return []
    name, data = strongest.name, table.config.data
    if name in table.config.features.known_in_advance:
        return []
    return [
        f"The feature {name!r} carries nearly all the skill: alone it predicts {data.target.column!r} with "
        f"an AUC of {strongest.auc:.3f}, and the model reaches {auc:.3f}. If it counts the row's own outcome, the "
        "model will do far worse on new rows. If it is known beforehand, list it in features.known_in_advance."
    ]


def _refusal(name: str, evidence: str) -> InputError:
    return InputError(
        f"The feature {name!r} {evidence}, so it seems to be logged afterwards. Remove it. If it is known before the "
        "row is shown, list it in features.known_in_advance."
    )


def _separates(score: np.ndarray, auc: float, y_true: np.ndarray, rate: float) -> bool:
    """A wide block gives a high AUC too, but the rows on its open side are not nearly all positive."""
    score = score.astype(np.float32) * (1 if auc > 0.5 else -1)
    likeliest = score >= np.median(score[y_true])
    return max(auc, 1 - auc) > _PERFECT_AUC and _precision(likeliest, y_true, rate) > _MOSTLY


def _precision(chosen: np.ndarray, y_true: np.ndarray, rate: float) -> float:
    """The share of positives among such rows of the log, whose `rate` the sample does not have."""
    positive, negative = rate * chosen[y_true].mean(), (1 - rate) * chosen[~y_true].mean()
    return float(positive / (positive + negative + 1e-30))


def _set_only_by_label(is_set: np.ndarray, y_true: np.ndarray, rate: float) -> bool:
    """Whether the feature is set in many positive rows, and a row in which it is set is all but surely positive."""
    if_positive, if_negative = is_set[y_true].mean(), is_set[~y_true].mean()
    # Where most rows are positive, a feature that is merely rare among the others would be set only in those too.
    least = _LEAST_GIVEN_AWAY if rate < 0.5 else _NEARLY_ALL
    many = if_positive >= least and if_positive * (~y_true).sum() >= _LEAST_OF_EACH_LABEL
    # Rows that are merely likely positives would be set in some negatives too.
    precision = _precision(is_set, y_true, rate)
    return bool(
        many
        and is_set[y_true].sum() >= _LEAST_OF_EACH_LABEL
        and precision >= _NEARLY_ALL
        and if_negative < 1 - _NEARLY_ALL
    )


def _features(table: EncodedTable, sample: Arrays, y_true: np.ndarray) -> Iterator[_Feature]:
    layout, dense = table.cache.layout, sample["dense"]
    zeros = table.encoder.numeric(np.zeros((len(layout.numeric), 1), np.float32))[0].numpy() if layout.numeric else []
    for index, name in enumerate(layout.numeric):
        # A gap takes the median's place, so it shows in the flag alone.
        missing = dense[:, layout.flag_of(name)] > 0 if name in layout.flagged else np.zeros(len(dense), bool)
        yield _Feature(name, dense[1::2, index], ~missing & (np.abs(dense[:, index] - zeros[index]) > 1e-5))
        if missing.any():
            yield _Feature(name, missing[1::2], ~missing)
    for name, sequence in table.encoder.statistics.sequences.items():
        own = dense[:, layout.column_of(f"recency({name})")]
        yield _Feature(name, own[1::2], own == 1, f"does not end in the row's own {sequence.shares}")
    for index, field in enumerate(layout.fields):
        if field.is_cross:
            continue
        # Each level's rate comes from the other half of the rows, so that an id cannot memorise.
        level = sample["ids"][:, layout.first_slots[index]] - layout.first_rows[index]  # negative for an empty list
        vocabulary, levels = table.encoder.vocabulary(field.name), np.where(level < 0, field.rows, level)
        empty = [place for place, token in enumerate(vocabulary.tokens[:3] if vocabulary else (), 1) if token in _EMPTY]
        positives, counts = (np.bincount(levels[::2], weights, field.rows + 1) for weights in (y_true[::2], None))
        score = ((positives + y_true.mean()) / (counts + 1))[levels[1::2]]
        yield _Feature(field.name, score, (level >= 0) & ~np.isin(level, empty))
