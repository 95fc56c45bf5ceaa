"""A warm start on one more day of KuaiRand-Pure against a full retrain: python benchmarks/warm_start.py FOLDER"""

import argparse
import time
from pathlib import Path

from shared import print_table

import tfrec_debias as td
from tfrec_debias.datasets import kuairand


def main(folder: Path, day: int, method: str, seeds: list[int]) -> None:
    log, rows = kuairand.load_kuairand(folder).drop_duplicates(), []
    before, through, test = (log.query(f"date {sign} {day}") for sign in ("<", "<=", ">"))
    for seed in seeds:
        settings, earlier = {**kuairand.COLUMNS, "method": method, "seed": seed, "verbose": False}, None
        for name, table in {"without the day": before, "warm start": through, "full retrain": through}.items():
            started = time.perf_counter()
            model = td.fit(table, warm_start=earlier if name == "warm start" else None, **settings)
            seconds, result, earlier = time.perf_counter() - started, model.evaluate(test), earlier or model
            cvr, (ctr,) = result["cvr"]["clicked"], result["ctr"].values()
            figures = {
                "cvr AUC": cvr["auc"],
                "cvr log loss": cvr["log_loss"],
                "ctr AUC": ctr["auc"],
                "seconds": seconds,
            }
            rows.append({"model": name, "seed": seed, **figures})
    print_table(f"Scored on the days after {day}", rows, ["model"], digits=4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--day", type=int, default=kuairand.FIRST_TEST_DATE - 1)
    parser.add_argument("--method", default="extradebias")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    main(**vars(parser.parse_args()))
