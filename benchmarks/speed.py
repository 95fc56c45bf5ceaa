"""Training steps and reading, against the peers: python benchmarks/speed.py [--rechub PYTHON]"""

import argparse
import json
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tensorflow as tf
from measure import alone
from reference import DENSE, SHAPE, SIZES, SPARSE, reference_log
from stock import BATCH, STEPS, stock_rate

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias._memory import reuse_freed_memory
from tfrec_debias.evaluation.comparison import markdown_table
from tfrec_debias.features.cache import Cache
from tfrec_debias.training.data import TrainingData
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.monitor import Monitor

EPOCHS, CSV_ROWS = 5, 20_000
ROLES = {"click": "clicked", "categorical": SPARSE, "numeric": DENSE}


class Rate(Monitor):
    rates = ()

    def record(self, run, values, step=0):
        self.rates += (values["rows_per_second"],) if "rows_per_second" in values else ()


class ReadyBatches(Cache):
    def dataset(self, rows, columns, steps, **_):
        return super().dataset(rows, columns, steps).cache().repeat()


def our_steps(table_rows: int, shape: dict = SHAPE, from_disk: bool = True, **training) -> float:
    """The trainer as it runs, with the ids hashed into a table of that size."""
    hashed = {name: max(int(size * table_rows / sum(SIZES)), 2) for name, size in zip(SPARSE, SIZES, strict=True)}
    log = reference_log(BATCH * STEPS)
    table = td.features.encode(log, **ROLES, hashed=hashed, backbone=shape, batch_size=BATCH, **training)
    everything, monitor = np.ones(len(table.log), bool), Rate(verbose=False)
    fitter = Fitter(TrainingData.of(table).for_refit(), table.config.training, table.config.backbone, monitor)
    cache = fitter.data.features if from_disk else ReadyBatches(**vars(fitter.data.features))
    stage = fitter.classifier("clicks", cache, everything, table.log.outcomes.label, np.ones(len(everything)))
    fitter.fit(replace(stage, epochs=EPOCHS))
    return float(np.median(monitor.rates[1:]))


def product_limit() -> float:
    """Rows a second if the stock network's matrix products, forwards and twice backwards, were all its work."""
    reuse_freed_memory()
    widths = [len(SIZES) * SHAPE["embedding_dim"] + len(DENSE), *SHAPE["hidden_units"]]
    products = SHAPE["cross_layers"] * 2 * widths[0] * SHAPE["rank"] + np.dot(widths[:-1], widths[1:])
    left, right, times = tf.ones([BATCH, widths[0]]), tf.ones([widths[0], widths[1]]), []
    for _ in range(30):
        started = time.perf_counter()
        tf.matmul(left, right).numpy()
        times.append(time.perf_counter() - started)
    return BATCH * widths[0] * widths[1] / np.median(times) / (3 * products)


def our_reading(path: Path) -> float:
    """All statistics, and every row encoded."""
    started = time.perf_counter()
    td.features.encode(path, **ROLES).close()
    return CSV_ROWS / (time.perf_counter() - started)


def stock_reading(path: Path) -> float:
    """The statistics alone. The parsed file is cached, or each layer would read it again."""
    started, defaults = time.perf_counter(), [""] * len(SPARSE) + [0.0] * len(DENSE)
    options = {"select_columns": SPARSE + DENSE, "column_defaults": defaults, "num_epochs": 1, "shuffle": False}
    batches = tf.data.experimental.make_csv_dataset(str(path), BATCH, **options).cache()
    keras.layers.Normalization().adapt(batches.map(lambda batch: tf.stack([batch[name] for name in DENSE], 1)))
    for name in SPARSE:
        keras.layers.StringLookup().adapt(batches.map(lambda batch, name=name: batch[name]))
    return CSV_ROWS / (time.perf_counter() - started)


def show(title: str, results: dict[str, tuple[float, float]]) -> None:
    ours = next(iter(results.values()))[0]
    rows = [[name, f"{rate:,.0f}", f"{ours / rate:.2f}", f"{peak:.1f}"] for name, (rate, peak) in results.items()]
    print(markdown_table([[title, "rows a second", "ours over it", "peak GB"], *rows]), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rechub", type=Path, help="the Python of an environment with torch-rechub")
    rechub = parser.parse_args().rechub
    steps = {"ours": alone(our_steps, sum(SIZES))}
    steps |= {f"ours, {rows:,} embedding rows": alone(our_steps, rows) for rows in (100_000, 10_000_000)}
    steps["ours, fed from memory"] = alone(our_steps, sum(SIZES), SHAPE, False)
    steps |= {f"ours, {key}": alone(partial(our_steps, **{key: True}), sum(SIZES)) for key in ("xla", "bfloat16")}
    steps |= {f"stock Keras, {name}": alone(stock_rate, SHAPE, name) for name in ("Adam", "Adagrad")}
    if rechub:
        task = json.dumps([list(map(int, SIZES)), len(DENSE), SHAPE, BATCH, STEPS])
        printed = subprocess.check_output([rechub, "-I", Path(__file__).with_name("rechub.py"), task])
        steps["torch-rechub, Adam"] = tuple(map(float, printed.split()[-2:]))
    show("Training steps", steps | {"matrix products alone": alone(product_limit)})
    with TemporaryDirectory() as folder:
        reference_log(CSV_ROWS).to_csv(path := Path(folder) / "log.csv", index=False)
        show("From CSV", {"ours": alone(our_reading, path), "tf.data and adapt": alone(stock_reading, path)})
