"""Extrapolation on real labels: python benchmarks/edges.py --cuts development

Rows past a cut keep their features and lose their click and label. The model is not told the cut, and is scored on
the hidden labels against boosted trees. edge_cuts.py lists the cuts and credits the tables, which are read from
$TFREC_DEBIAS_DATA/edges. Choose settings on the development cuts only.

To compare settings, give each a label and the keywords of `td.fit` in YAML:

    --method default --method 'naive={method: naive}'

Results are kept in --out, so an interrupted run continues. After a change to the package, pass --again.
"""

import argparse
import hashlib
import json
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from ablation import ablating
from edge_cuts import CUTS, Cut
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import TargetEncoder

import tfrec_debias as td
from tfrec_debias.evaluation.comparison import markdown_table

HELD_OUT, ORACLE_FOLDS = 0.15, 3
MISS_PENALTY = 20  # 2 / 0.1, which makes the score a proper one for 90% intervals
LEAST_RATE = 1e-6


@dataclass(frozen=True)
class Trial:
    """All that decides which labels a model sees."""

    cut: Cut
    seed: int
    clicks: str
    rows: int | None


@dataclass(frozen=True)
class Split:
    """The table with every label, and one entry of each array for each of its rows."""

    table: pd.DataFrame
    blocked: np.ndarray
    held_out: np.ndarray
    click_rate: np.ndarray  # if nothing were blocked
    clicked: np.ndarray

    @property
    def log(self) -> pd.DataFrame:
        label = self.table["label"] * self.clicked
        return self.table.assign(click=self.clicked.astype(int), label=label)[~self.held_out]


@cache
def read_table(name: str, rows: int | None) -> pd.DataFrame:
    table = pd.read_parquet(Path(os.environ["TFREC_DEBIAS_DATA"]) / "edges" / f"{name}.parquet")
    table = table.fillna(dict.fromkeys(features(table)["categorical"], "(missing)"))  # TargetEncoder refuses pd.NA
    return table.sample(rows, random_state=0, ignore_index=True) if rows and rows < len(table) else table


def features(table: pd.DataFrame) -> dict[str, list[str]]:
    columns = table.drop(columns="label")
    numeric = list(columns.select_dtypes("number"))
    return {"categorical": [name for name in columns if name not in numeric], "numeric": numeric}


def click_rates(table: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
    """A logistic model with a random effect of every feature. Nine rates in ten lie between about 0.15 and 0.85."""
    kinds, score = features(table), np.zeros(len(table))
    for name in kinds["numeric"]:
        score += random.normal() * np.sqrt(12) * table[name].rank(pct=True).fillna(0.5).to_numpy()
    for name in kinds["categorical"]:
        codes, values = pd.factorize(table[name], use_na_sentinel=False)
        score += random.normal(size=len(values))[codes]
    return expit((score - score.mean()) / score.std())


def split_table(trial: Trial) -> Split:
    table, random = read_table(trial.cut.table, trial.rows), np.random.default_rng(trial.seed)
    blocked = trial.cut.blocks(table)
    held_out = ~blocked & (random.random(len(table)) < HELD_OUT)
    rate = click_rates(table, random) if trial.clicks == "features" else np.ones(len(table))
    return Split(table, blocked, held_out, rate, ~blocked & (random.random(len(table)) < rate))


def trees(table: pd.DataFrame, seed: int) -> Pipeline:
    """The peer that a team would use. It takes the whole table, and reads only its features."""
    kinds = features(table)
    encoder = TargetEncoder(target_type="binary", cv=5)
    return make_pipeline(
        make_column_transformer((encoder, kinds["categorical"]), ("passthrough", kinds["numeric"])),
        HistGradientBoostingClassifier(learning_rate=0.07, max_iter=400, early_stopping=True, random_state=seed),
    )


def oracle_rates(table: pd.DataFrame) -> list[float]:
    """The same trees with every label, cross-validated."""
    np.random.seed(0)  # TargetEncoder shuffles with it
    folds = KFold(ORACLE_FOLDS, shuffle=True, random_state=0)
    return cross_val_predict(trees(table, 0), table, table["label"], cv=folds, method="predict_proba")[:, 1].tolist()


def losses(split: Split, rates: np.ndarray) -> dict[str, float]:
    label, rates = split.table["label"].to_numpy(), np.asarray(rates, float).clip(LEAST_RATE, 1 - LEAST_RATE)
    parts = {"past": split.blocked, "inside": split.held_out}
    return {name: float(log_loss(label[rows], rates[rows], labels=[0, 1])) for name, rows in parts.items()}


def score_trees(split: Split, seed: int) -> dict[str, float]:
    np.random.seed(seed)  # TargetEncoder shuffles with it
    labelled = split.table[split.clicked & ~split.held_out]
    return losses(split, trees(labelled, seed).fit(labelled, labelled["label"]).predict_proba(split.table)[:, 1])


def score_bands(model: td.Model, split: Split, cut: Cut) -> list[dict[str, float]]:
    """Each band's actual rate, for each click, beside the answer of `whatif`."""
    rows, clicks = split.table[split.blocked], split.click_rate[split.blocked]
    bands = cut.bands(rows)
    answers = model.whatif(rows.drop(columns="label").assign(band=bands.astype(str)), by="band")
    return [
        {"actual": float(np.average(rows["label"][bands == band], weights=clicks[bands == band]))}
        | {name: float(answers.loc[str(band), name]) for name in ("cvr", "cvr_lower", "cvr_upper")}
        for band in np.unique(bands)
    ]


def score_method(split: Split, trial: Trial, settings: dict[str, Any]) -> dict[str, Any]:
    roles = {"click": "click", "conversion": "label", **features(split.table)}
    started = time.perf_counter()
    with ablating(split.table) as ablation:
        model = td.fit(split.log, seed=trial.seed, verbose=False, **roles | settings)
    seconds = time.perf_counter() - started - ablation.own_seconds
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # these rows are out of range on purpose
        scores = model.predict(split.table.drop(columns="label"))
        bands = score_bands(model, split, trial.cut) if "lower" in scores else []
    rates = scores["cvr"].to_numpy(float)
    predicted, actual = rates[split.blocked].mean(), split.table["label"][split.blocked].mean()
    figures = {"predicted": predicted, "actual": actual, "seconds": seconds, "backtests": ablation.backtest_seconds}
    steps = {name: losses(split, each) for name, each in ablation.rates.items()}
    return losses(split, rates) | figures | {"bands": bands, "steps": steps}


def kept(folder: Path, key: Any, compute: Callable[[], Any], *, again: bool = False) -> Any:
    """What `compute` returns, from a file if an earlier call with this `key` left one."""
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.json"
    if again or not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps({"key": repr(key), "value": compute()}))
        unfinished.replace(path)
    return json.loads(path.read_text())["value"]


def interval_scores(bands: list[dict[str, float]]) -> dict[str, float]:
    """Sums over the bands, so that each band counts alike in a mean over cuts."""
    rates = np.reshape([[band[name] for name in ("actual", "cvr_lower", "cvr_upper")] for band in bands], (-1, 3))
    actual, lower, upper = logit(rates.clip(LEAST_RATE, 1 - LEAST_RATE)).T
    miss = np.abs(actual - actual.clip(lower, upper))
    return {"bands": len(bands), "covered": (miss == 0).sum(), "score": (upper - lower + MISS_PENALTY * miss).sum()}


def run_trial(trial: Trial, label: str, settings: dict[str, Any], out: Path, *, again: bool) -> list[dict[str, Any]]:
    """The figures of the served model, and then those of each step that leads to it."""
    split = split_table(trial)
    oracle = losses(split, kept(out / "oracle", (trial.cut.table, trial.rows), lambda: oracle_rates(split.table)))
    peer = kept(out / "trees", trial, lambda: score_trees(split, trial.seed))
    ours = kept(out / "methods", (trial, label, settings), lambda: score_method(split, trial, settings), again=again)

    def row(method: str, loss: dict[str, float]) -> dict[str, Any]:
        return {
            "method": method,
            "cut": str(trial.cut),
            "seed": trial.seed,
            "regret": loss["past"] / oracle["past"] - 1,
            "trees": peer["past"] / oracle["past"] - 1,
            "inside": loss["inside"] / peer["inside"] - 1,
        }

    served = {name: ours[name] for name in ("predicted", "actual", "seconds", "backtests")}
    steps = [row(f"{label}: {name}", loss) for name, loss in ours["steps"].items()]
    return [row(label, ours) | served | interval_scores(ours["bands"]), *steps]


def cells(trials: pd.DataFrame) -> dict[str, str]:
    """Means over the trials. The spread is that of the mean between seeds."""
    means, spread = trials.mean(numeric_only=True), trials.groupby("seed")["regret"].mean().std()
    bands, is_served = means["bands"], pd.notna(means["seconds"])
    return {
        "Regret": f"{means['regret']:.1%}" + (f" ± {100 * spread:.1f}" if pd.notna(spread) else ""),
        "Trees' regret": f"{means['trees']:.1%}",
        "Inside, against trees": f"{means['inside']:+.1%}",
        "Cover": f"{means['covered'] / bands:.2f}" if bands > 0 else "",
        "Score": f"{means['score'] / bands:.2f}" if bands > 0 else "",
        "Seconds": f"{means['seconds']:.0f}" if is_served else "",
        "Backtests add": f"{means['backtests'] / (means['seconds'] - means['backtests']):.0%}" if is_served else "",
    }


def print_rows(title: str, rows: list[dict[str, str]]) -> None:
    print(f"\n{title}\n\n{markdown_table([list(rows[0]), *(list(row.values()) for row in rows)])}")


def print_results(results: pd.DataFrame) -> None:
    """A table of cuts for each method, and one of the methods. Seeds are averaged first."""
    summary = []
    for label, trials in results.groupby("method", sort=False):
        cuts = trials.groupby("cut", sort=False).mean(numeric_only=True)
        if cuts["seconds"].notna().all():
            rows = [
                {"Cut": str(cut), "Actual rate": f"{each['actual']:.3f}", "Predicted": f"{each['predicted']:.3f}"}
                | cells(trials[trials["cut"] == cut])
                for cut, each in cuts.iterrows()
            ]
            print_rows(f"{label}, by cut", rows)
        means, gaps = cuts.mean(), cuts["regret"] - cuts["trees"]
        against_trees = {
            "Regret over trees'": f"{means['regret'] / means['trees']:.2f}" if means["trees"] > 0 else "",
            "Cuts ahead": f"{(gaps < 0).sum()} of {len(gaps)}",
            "Worst gap, points": f"{100 * gaps.max():+.1f}",
        }
        summary.append({"Method": str(label), **against_trees, **cells(trials)})
    print_rows("Means over the cuts", summary)


def labelled_settings(text: str) -> tuple[str, dict[str, Any]]:
    label, _, options = text.partition("=")
    try:
        settings = yaml.safe_load(options) if options else {}
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if not isinstance(settings, dict) or not (options or label == "default"):
        raise argparse.ArgumentTypeError(f"give `default`, or a label and a mapping as in '{label}={{method: ips}}'")
    return label, settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cuts", choices=CUTS, default="development")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="cuts whose name holds one of these")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", type=labelled_settings, action="append", metavar="LABEL=YAML")
    parser.add_argument("--clicks", choices=["all", "features"], default="all", help="what decides an open row's click")
    parser.add_argument("--rows", type=int, help="sample each table down to this many")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/edges"))
    parser.add_argument("--again", action="store_true", help="refit the methods; the trees and the oracle are kept")
    arguments = parser.parse_args()
    cuts = [cut for cut in CUTS[arguments.cuts] if any(text in str(cut) for text in arguments.only)]
    if not cuts or arguments.seeds < 1:
        parser.error("nothing to run: --only must match a cut, and --seeds be 1 or more")
    if not (Path(os.environ.get("TFREC_DEBIAS_DATA", os.devnull)) / "edges").is_dir():
        parser.error("set TFREC_DEBIAS_DATA to the folder that holds edges/")

    results = []
    for seed in range(arguments.seeds):
        for cut in cuts:
            trial = Trial(cut, seed, arguments.clicks, arguments.rows)
            for label, settings in arguments.method or [("default", {})]:
                row, *steps = run_trial(trial, label, settings, arguments.out, again=arguments.again)
                results += [*steps, row]
                print(f"{cut}, seed {seed}, {label}: regret {row['regret']:.1%}, trees {row['trees']:.1%}", flush=True)
    print_results(pd.DataFrame(results))


if __name__ == "__main__":
    main()
