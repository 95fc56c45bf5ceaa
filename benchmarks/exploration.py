"""What explored labels are worth: python benchmarks/exploration.py {development,report,simulator,thin,coat}

development, report  Draws labels from the blocked rows of edges.py's cuts. Choose settings on the first only.
simulator            Draws clicks in worlds that change at the edge.
thin                 Finds the region when some of it is shown, and the model is not told.
coat                 Corrects a model of Coat's self-selected ratings with a uniform slice.

Each model is trained once and corrected for each draw. That equals training again, since the networks never see
explored rows. The tables are read from $TFREC_DEBIAS_DATA.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
from edge_cuts import CUTS, Cut
from edges import Trial, features, kept, oracle_rates, split_table
from sklearn.metrics import roc_auc_score

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.allocation import Allocation
from tfrec_debias.evaluation.metrics import Z_90, cross_entropy
from tfrec_debias.evaluation.ranking import recall_and_ndcg
from tfrec_debias.features.table import encode_config
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.scoring.explore import explore
from tfrec_debias.workflows.scoring.whatif import whatif
from tfrec_debias.workflows.training.rehearsal import Rehearsal
from tfrec_debias.workflows.training.training_run import TrainingRun

LABELS, DRAWS, PLANNED = (30, 100, 300, 1_000), 20, 300
OUT = Path("runs/benchmarks/exploration")
Row = dict[str, Any]


def start(config: td.Config) -> TrainingRun:
    return TrainingRun.start(encode_config(config), Monitor(verbose=False))


def remembering(function: Callable[[Any], Any], key: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Each draw scores the same blocked rows again, with the same networks."""
    results = {}

    def call(rows: Any) -> Any:
        if (found := key(rows)) not in results:
            results[found] = function(rows)
        return results[found]

    return call


def rehearse(config: td.Config) -> Rehearsal:
    run = start(config)
    plain = Rehearsal(run.table, run.train(config.method).scorer)

    def of_features(features: Any) -> int:
        return hash(np.asarray(features["ids"]).tobytes() + np.asarray(features["dense"]).tobytes())

    def of_table(table: pa.Table) -> int:
        return hash(
            (len(table), *(bytes(part) for column in table.columns for part in column.chunk(0).buffers() if part))
        )

    class Remembering(Rehearsal):
        encoded = staticmethod(remembering(plain.encoded, of_table))

    networks = {name: getattr(plain.model, name) for name in ("student", "clicks", "propensity")}
    networks = {name: remembering(network, of_features) for name, network in networks.items() if network}
    return Remembering(
        run.table,
        replace(plain.scorer, predictor=replace(plain.model, **networks), observed=networks.get("propensity")),
    )


def intervals(model: Rehearsal, blocked: pd.DataFrame) -> pd.DataFrame:
    return whatif(model.pairs("band"), blocked, [])


def plan_against_uniform(model: Rehearsal, blocked: pd.DataFrame, budget: int, truth: pd.Series) -> Row:
    """Explores by the plan, and finds how many impressions give every band the same margin in other ways."""

    def planned(margin: float) -> Any:
        return explore(model.pairs("band"), blocked, [], impressions=budget, margin=margin, keys=(), salt="")

    def widest(bands: pd.DataFrame, ends: str) -> float:
        return float(((bands[f"{ends}_upper"] - bands[f"{ends}_lower"]) / 2 / bands["cvr"]).max())

    plan, margins, covered = planned(1), [], []
    chance, data = plan.rows["explore_probability"].to_numpy(), model.table.config.data
    for draw in range(DRAWS):
        shown = np.random.default_rng([draw, 1]).random(len(blocked)) < chance
        bands = intervals(model.after(blocked[shown], chance[shown], blocked), blocked)[:-1]
        margins.append(widest(bands, "cvr"))
        covered.append(truth.between(bands["cvr_lower"][truth.index], bands["cvr_upper"][truth.index]).mean())
    clicks = blocked.groupby("band")[data.click].sum() / len(blocked)
    plain = (Z_90**2 * (1 - truth) / truth / np.mean(margins) ** 2 / clicks).max()
    with patch.object(Allocation, "probabilities", lambda self, n: np.full(len(self.views), n / self.views.sum())):
        uniform = planned(expected := widest(plan.groups, "then")).needed
    figures = {"margin": np.mean(margins), "expected margin": expected, "cover": np.mean(covered)}
    return figures | {
        "of uniform without the model": budget / plain,
        "of uniform with it": budget / (uniform or np.nan),
    }


def on_cut(cut: Cut) -> dict[str, Any]:
    split = split_table(Trial(cut, 0, "all", None))
    oracle = np.array(kept(OUT / "oracle", (cut.table, None), lambda: oracle_rates(split.table)))[split.blocked]
    model = rehearse(to_config(split.log, {"click": "click", "conversion": "label", **features(split.table)}))
    blocked = split.table[split.blocked].assign(click=1, band=cut.bands(split.table[split.blocked]).astype(str))
    label, truth, rows = blocked["label"].to_numpy(), blocked.groupby("band")["label"].mean(), []
    for draw in range(DRAWS):
        order = np.random.default_rng(draw).integers(len(blocked), size=max(LABELS))
        unseen = np.setdiff1d(np.arange(len(blocked)), order)
        for count in LABELS if draw else (0, *LABELS):
            corrected = model.after(blocked.iloc[order[:count]], np.ones(count), blocked) if count else model
            bands, rates = intervals(corrected, blocked), corrected.rates(blocked)
            losses = [cross_entropy(label, each)[unseen].mean() for each in (rates, oracle)]
            covered = truth.between(bands["cvr_lower"][truth.index], bands["cvr_upper"][truth.index]).mean()
            # The squared error of a plain mean of n labels is 1 / n in this unit.
            error = (rates.mean() - label.mean()) ** 2 / label.var()
            rows.append({"labels": count, "error": float(error), "regret": losses[0] / losses[1] - 1, "cover": covered})
    return {"draws": rows, "plan": plan_against_uniform(model, blocked, PLANNED, truth)}


def cuts(name: str, shard: slice) -> None:
    results = {str(cut): kept(OUT / "cuts", cut, lambda cut=cut: on_cut(cut)) for cut in CUTS[name][shard]}
    draws = pd.concat({cut: pd.DataFrame(each["draws"]) for cut, each in results.items()}, names=["cut"])
    by_cut = draws.groupby(["cut", "labels"], sort=False).mean()
    summary = by_cut.groupby("labels").mean()
    summary["worth"], summary["median worth"] = 1 / summary["error"], 1 / by_cut["error"].groupby("labels").median()
    rises = by_cut["regret"].unstack().sort_index(axis=1).diff(axis=1)
    summary["cuts whose regret rose"], summary["largest rise"] = (rises > 0).sum(), rises.max()
    plans = pd.DataFrame({cut: each["plan"] for cut, each in results.items()}).T
    print((1 / by_cut["error"]).unstack().round(), summary, plans, plans.mean(), sep="\n\n")


def worlds() -> None:
    size = {"users": 1_200, "shops": 240}
    model, rows = rehearse(to_config(simulator.simulate(120_000, **size), simulator.COLUMNS)), []
    # These worlds differ only past 10 km, where the log has no click, so they share the model.
    for world, change in {
        "cliff": {"price_cliff": True},
        "reversal": {"beyond_radius": "reverses"},
        "usual": {},
    }.items():
        pool = simulator.simulate(600_000, sample=1, leak=1, **size, **change).query("blocked")
        far = pd.qcut(pool["distance_km"].where(pool["distance_km"] > 10), 3, labels=False)
        pool["band"] = far.map("{:.0f}".format).where(far.notna(), "policy")
        blocked, sample = pool[:10_000], pool[10_000:]
        truth = np.average(blocked["true_cvr"], weights=blocked["true_ctr"])
        for clicks, draw in [(0, 0), *((clicks, draw) for clicks in (300, 3_000) for draw in range(DRAWS))]:
            shown = sample.sample(frac=1, random_state=draw)
            shown = shown[shown["clicked"].cumsum() <= clicks]
            total = intervals(model.after(shown, np.ones(len(shown)), blocked) if clicks else model, blocked).iloc[-1]
            ratio, covered = total["cvr"] / truth, total["cvr_lower"] <= truth <= total["cvr_upper"]
            rows.append(
                {"world": world, "clicks": clicks, "ratio": ratio, "near": 0.8 <= ratio <= 1.25, "cover": covered}
            )
    print(pd.DataFrame(rows).groupby(["world", "clicks"]).agg(["mean", "std"]))
    pool = pool[:30_000]
    truth = (pool["true_cvr"] * pool["true_ctr"]).groupby(pool["band"]).sum() / pool.groupby("band")["true_ctr"].sum()
    print(plan_against_uniform(model, pool, 5_000, truth))


def thin() -> Iterator[Row]:
    for leak in (0.005, 0.02, 0.05):
        for seed in range(3):
            log = simulator.simulate(120_000, seed=seed, leak=leak, price_cliff=True)
            run = start(to_config(log, simulator.COLUMNS))
            flagged = run.propensities().in_region(run.data.features.take(np.arange(len(log)))).numpy()
            yield {
                "explored": leak,
                "recall": flagged[log["blocked"]].mean(),
                "precision": log["blocked"][flagged].mean(),
            }


def coat() -> Iterator[Row]:
    """Li et al.'s protocol (WWW 2023): of the random ratings, 5% train, 5% are left for validation and 90% test."""
    ratings = td.datasets.load_coat(Path(os.environ["TFREC_DEBIAS_DATA"]) / "coat", threshold=4)
    for side_features in (False, True):
        for seed in range(2):
            model = rehearse(ratings.config(side_features=side_features, seed=seed, test=None))
            for draw in range(DRAWS // 2):
                random = ratings.test.sample(frac=1, random_state=DRAWS * seed + draw)
                shown, test = random[: len(random) // 20], random[len(random) // 10 :]
                label, user = test["liked"].to_numpy(), test["user_id"].to_numpy()
                for has_slice in (False, True):
                    rates = (model.after(shown, np.ones(len(shown)), test) if has_slice else model).rates(test)
                    _, ndcg = recall_and_ndcg(label, rates, user, k=5, users_without_positives="drop")
                    figures = {"AUC": roc_auc_score(label, rates), "NDCG@5 of users with a like": ndcg}
                    figures["NDCG@5, others as 0"] = ndcg * test.groupby("user_id")["liked"].any().mean()
                    yield {"side features": side_features, "slice": has_slice, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=[*CUTS, "simulator", "thin", "coat"])
    parser.add_argument("--every", type=int, default=1, help="take only every so many cuts")
    arguments = parser.parse_args()
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.precision", 4)
    if arguments.part in CUTS:
        cuts(arguments.part, slice(None, None, arguments.every))
    elif arguments.part == "simulator":
        worlds()
    elif arguments.part == "thin":
        print(pd.DataFrame(thin()).groupby("explored").agg(["mean", "min"]))
    else:
        print(pd.DataFrame(coat()).groupby(["side features", "slice"]).agg(["mean", "std"]))


if __name__ == "__main__":
    main()
