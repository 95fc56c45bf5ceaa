"""CatBoost on the encoded features, with inverse propensities as its row weights."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.config.stacking import CatBoostConfig
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.layout import Layout
from tfrec_debias.fitting.fitter import unit_mean
from tfrec_debias.fitting.problem import Problem
from tfrec_debias.stacking.trees import Trees

_LIST_ENTRIES, _JUDGED_ROWS = 2, 200_000
_COUNTERS = ["Borders:Prior=0.5", "Counter:Prior=0"]
QUICK = {"one_hot_max_size": 16, "border_count": 64, "simple_ctr": _COUNTERS, "combinations_ctr": _COUNTERS}
"""CatBoost spends its time on counters. It gets two for each large category, in place of four for every one."""


class Columns:
    """What trees read: each id, a list's most frequent entries, and no rank, which orders as the scaled value does."""

    def __init__(self, layout: Layout) -> None:
        entry = np.arange(layout.slots) - layout.first_slots[layout.field_of_slot]
        self.ids = np.flatnonzero(entry < _LIST_ENTRIES)
        self.numbers = np.r_[: len(layout.numeric), 2 * len(layout.numeric) : layout.dense_width]

    def __call__(self, features: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.gather(features["dense"], self.numbers, axis=1), tf.gather(features["ids"], self.ids, axis=1)


@dataclass(frozen=True)
class Boosted:
    trees: Trees
    columns: Columns

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return {"rate": self.rate(features)}

    def rate(self, features: Mapping[str, Any]) -> tf.Tensor:
        return self.trees(*self.columns(features))


def catboost(problem: Problem, options: CatBoostConfig) -> Boosted:
    from tfrec_debias.stacking import boosting  # an optional dependency

    started = time.perf_counter()
    bench, trainer, cache = problem.bench, problem.bench.trainer, problem.bench.cache()
    training, columns = bench.table.config.training, Columns(cache.layout)
    labelled = problem.observed & (problem.weight > 0)

    def sample(rows: np.ndarray, weight: np.ndarray) -> boosting.Sample:
        numbers, ids = map(np.asarray, columns(cache.take(rows)))
        return boosting.Sample(numbers, ids, problem.label[rows], unit_mean(weight, rows)[rows])

    rows = np.flatnonzero(labelled & bench.training)
    most = max(int(options.memory_gb * 1e9 / boosting.bytes_per_row(len(columns.numbers), len(columns.ids))), 1000)
    if len(rows) > most:
        note = f"CatBoost learns from {most:,} of {len(rows):,} rows, to stay within memory_gb: {options.memory_gb:g}."
        problem.findings["catboost_sample"] = note
        trainer.monitor.say(f"Note: {note}")
        rows = np.sort(np.random.default_rng([training.seed, 5]).choice(rows, most, replace=False))
    train = sample(rows, problem.weight * problem.observation.inverse_propensity**options.weight_power)

    judged = spread_evenly(labelled & trainer.held_out, _JUDGED_ROWS)
    count = trainer.best_epochs.get("catboost")  # known in a refit
    validation = sample(judged, problem.judge.weight) if len(judged) and not count else None
    slot = trainer.next_slot("catboost")
    model = boosting.boost(
        train,
        validation,
        options,
        seed=training.seed,
        trees=count,
        checkpoint=slot.path if slot.writes else None,
        checkpoint_seconds=training.checkpoint_seconds,
        max_ctr_complexity=options.combinations,
        **QUICK,
    )
    trainer.best_epochs.setdefault("catboost", model.tree_count_)
    for step, loss in enumerate(model.evals_result_.get("validation", {}).get("Logloss", [])):
        trainer.record("catboost", {"validation/log_loss": loss}, step)
    trees = boosting.to_trees(model, train.ids, cache.layout.table_rows)
    trainer.report("catboost", len(rows), f"{model.tree_count_} trees", started)
    return Boosted(trees, columns)
