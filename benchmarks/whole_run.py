"""A whole default run beside one stock epoch: python benchmarks/whole_run.py FOLDER [--rows 800000 8000000]"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from measure import alone, command
from reference import DENSE, SHAPE, SIZES, SPARSE, reference_log, write_log
from sklearn.metrics import roc_auc_score
from stock import compiled, from_memory, stock_dcn

from tfrec_debias.config.model import DCNConfig
from tfrec_debias.evaluation.comparison import markdown_table

DEFAULT_SHAPE = DCNConfig().model_dump(include=set(SHAPE))
BATCH, STEPS, TEST_SAMPLES = 4096, 40, range(1000, 1004)


def stock_epoch(shape: dict, rows: int) -> float:
    """Seconds for that many rows, from the rate of some steps that follow the tracing."""
    log, model = reference_log(BATCH * STEPS), compiled(stock_dcn(SIZES, len(DENSE), **shape), "Adam")
    batches = from_memory(log[SPARSE].to_numpy(), log[DENSE].to_numpy(), log["clicked"].to_numpy(), BATCH)
    for steps in (2, STEPS):
        started = time.perf_counter()
        model.fit(batches, steps_per_epoch=steps, verbose=0)
    return (time.perf_counter() - started) * rows / len(log)


def stock_auc(log: Path, test: Path) -> float:
    """A stock model of the clicked rows, at the epoch that is best on the test rows themselves."""
    clicks, judged = pd.read_parquet(log, filters=[("clicked", "=", True)]), pd.read_parquet(test)
    model, aucs = compiled(stock_dcn(SIZES, len(DENSE), **DEFAULT_SHAPE), "Adam"), []
    inputs, judged_inputs = ([rows[SPARSE].to_numpy(), rows[DENSE].to_numpy()] for rows in (clicks, judged))
    while len(aucs) < 3 or max(aucs[-2:]) == max(aucs):
        model.fit(inputs, clicks["ordered"].to_numpy(np.float32), batch_size=1024, verbose=0)
        aucs.append(roc_auc_score(judged["ordered"], model.predict(judged_inputs, BATCH, verbose=0)))
    return max(aucs)


def main(folder: Path, rows: list[int], first_sample: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    test, run, scores = folder / "test.parquet", folder / "run", folder / "scores.parquet"
    pd.concat(reference_log(250_000, sample).query("clicked") for sample in TEST_SAMPLES).to_parquet(test, index=False)
    table = [["rows", "seconds", "peak GB", "stock epochs", "of the large shape", "conversion AUC", "stock's"]]
    for count in rows:
        if not (log := folder / f"log-{count}-{first_sample}").exists():
            write_log(log, count, first_sample)
        data = {"train": log.name, "click": "clicked", "conversion": "ordered"}
        config = folder / "config.yaml"
        config.write_text(yaml.safe_dump({"data": data, "features": {"categorical": SPARSE, "numeric": DENSE}}))
        shutil.rmtree(run, ignore_errors=True)
        seconds, peak = command("train", config, "--out", run)
        command("predict", run, test, "--out", scores)
        auc = roc_auc_score(pd.read_parquet(test)["ordered"], pd.read_parquet(scores)["cvr"])
        epochs = [f"{seconds / alone(stock_epoch, shape, count)[0]:.2f}" for shape in (DEFAULT_SHAPE, SHAPE)]
        stock = alone(stock_auc, log, test)[0]
        table.append([f"{count:,}", f"{seconds:.0f}", f"{peak:.1f}", *epochs, f"{auc:.4f}", f"{stock:.4f}"])
    print(markdown_table(table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the made-up logs; 8M rows need 50 GB")
    parser.add_argument("--rows", type=int, nargs="+", default=[800_000, 8_000_000])
    parser.add_argument("--first-sample", type=int, default=100, help="the defaults were tried on samples from 0")
    main(**vars(parser.parse_args()))
