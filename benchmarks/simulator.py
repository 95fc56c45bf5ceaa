"""Methods against the simulator's true rates: python benchmarks/simulator.py"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from shared import TEACHER, TRIALS, print_table, score_methods, tune_baselines, tuned_baselines

from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.metrics import interval_score
from tfrec_debias.evaluation.truth import excess_log_loss

ROWS, OTHER_WORLD_ROWS, TEST_ROWS = 300_000, 120_000, 100_000
SIZE = {"users": 3_000, "shops": 600}
BASELINES, TUNING_SEED = ["naive", "ips", "dr", "esmm", "escm2-dr"], 100
OURS = {"teacher alone": TEACHER, "extradebias": "extradebias"}
ABLATIONS = {
    "extradebias, midpoint": {"name": "extradebias", "center": "midpoint", "trend": False},
    "extradebias-paper": {"name": "extradebias-paper", "percentile": 16},
}
# These differ from the default world only where nothing is observed, so they share its models.
BEYOND = {
    "flattens": {"beyond_radius": "flattens"},
    "reverses": {"beyond_radius": "reverses"},
    "price cliff": {"price_cliff": True},
}
HARDER = {
    "saturates": {"distance_effect": "saturates"},
    "turns": {"distance_effect": "turns"},
    "skewed": {"skewed": True},
    "leaks": {"leak": 0.002},
    "ids only": {},
    "0.5% CVR": {"cvr": 0.005},
    "1% CTR": {"ctr": 0.01},
    "1% blocked": {"blocked_share": 0.01},
    "40% blocked": {"blocked_share": 0.4},
}
IDS_ONLY = {"categorical": ["user_id", "shop_id"], "numeric": [], "calendar": []}


def new_rows(seed: int, **world: Any) -> pd.DataFrame:
    return simulator.simulate(TEST_ROWS, seed=seed, sample=1, **SIZE, **world)


def run(
    folder: Path, methods: dict[str, Any], seed: int, columns: dict[str, Any], **world: Any
) -> dict[str, pd.DataFrame]:
    log = simulator.simulate(ROWS if folder.name == "default" else OTHER_WORLD_ROWS, seed=seed, **SIZE, **world)
    return score_methods(folder / str(seed), methods, log, new_rows(seed, **world), seed, **simulator.COLUMNS | columns)


def bands(test: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    km = test["distance_km"]
    yield "region", test["blocked"]
    yield "policy", test["blocked"] & (km <= 10)
    yield "10-12 km", km.between(10, 12, "right")
    yield "12-15 km", km.between(12, 15, "right")
    yield "15+ km", km > 15


def ratio(scores: pd.DataFrame, test: pd.DataFrame, rows: pd.Series) -> float:
    return scores["cvr"][rows].mean() / test["true_cvr"][rows].mean()


def excess(scores: pd.DataFrame, test: pd.DataFrame, rows: pd.Series) -> float:
    return 1000 * excess_log_loss(scores["cvr"][rows].to_numpy(), test["true_cvr"][rows].to_numpy())


def covered(scores: pd.DataFrame, test: pd.DataFrame, rows: pd.Series) -> float:
    return test["true_cvr"].between(scores["lower"], scores["upper"])[rows].mean()


def detection(scores: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    flagged = scores["extrapolated"] == 1
    return {"recall": flagged[test["blocked"]].mean(), "precision": test["blocked"][flagged].mean()}


def intervals(scores: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """Both rivals are fitted to the true rates, which no model sees."""
    scores, true = scores[test["blocked"]], test["true_cvr"][test["blocked"]].to_numpy()
    constant = interval_score(true, *np.quantile(true, [0.05, 0.95]))
    center = logit(scores["cvr"].to_numpy())
    shifted = min(interval_score(true, expit(center - gap), expit(center + gap)) for gap in np.arange(0.1, 3, 0.02))
    ours = interval_score(true, scores["lower"].to_numpy(), scores["upper"].to_numpy())
    return {"score / constant interval's": ours / constant, "score / constant logit's": ours / shifted}


def main(out: Path, seeds: list[int], tune: int | None) -> None:
    if tune is not None:
        log = simulator.simulate(ROWS // 2, seed=TUNING_SEED, **SIZE)
        tune_baselines("simulator", BASELINES, log, out / "tuning", tune, **simulator.COLUMNS)
        return
    baselines = tuned_baselines("simulator")
    pair = {"naive": baselines["naive"], "extradebias": "extradebias"}
    methods, bounds, worlds, unblocked = [], [], [], []
    for seed in seeds:
        test, default = new_rows(seed), run(out / "default", baselines | OURS | ABLATIONS, seed, {})
        for label, scores in default.items():
            losses = {
                "excess, shown": excess(scores, test, ~test["blocked"]),
                "excess, region": excess(scores, test, test["blocked"]),
            }
            methods.append(
                {
                    "method": label,
                    "seed": seed,
                    **losses,
                    **{band: ratio(scores, test, rows) for band, rows in bands(test)},
                }
            )
        ours = default["extradebias"]
        coverage = {band: covered(ours, test, rows) for band, rows in bands(test)}
        bounds.append({"method": "extradebias", "seed": seed, **coverage, **intervals(ours, test)})

        for name, world in {"default": {}, **BEYOND, **HARDER}.items():
            test = new_rows(seed, **world)
            results = (
                run(out / name, pair, seed, IDS_ONLY if name == "ids only" else {}, **world)
                if name in HARDER
                else default
            )
            ours, region = results["extradebias"], test["blocked"]
            worlds.append(
                {
                    "world": name,
                    "seed": seed,
                    **detection(ours, test),
                    "predicted / true": ratio(ours, test, region),
                    "coverage": covered(ours, test, region),
                    **{f"excess, {label}": excess(results[label], test, region) for label in pair},
                }
            )

        test = new_rows(seed, blocked_share=0)
        results = run(out / "nothing blocked", OURS, seed, {}, blocked_share=0)
        for label, scores in results.items():
            flagged = 100 * scores["extrapolated"].mean() if "extrapolated" in scores else np.nan
            unblocked.append(
                {
                    "method": label,
                    "seed": seed,
                    "excess": excess(scores, test, ~test["blocked"]),
                    "flagged, %": flagged,
                }
            )

    print_table("Excess log loss x 1000, and predicted / true by band", methods, ["method"])
    print_table("Coverage by band, and the interval score", bounds, ["method"])
    print_table("Inside the region of each world", worlds, ["world"])
    print_table("Nothing blocked", unblocked, ["method"], digits=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/simulator"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument(
        "--tune", type=int, nargs="?", const=TRIALS, metavar="TRIALS", help="only renew the baselines' saved settings"
    )
    main(**vars(parser.parse_args()))
