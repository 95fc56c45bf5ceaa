"""The stacking paper's Table 5 on KuaiRand-Pure's clicks: python benchmarks/kuairand_clicks.py FOLDER"""

import argparse
import runpy
from contextlib import closing
from pathlib import Path

import numpy as np

from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import kuairand
from tfrec_debias.features.table import encode_config
from tfrec_debias.methods.boosted import QUICK, Columns
from tfrec_debias.stacking import boosting
from tfrec_debias.workflows.labelled import Labelled, stack

VALIDATION_DATE = 20220504
SETTINGS = {
    **kuairand.COLUMNS,
    "conversion": None,
    "cyclic": True,
    "rates": [["user_id"], ["video_id"], ["author_id"], ["user_id", "tab"], ["user_id", "hour"], ["video_id", "tab"]],
    "exposure": {"of": "tab", "given": ["hour", "upload_type"]},
    # Chosen with 3 May for validation and 4 May for scoring.
    "method": {
        "name": "stack",
        "bases": [{"name": "snips", "members": 4, "embedding_learning_rate": 0.05}, "catboost"],
    },
}


def check_trees(config: Config) -> None:
    """CatBoost's own raw scores of every test row, against those of its trees as TensorFlow ops."""
    with closing(encode_config(config)) as table:
        columns, log = Columns(table.encoder.layout), table.log

        def sample(features: dict, label: np.ndarray) -> boosting.Sample:
            return boosting.Sample(*map(np.asarray, columns(features)), label, np.ones(len(label)))

        parts = (np.flatnonzero(rows) for rows in (~log.validation, log.validation))
        train, validation = (sample(table.cache.take(rows), log.outcomes.label[rows]) for rows in parts)
        model = boosting.boost(train, validation, config.method.bases[1], seed=1, max_ctr_complexity=1, **QUICK)
        labelled = Labelled.encode(table, config.data.test)
        test, trees = (
            sample(stack(labelled.batches), labelled.outcomes.label),
            boosting.to_trees(model, train.ids, table.encoder.layout.table_rows),
        )
    gap = np.abs(trees(test.numbers, test.ids) - model.predict(test.pool(), "RawFormulaVal")).max()
    print(f"{model.tree_count_} trees, {len(test.label):,} test rows: the largest difference is {gap:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/kuairand-clicks"))
    parser.add_argument("--seed", type=int, default=1, help="the first")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    log = kuairand.load_kuairand(arguments.folder)
    train, validation, test = (log.query(f"date {sign} {VALIDATION_DATE}") for sign in ("<", "==", ">"))
    config = to_config(train, {**SETTINGS, "validation": validation, "test": test, "seed": arguments.seed})
    table5 = runpy.run_path(str(Path(__file__).parents[1] / "pipelines/table5.py"))
    table5["main"](config, arguments.out, arguments.seeds)
    check_trees(config)
