"""Several conversions, their value and their delay: python benchmarks/targets.py PART

simulator  Every output against its truth.
delay      The model of the delay against each `conversion_window`.
census     Two labels of Census-Income (KDD; UCI 117; CC BY 4.0, as third parties quote UCI) in one model.
kuairand   Likes, long views and follows in one model against one each.
play       The play time of KuaiRand's clicks as their value, against boosted trees.

The tables are read from $TFREC_DEBIAS_DATA. Seconds are CPU seconds.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import tfrec_debias as td
from tfrec_debias.datasets import kuairand, simulator
from tfrec_debias.evaluation.metrics import cross_entropy, summarize_amounts

Rows = Iterator[dict[str, Any]]
SIZE = {"users": 1_200, "shops": 240}
CENSUS_NUMBERS = (0, 5, 16, 17, 18, 24, 30, 39)


def timed_fit(table: pd.DataFrame, **settings: Any) -> tuple[td.Model, float]:
    started = time.process_time()
    return td.fit(table, verbose=False, **settings), time.process_time() - started


def on_simulator(seed: int) -> Rows:
    log, new = (simulator.simulate(120_000, seed=seed, sample=each, outcomes=True, **SIZE) for each in (0, 1))
    roles = simulator.COLUMNS | {"conversion": ["ordered", "saved", "reviewed"], "value": "basket"}
    scores = timed_fit(log, seed=seed, **roles)[0].predict(new)
    truth = {name: new[f"true_{name}"] for name in ("cvr", "cvr_saved", "cvr_reviewed", "value")}
    truth["ctr"] = new["true_ctr"] * ~new["blocked"]
    truth["expected_value"] = truth["ctr"] * new["true_cvr"] * new["true_value"]
    for name, true in truth.items():
        yield {
            "case": name,
            "predicted / true": scores[name].mean() / true.mean(),
            "correlation": scores[name].corr(true),
        }


def on_delays(seed: int) -> Rows:
    for world, by_price in {"constant": 0, "by price": 1}.items():
        log = simulator.simulate(120_000, seed=seed, mean_delay_days=3, delay_by_price=by_price, **SIZE)
        new = simulator.simulate(50_000, seed=seed, sample=1, **SIZE).query("not blocked")
        cases: dict[str, Any] = {"delay": {"conversion_time": "ordered_at"}}
        cases |= {days: {"conversion_window": days} for days in ("2d", "4d", "7d")}
        for case, settings in cases.items():
            rate, true = (
                timed_fit(log, seed=seed, **simulator.COLUMNS, **settings)[0].predict(new)["cvr"],
                new["true_cvr"],
            )
            excess = 1_000 * (cross_entropy(true, rate) - cross_entropy(true, true)).mean()
            dear = new["price"] > new["price"].quantile(0.75)
            ratios = {
                "predicted / true": rate.mean() / true.mean(),
                "dearest quarter": rate[dear].mean() / true[dear].mean(),
            }
            yield {"case": f"{world}: {case}", **ratios, "excess": excess}


def on_census(seed: int) -> Rows:
    def read(part: str) -> pd.DataFrame:
        path = Path(os.environ["TFREC_DEBIAS_DATA"]) / "census" / f"census_income_{part}.csv.gz"
        table = pd.read_csv(path, header=None, skipinitialspace=True, keep_default_na=False).add_prefix("c")
        return table.assign(seen=1, income=table.pop("c41") == "50000+.", single=table.pop("c7") == "Never married")

    train, test = read("train"), read("test").sample(frac=1, random_state=0)
    validation, test = test[: len(test) // 2], test[len(test) // 2 :]
    numeric = [f"c{column}" for column in CENSUS_NUMBERS]
    features = {
        "numeric": numeric,
        "categorical": [name for name in train.filter(regex=r"^c\d") if name not in numeric],
    }
    roles = {"click": "seen", "conversion": ["income", "single"], "copies": "keep", "refit": False}
    scores = timed_fit(train, validation=validation, seed=seed, **roles, **features)[0].predict(test)
    for label, output in {"income": "cvr", "single": "cvr_single"}.items():
        yield {"case": label, "AUC": roc_auc_score(test[label], scores[output])}


def on_kuairand(seed: int) -> Rows:
    log = kuairand.load_kuairand(Path(os.environ["TFREC_DEBIAS_DATA"]) / "kuairand")
    (train, test), labels = kuairand.blocked_protocol(log, "false"), ["is_like", "long_view", "is_follow"]
    settings = kuairand.COLUMNS | {"seed": seed, "conversion_window": "0d"}

    def figures(label: str, rate: pd.Series) -> dict[str, float]:
        return {"AUC": roc_auc_score(test[label], rate), "log loss": log_loss(test[label], rate)}

    model, seconds = timed_fit(train, **settings | {"conversion": labels})
    joint = model.predict(test).rename(columns={"cvr": f"cvr_{labels[0]}"})
    for label in labels:
        yield {"case": f"{label}, together", **figures(label, joint[f"cvr_{label}"]), "seconds": seconds}
        alone, own_seconds = timed_fit(train, **settings | {"conversion": label})
        yield {"case": f"{label}, alone", **figures(label, alone.predict(test)["cvr"]), "seconds": own_seconds}


def on_play_time(seed: int) -> Rows:
    log = kuairand.load_kuairand(Path(os.environ["TFREC_DEBIAS_DATA"]) / "kuairand")
    train, test = kuairand.blocked_protocol(log.assign(play=log["play_time_ms"] / 1_000), "false")
    roles = kuairand.COLUMNS | {"conversion": None, "value": "play", "seed": seed}
    predicted = {"ours": timed_fit(train, **roles)[0].predict(test)["value"].to_numpy()}
    categories, clicked = [*roles["categorical"], "tag", "hourmin"], train[train["is_click"] == 1]
    for loss in ("squared_error", "poisson"):
        np.random.seed(seed)  # TargetEncoder shuffles with it
        trees = make_pipeline(
            make_column_transformer(
                (TargetEncoder(target_type="continuous"), categories), ("passthrough", roles["numeric"])
            ),
            HistGradientBoostingRegressor(
                loss=loss, learning_rate=0.07, max_iter=400, early_stopping=True, random_state=seed
            ),
        )
        predicted[f"trees, {loss}"] = trees.fit(clicked, clicked["play"]).predict(test)
    for case, values in predicted.items():
        yield {"case": case, **summarize_amounts(test["play"].to_numpy(), values, np.ones(len(test)))}


PARTS = {
    "simulator": on_simulator,
    "delay": on_delays,
    "census": on_census,
    "kuairand": on_kuairand,
    "play": on_play_time,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments, rows = parser.parse_args(), []
    for seed in arguments.seeds:
        for row in PARTS[arguments.part](seed):
            rows.append(row)
            print(seed, row, flush=True)
    print(pd.DataFrame(rows).groupby("case", sort=False).agg(["mean", "std"]).round(4).to_string())
