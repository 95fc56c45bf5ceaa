"""Fits CatBoost to the encoded features."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.config.stacking import CatBoostConfig
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.layout import Layout
from tfrec_debias.framework.problem import Problem
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.stacking.trees import Trees
from tfrec_debias.training.data import unit_mean

_LIST_ENTRIES, _VALIDATION_ROWS = 2, 200_000
_COUNTERS = ["Borders:Prior=0.5", "Counter:Prior=0"]
QUICK = {"one_hot_max_size": 16, "border_count": 64, "simple_ctr": _COUNTERS, "combinations_ctr": _COUNTERS}
"""CatBoost spends its time on counters. It gets two for each large category, in place of four for every one."""


class Columns:
    """What trees read: each id, and of a list its most frequent or latest entries.

    They read no rank, which orders as the scaled value does.
    """

    def __init__(self, layout: Layout) -> None:
        entry = np.arange(layout.slots) - layout.first_slots[layout.field_of_slot]
        self.ids = np.flatnonzero(entry < _LIST_ENTRIES)
        self.numbers = np.r_[: len(layout.numeric), 2 * len(layout.numeric) : layout.dense_width]

    def __call__(self, features: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.gather(features["dense"], self.numbers, axis=1), tf.gather(features["ids"], self.ids, axis=1)


@dataclass(frozen=True)
class Boosted(Predictor):
    trees: Trees
    columns: Columns
    diagnostics: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return {"rate": self.trees(*self.columns(features))}


def fit_catboost(problem: Problem, weight: np.ndarray, options: CatBoostConfig) -> Boosted:
    from tfrec_debias.stacking import boosting  # an optional dependency

    started = time.perf_counter()
    data, fitter, cache = problem.data, problem.fitter, problem.data.features
    training, columns = fitter.training, Columns(cache.layout)
    labelled, diagnostics = problem.observed & (problem.weight > 0), {}

    def sample(rows: np.ndarray, weight: np.ndarray) -> boosting.Sample:
        numbers, ids = map(np.asarray, columns(cache.take(rows)))
        return boosting.Sample(numbers, ids, problem.label[rows], unit_mean(weight, rows)[rows])

    rows = np.flatnonzero(labelled & data.training)
    most = max(int(options.memory_gb * 1e9 / boosting.bytes_per_row(len(columns.numbers), len(columns.ids))), 1000)
    if len(rows) > most:
        note = f"CatBoost learns from {most:,} of {len(rows):,} rows, to stay within memory_gb: {options.memory_gb:g}."
        diagnostics["catboost_sample"] = note
        fitter.monitor.say(f"Note: {note}")
        rows = np.sort(np.random.default_rng([training.seed, 5]).choice(rows, most, replace=False))
    train = sample(rows, weight)

    held_out = spread_evenly(labelled & data.held_out, _VALIDATION_ROWS)
    count = fitter.epochs.get("catboost")  # known in a refit
    validation = sample(held_out, problem.validator.weight) if len(held_out) and not count else None
    slot = fitter.next_slot("catboost")
    model = boosting.boost(
        train,
        validation,
        options,
        seed=training.seed,
        trees=count,
        checkpoint=slot.path if slot.writes else None,
        checkpoint_seconds=training.checkpoint_seconds,
        max_ctr_complexity=options.combinations,
        monotone_constraints={cache.layout.numeric.index(name): sign for name, sign in data.monotone.items()} or None,
        **QUICK,
    )
    for step, loss in enumerate(model.evals_result_.get("validation", {}).get("Logloss", [])):
        fitter.record("catboost", {"validation/log_loss": loss}, step)
    trees = boosting.to_trees(model, train.ids, cache.layout.table_rows)
    fitter.add_trees("catboost", len(rows), model.tree_count_, started)
    return Boosted(trees, columns, diagnostics)
