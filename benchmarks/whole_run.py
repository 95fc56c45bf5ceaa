"""A whole default run beside one stock epoch: python benchmarks/whole_run.py FOLDER [--rows 800000 8000000]"""

import argparse
import shutil
import time
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf
import yaml
from measure import alone, command
from reference import DENSE, SHAPE, SIZES, SPARSE, reference_log, write_log
from sklearn.metrics import roc_auc_score
from stock import BATCH, STEPS, compiled, stock_dcn, stock_rate

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.config.model import DCNConfig
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.evaluation.comparison import markdown_table
from tfrec_debias.serving.graph import Graph

DEFAULT_SHAPE = DCNConfig().model_dump(include=set(SHAPE))
TEST_SAMPLES = range(1000, 1004)


def stock_auc(log: Path, test: Path) -> float:
    """A stock model of the clicked rows, at the rate and the epoch that are best on the test rows themselves."""
    clicks, judged = pd.read_parquet(log, filters=[("clicked", "=", True)]), pd.read_parquet(test)
    inputs, judged_inputs = ([rows[SPARSE].to_numpy(), rows[DENSE].to_numpy()] for rows in (clicks, judged))

    def best_epoch(rate: float) -> float:
        keras.utils.set_random_seed(0)
        model, aucs = compiled(stock_dcn(SIZES, len(DENSE), **DEFAULT_SHAPE), keras.optimizers.Adam(rate)), []
        while len(aucs) < 3 or max(aucs[-2:]) == max(aucs):
            model.fit(inputs, clicks["ordered"].to_numpy(np.float32), batch_size=1024, verbose=0)
            aucs.append(roc_auc_score(judged["ordered"], model.predict(judged_inputs, BATCH, verbose=0)))
        return max(aucs)

    return max(map(best_epoch, (0.0003, 0.001, 0.003)))


def scoring_rates(run: Path, log: Path, out: Path) -> dict[str, float]:
    """Rows a second, of ever less of the work."""
    model, graph, rows = td.load(run), Graph(run / "saved_model"), reference_log(BATCH)
    inputs = to_arrays(pa.Table.from_pandas(model.inputs(rows)))
    encoder = td.features.encode(rows, click="clicked", categorical=SPARSE, numeric=DENSE).encoder
    network, features = tf.function(td.backbones.DCN(encoder.layout)), encoder(inputs)

    def repeated(function, argument) -> float:
        function(argument)
        return BATCH * STEPS / timeit(lambda: function(argument), number=STEPS)

    rates = {"the exported graph": repeated(graph, inputs), "the network alone": repeated(network, features)}
    started = time.perf_counter()
    return {"predict, from Parquet": model.predict_to_file(log, out) / (time.perf_counter() - started), **rates}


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
        epochs = [f"{seconds * alone(stock_rate, shape)[0] / count:.2f}" for shape in (DEFAULT_SHAPE, SHAPE)]
        stock = alone(stock_auc, log, test)[0]
        table.append([f"{count:,}", f"{seconds:.0f}", f"{peak:.1f}", *epochs, f"{auc:.4f}", f"{stock:.4f}"])
        if count == rows[0]:
            for name, rate in alone(scoring_rates, run, log, scores)[0].items():
                print(f"{name}: {rate:,.0f} rows a second")
            peaks = [command("predict", run, part, "--out", scores)[1] for part in (min(log.iterdir()), log)]
            print(f"Peak GB of predict: {peaks[0]:.1f} on one file, {peaks[1]:.1f} on {count:,} rows")
    print(markdown_table(table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the made-up logs; 8M rows need 50 GB")
    parser.add_argument("--rows", type=int, nargs="+", default=[800_000, 8_000_000])
    parser.add_argument("--first-sample", type=int, default=100, help="the defaults were tried on samples from 0")
    main(**vars(parser.parse_args()))
