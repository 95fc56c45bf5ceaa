"""Gathers the numbers of a run's charts, from samples whose size does not grow with the log."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import logit

from tfrec_debias.data.logs.log import Log
from tfrec_debias.evaluation.report import numbers
from tfrec_debias.features.cache import Arrays, spread_evenly
from tfrec_debias.features.layout import Layout
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.propensity.propensities import Propensities
from tfrec_debias.serving.scorer import Scorer
from tfrec_debias.workflows.training.segments import segments

_SCANNED_ROWS, _LABELLED_ROWS, _POPULATION_ROWS = 2_000_000, 100_000, 30_000
_SCORED_ROWS, _ANCHORS_PER_ROW, _SCORED_CELLS = 1_000, 4, 200_000
_DISTANCE_LEVELS = 32  # a field with more is an id, in which nearly all rows differ


@dataclass(frozen=True)
class HeldOut:
    """The labelled validation rows, with their rates from before the refit and their inverse propensities."""

    propensities: Propensities
    rows: np.ndarray
    rate: np.ndarray
    inverse: np.ndarray


def chart_numbers(table: EncodedTable, scorer: Scorer, held_out: HeldOut) -> dict[str, Any]:
    outcomes, propensities = table.log.outcomes, held_out.propensities
    sample = spread_evenly(outcomes.weight[held_out.rows] > 0, _LABELLED_ROWS)
    rows, rate = held_out.rows[sample], held_out.rate[sample]
    label, weight = outcomes.label[rows], outcomes.weight[rows] * held_out.inverse[sample]
    return {
        **_overlap(table.log, propensities),
        "overall": numbers.rates_by_group(np.zeros(len(rows), int), 1, label, rate, weight),
        "calibration": numbers.calibration(label, rate, weight),
        "scores": numbers.score_distributions(label, rate, weight, scorer.platt),
        "lift": numbers.lift_curves(label, rate, {"weighted": weight, "observed_only": outcomes.weight[rows]}),
        "sides": _sides(table, scorer, propensities),
        "segments": _segments(table, propensities, rows, rate, weight),
    }


def sample_rows(log: Log, most: int, *masks: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
    """Up to `most` rows with weight that are in all `masks`. A long log is read at a stride, unless that finds none."""
    for step in dict.fromkeys([len(log) // _SCANNED_ROWS + 1, 1]):
        members = np.logical_and.reduce([log.outcomes.weight[::step] > 0, *(mask[::step] for mask in masks)])
        if len(rows := spread_evenly(members if without is None else members & ~without[::step], most)):
            break
    return rows * step


def _overlap(log: Log, propensities: Propensities) -> dict[str, Any]:
    observed = sample_rows(log, _POPULATION_ROWS, log.outcomes.observed)
    unobserved = sample_rows(log, _POPULATION_ROWS, propensities.open, without=log.outcomes.observed)
    inverse, weight = propensities.inverse[observed], propensities.population_weight
    sides, relative = {"observed": observed, "unobserved": unobserved}, inverse / inverse.mean()
    by_side = {name: (propensities.floored[rows], weight[rows]) for name, rows in sides.items()}
    weights = {"rows": (relative, weight[observed]), "weight": (relative, weight[observed] * relative)}
    return {"propensity": numbers.histograms(by_side, log=True), "weights": numbers.histograms(weights, log=True)}


def _sides(table: EncodedTable, scorer: Scorer, propensities: Propensities) -> dict[str, Any]:
    """What the shipped model says on either side of the region's edge. That needs no labels."""
    log, cache = table.log, table.cache.restricted(table.encoder.layout)
    weight, result = propensities.population_weight, {}
    most = int(np.clip(_SCORED_CELLS // (cache.layout.slots + cache.layout.dense_width), 100, _SCORED_ROWS))
    # The rows outside are validation rows, so that none of them is its own anchor.
    anchors = cache.take(sample_rows(log, most * _ANCHORS_PER_ROW, log.outcomes.observed, without=log.validation))
    for side, masks in {"outside": [propensities.open, log.validation], "inside": [propensities.region]}.items():
        if len(rows := sample_rows(log, most, *masks)):
            features = cache.take(rows)
            scores = {name: each.numpy() for name, each in scorer(tf.nest.map_structure(tf.constant, features)).items()}
            outputs = {"rate": scorer.target.output} | (
                {"lower": "lower", "upper": "upper"} if "lower" in scores else {}
            )
            means = {name: float(np.average(scores[each], weights=weight[rows])) for name, each in outputs.items()}
            result[side] = {**means, "width": _width(scores, features, anchors, cache.layout)}
    return result


def _width(scores: Arrays, features: Arrays, anchors: Arrays, layout: Layout) -> numbers.Columns | None:
    if "lower" not in scores:
        return None
    lower, upper = (logit(scores[name].astype(np.float64).clip(1e-9, 1 - 1e-7)) for name in ("lower", "upper"))
    points = _points(features, layout)
    return numbers.width_by_distance(points, upper - lower, _points(anchors, layout)) if points.size else None


def _points(features: Arrays, layout: Layout) -> np.ndarray:
    """Rows as points, in which a numeric feature's spread and a change of category each count as 1."""
    columns = [features["dense"][:, : len(layout.numeric)]]
    for index, field in enumerate(layout.fields):
        if field.rows <= _DISTANCE_LEVELS and not (field.is_list or field.is_cross):
            level = features["ids"][:, [index]] - layout.first_rows[index]
            columns.append((level == np.arange(field.rows)) * np.float32(np.sqrt(0.5)))
    return np.hstack(columns)


def _segments(
    table: EncodedTable, propensities: Propensities, labelled: np.ndarray, rate: np.ndarray, weight: np.ndarray
) -> list[dict[str, Any]]:
    log, result = table.log, []
    population = sample_rows(log, _POPULATION_ROWS, propensities.population, log.validation)
    stands_for, label = propensities.population_weight[population].astype(np.float64), log.outcomes.label[labelled]
    for each in segments(table, np.append(population, labelled)):
        group, labelled_group = np.split(each.group, [len(population)])
        count = len(each.names)
        size, blocked = (np.bincount(group, stands_for * part, count) for part in (1, propensities.region[population]))
        rates = numbers.rates_by_group(labelled_group, count, label, rate, weight)
        groups = [
            {"name": name, "share": round(size[at] / size.sum(), 5), "blocked": round(blocked[at] / size[at], 5)}
            | {column: values[at] for column, values in rates.items()}
            for at, name in enumerate(each.names)
            if size[at]
        ]
        if len(groups) > 1:
            result.append({"feature": each.feature, "groups": groups})
    return result
