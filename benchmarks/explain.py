"""How well `explain` recovers the simulator's true importances for `cvr`, and how long it takes.

python benchmarks/explain.py --seeds 1 2 3
"""

import argparse
import time

import numpy as np
import pandas as pd

import tfrec_debias as td
from tfrec_debias.datasets import simulator


def true_importances(world: simulator._World, rows: pd.DataFrame) -> pd.Series:
    """The mean size of each column's exact Shapley value in the true logit. Only taste joins two columns."""
    segment, cuisine = world.segment[rows["user_id"]], world.cuisine[rows["shop_id"]]
    taste = world.taste[segment, cuisine]
    of_segment, of_cuisine = world.taste[:, cuisine].mean(axis=1)[segment], world.taste[segment].mean(axis=0)[cuisine]
    terms = pd.DataFrame(
        {
            "distance_km": -0.12 * rows["distance_km"],
            "price": -0.6 * np.log(rows["price"]),
            "budget": 0.6 * np.log(rows["budget"]),
            "rating": 0.9 * rows["rating"],
            "ts": 0.4 * (rows["ts"] // 3600 % 24).isin([11, 12, 13, 18, 19, 20]),
            "user_id": world.appetite[rows["user_id"]],
            "shop_id": world.quality[rows["shop_id"]],
            "segment": (taste + of_segment - of_cuisine) / 2,
            "cuisine": (taste + of_cuisine - of_segment) / 2,
            "tier": 0.0,
            "noise": 0.0,
        }
    )
    return (terms - terms.mean()).abs().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--rows", type=int, default=60_000)
    options = parser.parse_args()
    size = {"users": options.rows // 100, "shops": options.rows // 500}
    settings = simulator.COLUMNS | {"numeric": [*simulator.COLUMNS["numeric"], "noise"], "refit": False}
    for seed in options.seeds:
        random = np.random.default_rng(seed)
        log, new = (
            simulator.simulate(rows, seed=seed, sample=sample, **size).assign(noise=random.normal(size=rows))
            for sample, rows in enumerate([options.rows, 1_000])
        )
        model = td.fit(log, seed=seed, verbose=False, **settings)
        started = time.perf_counter(), time.process_time()
        found = pd.Series(model.explain(new)["cvr"])
        seconds = time.perf_counter() - started[0], time.process_time() - started[1]
        truth = true_importances(simulator._World(*size.values(), 0.16, seed), new)
        print(pd.DataFrame({"found": found, "true": truth}).sort_values("found").round(3).T.to_string())
        print(
            f"seed {seed}: rank correlation {found.corr(truth, method='spearman'):.3f}; noise has the place "
            f"{list(found.index).index('noise') + 1} of {len(found)}; {seconds[0]:.1f} s, {seconds[1]:.1f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
