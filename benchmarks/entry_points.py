"""Every command and Python call, on a small and a large simulated log: python benchmarks/entry_points.py"""

import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from measure import command

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.comparison import markdown_table
from tfrec_debias.serving.graph import Graph

SIZES, SEED = (10_000, 1_000_000), 7
ARMS = {"arm": "arm", "user": "user_id", "click": "clicked", "conversion": "ordered"}


def seconds(function, *arguments, **options) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def timings(rows: int, folder: Path) -> dict[str, float]:
    log, table, config, run = (
        simulator.simulate(rows, seed=SEED),
        *(folder / each for each in ("log.csv", "config.yaml", "run")),
    )
    log["arm"] = td.assign(log["user_id"], canary_share=0.5, salt="")
    log.to_csv(table, index=False)
    config.write_text(to_config(table, simulator.COLUMNS).to_yaml())
    commands = {
        "--help": [],
        "init": [table, "--out", folder / "guessed.yaml"],
        "train": [config, "--out", run],
        "predict": [run, table, "--out", folder / "scores.csv"],
        "evaluate": [run, table],
        "whatif": [run, table, "--by", "cuisine"],
        "export": [run, "--to", folder / "served"],
        "abtest": [table, *(f"--{role}={column}" for role, column in ARMS.items())],
        "compare": [config, "--methods", "naive,ips", "--seeds", 1, "--out", folder / "compared"],
        "tune": [config, "--set", "method=ips", "--trials", 2, "--out", folder / "tuned"],
    }
    times = {f"{name}": command(name, *arguments)[0] for name, arguments in commands.items()}
    times["A mistake in the config"] = command("train", config, "--out", run, "--set", "data.clik=c", exit_code=2)[0]
    model, graph = td.load(run), Graph(run / "saved_model")
    model.predict(log[:10])
    inputs = to_arrays(pa.Table.from_pandas(model.inputs(log[:4096])))
    graph(inputs)
    return times | {
        "td.features.encode": seconds(td.features.encode, log, **simulator.COLUMNS),
        "td.load and one row": seconds(lambda: td.load(run).predict(log[:1])),
        "The graph alone": seconds(lambda: [graph(inputs) for _ in range(50)]) * rows / 50 / 4096,
        "Model.predict": seconds(model.predict, log),
        "Model.predict_to_file": seconds(model.predict_to_file, table, folder / "scores.parquet"),
        "Model.evaluate": seconds(model.evaluate, log),
        "Model.whatif": seconds(model.whatif, log, by="cuisine"),
        "td.abtest": seconds(td.abtest, log, **ARMS),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", td.DataWarning)
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        small, large = timings(SIZES[0], Path(first)), timings(SIZES[1], Path(second))
    rows = [[name, f"{small[name]:.2f}", f"{large[name]:.2f}"] for name in small]
    print(markdown_table([["seconds", *(f"{size:,} rows" for size in SIZES)], *rows]))
