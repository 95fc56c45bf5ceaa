"""KuaiRand's likes, blocked past the 80th percentile of each number: python benchmarks/kuairand_edges.py FOLDER"""

import argparse
from pathlib import Path

import numpy as np
from shared import TEACHER, print_table, score_methods

from tfrec_debias.datasets import kuairand
from tfrec_debias.evaluation.metrics import summarize

METHODS = {"teacher alone": TEACHER, "extradebias": "extradebias"}


def main(folder: Path, out: Path, seeds: list[int]) -> None:
    log, rows = kuairand.load_kuairand(folder), []
    for seed in seeds:
        for name in kuairand.COLUMNS["numeric"]:
            rule = f"{name} > {log.loc[log['date'] < kuairand.FIRST_TEST_DATE, name].quantile(0.8):.0f}"
            train, test = kuairand.blocked_protocol(log, rule)
            results = score_methods(out / f"{name}-{seed}", METHODS, train, test, seed, **kuairand.COLUMNS)
            label, blocked = test["is_like"].to_numpy(), test["blocked"].to_numpy()
            constant = np.full(blocked.sum(), train.query("is_click == 1")["is_like"].mean())
            figures = {"constant's log loss": summarize(label[blocked], constant)["log_loss"]}
            for method, scores in results.items():
                part = summarize(label[blocked], scores["cvr"].to_numpy()[blocked])
                figures[f"log loss, {method}"] = part["log_loss"]
                figures[f"predicted / actual, {method}"] = part["predicted_over_actual"]
            rows.append({"rule": rule, "seed": seed, **figures})
    print_table("On the blocked test rows", rows, ["rule"], digits=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/kuairand-edges"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    main(**vars(parser.parse_args()))
