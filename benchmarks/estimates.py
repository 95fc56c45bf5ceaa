"""Debiased estimates against the truth: python benchmarks/estimates.py --coat FOLDER"""

import argparse
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from shared import score_methods

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.comparison import markdown_table
from tfrec_debias.evaluation.estimates.estimators import PER_ROW
from tfrec_debias.evaluation.metrics import heading

METHODS = ["naive", "ips", "dr", "esmm", "escm2-dr"]
WORLD = {"users": 1_000, "shops": 200}
TRAINING_ROWS, POPULATION_ROWS, TEST_ROWS = 100_000, 500_000, (20_000, 200_000)
CLOSE = 0.01  # two models are close if their true log losses differ by less than this share
ESTIMATORS = ["observed_only", "ips", "snips", "dr"]
ROLES = {"scores": METHODS, "label": "ordered", "observed": "clicked", "user": "user_id"}
COAT_HELD_OUT = 0.3


def score_population(seed: int, out: Path) -> pd.DataFrame:
    """New rows of one world, with their true rates, each method's scores and the learned propensity."""
    log = simulator.simulate(TRAINING_ROWS, seed=seed, **WORLD)
    rows = simulator.simulate(POPULATION_ROWS, seed=seed, sample=1, **WORLD)
    methods = {name: name for name in METHODS}
    scores = score_methods(out / f"world-{seed}", methods, log, rows, seed, **simulator.COLUMNS)
    known = rows[["user_id", "blocked", "true_ctr", "true_cvr"]]
    return known.assign(propensity=scores["naive"]["propensity"], **{name: scores[name]["cvr"] for name in METHODS})


def draw_test_set(population: pd.DataFrame, rows: int, random: np.random.Generator) -> pd.DataFrame:
    test = population.sample(rows, replace=True, random_state=random)
    clicked = ~test["blocked"] & (random.random(rows) < test["true_ctr"])
    return test.assign(clicked=clicked, ordered=clicked & (random.random(rows) < test["true_cvr"]))


def by_model(result: dict) -> dict:
    return {METHODS[0]: result["estimates"], **result["others"]}


def covers(intervals: dict, truth: float) -> dict[str, bool]:
    return {estimator: each["low"] <= truth <= each["high"] for estimator, each in intervals.items()}


def simulate_tests(seeds: list[int], sets: int, out: Path) -> None:
    covered, picked = [], []
    for seed in seeds:
        population, random = score_population(seed, out), np.random.default_rng(seed)
        supported = population[~population["blocked"]]
        truth = {
            metric: {name: per_row(supported["true_cvr"], supported[name]).mean() for name in METHODS}
            for metric, per_row in PER_ROW.items()
        }
        loss = truth["log_loss"]
        close = [pair for pair in combinations(METHODS, 2) if abs(loss[pair[0]] / loss[pair[1]] - 1) < CLOSE]
        # Where the clicked rows rank a pair wrongly however many there are.
        on_clicked = {
            name: np.average(PER_ROW["log_loss"](supported["true_cvr"], supported[name]), weights=supported["true_ctr"])
            for name in METHODS
        }
        for rows in np.repeat(TEST_ROWS, sets):
            test = draw_test_set(population, rows, random)
            result = td.estimate(test, propensity="propensity", recalibrate=True, **ROLES)
            for name, known in by_model(td.estimate(test[~test["blocked"]], propensity="true_ctr", **ROLES)).items():
                hits = covers(known["log_loss"], loss[name])
                covered.append({"test rows": rows, "of": "log loss, given the true propensities", **hits})
            models = by_model(result)
            for metric in PER_ROW:
                for name, estimates in models.items():
                    hits = covers(estimates[metric], truth[metric][name])
                    covered.append({"test rows": rows, "of": heading(metric), **hits})
            for pair in result["pairs"]:
                if pair["metric"] == "log_loss":
                    hits = covers({"dr": pair}, loss[pair["first"]] - loss[pair["second"]])
                    covered.append({"test rows": rows, "of": "a pair's difference in log loss", **hits})
            for first, second in close:
                is_better = loss[first] < loss[second]
                ours, theirs = models[first]["log_loss"], models[second]["log_loss"]
                hits = {e: (ours[e]["value"] < theirs[e]["value"]) == is_better for e in ESTIMATORS}
                kind = "clicks agree" if (on_clicked[first] < on_clicked[second]) == is_better else "clicks mislead"
                for which in ("all", kind):
                    picked.append({"test rows": rows, "close pairs": which, "pair": (seed, first, second), **hits})
    print_shares(f"95% intervals that cover the truth, over {len(seeds) * sets} test sets", covered, "of")
    print_shares("Test sets on which the truly better model has the lower log loss", picked, "close pairs")


def print_shares(title: str, hits: list[dict], by: str) -> None:
    groups = pd.DataFrame(hits).astype(dict.fromkeys(ESTIMATORS, float)).groupby(["test rows", by], sort=False)
    table = groups[ESTIMATORS].mean().map("{:.1%}".format, na_action="ignore").fillna("").rename(columns=heading)
    if "pair" in hits[0]:
        table.insert(0, "pairs", groups["pair"].nunique())
    table = table.reset_index()
    print(f"\n{title}\n\n{markdown_table([table.columns, *table.to_numpy()])}")


def coat(folder: Path, seeds: list[int]) -> None:
    """Estimates from held-out ratings that users chose to give, beside the value on randomly assigned coats."""
    ratings, keys, figures = td.datasets.load_coat(folder), ["user_id", "item_id"], []
    pairs = ratings.users[["user_id"]].merge(ratings.items[["item_id"]], how="cross")
    for seed in seeds:
        held_out = ratings.train.sample(frac=COAT_HELD_OUT, random_state=seed)
        train = ratings.train.drop(held_out.index)
        model = td.fit(ratings.config(train=train, test=None, method="ips", backbone="mf", seed=seed), verbose=False)
        unseen = pairs[~pd.MultiIndex.from_frame(pairs).isin(pd.MultiIndex.from_frame(train[keys]))]
        biased = model.evaluate(unseen.merge(held_out, how="left", on=keys))["debiased"]["estimates"]
        randomised = model.evaluate(ratings.test)["debiased"]["estimates"]
        for metric, estimates in biased.items():
            cells = {"randomised": randomised[metric]["observed_only"], **estimates}
            figures += [{"metric": metric, "name": name, **cell} for name, cell in cells.items()]
    means = pd.DataFrame(figures).groupby(["name", "metric"]).mean()
    cells = means.apply("{0[value]:.3f} ({0[low]:.3f} to {0[high]:.3f})".format, axis=1).unstack()
    table = cells.loc[["randomised", *ESTIMATORS, "weighted"], [*PER_ROW, "auc"]].fillna("")
    table = table.rename(index=heading, columns=heading).rename_axis("").reset_index()
    print(f"\nCoat: means over the seeds\n\n{markdown_table([table.columns, *table.to_numpy()])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coat", type=Path, help="the folder of Coat; without it, only the simulator runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--sets", type=int, default=40, help="test sets of each size, for each seed")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/estimates"))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* have no label", td.DataWarning)  # Coat's unrated pairs are meant to have none
    if arguments.sets:
        simulate_tests(arguments.seeds, arguments.sets, arguments.out)
    if arguments.coat:
        coat(arguments.coat, arguments.seeds)
