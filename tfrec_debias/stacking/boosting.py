"""Trains CatBoost, and hands the result over as TensorFlow ops."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import catboost
import numpy as np
import pandas as pd

from tfrec_debias.config.stacking import TreesConfig
from tfrec_debias.data.files.writing import replacing
from tfrec_debias.errors import TrainingError
from tfrec_debias.stacking.trees import Trees


@dataclass(frozen=True)
class Sample:
    numbers: np.ndarray
    ids: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    baseline: np.ndarray | None = None  # a logit that the trees add to

    def pool(self) -> catboost.Pool:
        frame = pd.DataFrame(dict(enumerate([*self.numbers.T, *self.ids.T])))
        categories = list(frame.columns[self.numbers.shape[1] :])
        return catboost.Pool(frame, self.label.astype(np.int8), categories, weight=self.weight, baseline=self.baseline)


def bytes_per_row(numbers: int, categories: int) -> int:
    """Roughly, at the peak. Most of it is counters, which are kept for several orders of the rows."""
    return 200 + 16 * numbers + 160 * categories


def boost(
    train: Sample,
    validation: Sample | None,
    options: TreesConfig,
    *,
    seed: int,
    trees: int | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 0,
    **others: Any,
) -> catboost.CatBoostClassifier:
    """Stops by the `validation` rows and keeps the best number of trees, unless that number is given.

    With a `checkpoint`, it continues from the files named after that, and saves them.
    """
    finished = checkpoint and checkpoint.with_suffix(".cbm")
    if checkpoint:
        (folder := checkpoint.with_suffix(".catboost")).mkdir(parents=True, exist_ok=True)
        others |= {"train_dir": str(folder), "save_snapshot": True, "snapshot_interval": int(checkpoint_seconds)}
    model = catboost.CatBoostClassifier(
        iterations=trees or options.max_trees,
        depth=options.depth,
        learning_rate=options.learning_rate,
        loss_function="Logloss",
        counter_calc_method="SkipTest",  # or the validation rows would be counted into the model
        leaf_estimation_iterations=10,  # its default, which it would lower to 1 for a refit with few trees
        boost_from_average=train.baseline is None,  # or a rare label's first trees would only learn that it is rare
        random_seed=seed,
        allow_writing_files=bool(checkpoint),
        logging_level="Silent",
        **others,
    )
    stopping = {"eval_set": validation.pool(), "early_stopping_rounds": options.patience} if validation else {}
    try:
        if finished and finished.exists():
            return catboost.CatBoostClassifier().load_model(str(finished))
        model.fit(train.pool(), **stopping)
        if finished:
            with replacing(finished) as partial:
                model.save_model(str(partial))
    except catboost.CatBoostError as error:
        raise TrainingError(f"CatBoost failed: {str(error).split(': ', 1)[-1]}") from None
    return model


def to_trees(model: catboost.CatBoostClassifier, ids: np.ndarray, id_count: int = 0) -> Trees:
    """`ids` are those that it was trained on. The export lists the hashes of the categories that a pool shows it."""
    distinct = np.unique(ids)
    shown = np.resize(distinct, (max(-(-len(distinct) // max(ids.shape[1], 1)), 1), ids.shape[1]))
    numbers = np.zeros((len(shown), len(model.feature_names_) - ids.shape[1]), np.float32)
    with TemporaryDirectory() as folder:
        path, rows = Path(folder) / "model.json", np.ones(len(shown))
        model.save_model(str(path), format="json", pool=Sample(numbers, shown, rows, rows).pool())
        return Trees(json.loads(path.read_bytes()), id_count)
