"""The stacking paper's Table 5 on KuaiRand-Pure's clicks: python benchmarks/kuairand_clicks.py FOLDER"""

import argparse
import runpy
from contextlib import closing
from pathlib import Path

import numpy as np
import yaml
from shared import TRIALS, save_tuned, tuned_baselines

import tfrec_debias as td
from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import kuairand
from tfrec_debias.features.table import encode_config
from tfrec_debias.framework.boosted import QUICK, Columns
from tfrec_debias.stacking import boosting
from tfrec_debias.workflows.evaluating.labelled import Labelled, stack
from tfrec_debias.workflows.studies.compare import METHODS_FILE

VALIDATION_DATE = 20220504
SETTINGS = {
    **kuairand.COLUMNS,
    "conversion": None,
    "cyclic": True,
    "rates": [["user_id"], ["video_id"], ["author_id"], ["user_id", "tab"], ["user_id", "hour"], ["video_id", "tab"]],
    "exposure": {"of": "tab", "given": ["hour", "upload_type"]},
    "backbone": "ncf",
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


def main(folder: Path, out: Path, seed: int, seeds: int, tune: bool, no_behaviour: bool) -> None:
    log = kuairand.with_behaviour(kuairand.load_kuairand(folder))
    train, validation, test = (log.query(f"date {sign} {VALIDATION_DATE}") for sign in ("<", "==", ">"))
    numeric = SETTINGS["numeric"] + ([] if no_behaviour else kuairand.BEHAVIOUR)
    settings = {**SETTINGS, "numeric": numeric, "validation": validation, "seed": seed}
    if tune:
        td.compare(train, methods=["snips", "catboost"], trials=TRIALS, seeds=1, out=out / "tuning", **settings)
        save_tuned("kuairand-clicks", yaml.safe_load((out / "tuning" / METHODS_FILE).read_bytes()))
        return
    method = {"name": "stack", "bases": list(tuned_baselines("kuairand-clicks").values())}
    config = to_config(train, {**settings, "test": test, "method": method})
    table5 = runpy.run_path(str(Path(__file__).parents[1] / "pipelines/table5.py"))
    table5["main"](config, out / ("no-behaviour" if no_behaviour else "table5"), seeds)
    check_trees(config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/kuairand-clicks"))
    parser.add_argument("--seed", type=int, default=1, help="the first")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tune", action="store_true", help="only renew the two bases' saved settings")
    parser.add_argument("--no-behaviour", action="store_true", help="leave out the users' and videos' history")
    main(**vars(parser.parse_args()))
