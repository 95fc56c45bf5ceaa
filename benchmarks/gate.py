"""How often `export --test` stops a broken daily job, and a healthy one.

    python benchmarks/gate.py --clicked-only

Each day has a healthy job and a broken one, and each is offered in place of the day before's healthy model.
Worlds 0 and 1 served to develop the gate, and are not reported.
"""

import argparse
import shutil
import warnings
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import tfrec_debias as td
from tfrec_debias.datasets import simulator

FEATURES = ["distance_km", "price", "budget", "rating"]
SETTINGS = simulator.COLUMNS | {"method": "naive", "refit": False, "verbose": False}
LAYERS = {
    "Verdict": "verdict",
    "no skill on": "test table's skill",
    "clearly worse": "test table",
    "looks broken": "log",
}


def shuffled(log, random):
    return log.assign(ordered=log.groupby("clicked")["ordered"].transform(random.permutation))


def shifted(log, random):
    """Each click gets the conversion of the click before it."""
    return log.assign(ordered=log.groupby("clicked")["ordered"].transform(np.roll, 1))


def dead(log, random):
    name = random.choice([*FEATURES, "segment", "cuisine", "shop_id"])
    return log.assign(**{name: random.choice([0.0, np.nan]) if name in FEATURES else ""})


def unit(log, random):
    name = random.choice(FEATURES)
    return log.assign(**{name: log[name] * random.choice([1 / 1.609, 0.01, 2, 100, 1000])})


def leak(log, random):
    """An order moves a feature by a half to one and a half of its standard deviation."""
    name = random.choice(FEATURES)
    return log.assign(**{name: log[name] + random.uniform(0.5, 1.5) * log[name].std() * log["ordered"]})


def half_lost(log, random):
    return log.assign(ordered=log["ordered"] * (random.random(len(log)) < 0.5))


def day_of(world: int, day: int, rows: int, clicked_only: bool) -> pd.DataFrame:
    """The rates and the prices wander from day to day, as they do in a healthy log."""
    ctr, cvr, price = np.exp(np.random.default_rng([world, day]).normal(0, 0.05, 3))
    log = simulator.simulate(rows, seed=world, sample=day, users=200, shops=50, ctr=0.3 * ctr, cvr=0.2 * cvr)
    return log.assign(price=log["price"] * price)[log["clicked"] >= clicked_only]


def offer(model: td.Model, live: td.Model, test: pd.DataFrame) -> str:
    """Returns the parts of the gate that stopped the model."""
    with TemporaryDirectory() as base:
        shutil.copytree(live.path / "saved_model", Path(base) / "1")
        try:
            model.export(base, test=test)
        except td.TrainingError as error:
            return ", ".join(layer for words, layer in LAYERS.items() if words in str(error))
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, nargs="+", default=[2, 3, 4, 5, 6])
    parser.add_argument("--days", type=int, default=10)
    parser.add_argument("--rows", type=int, default=12_000)
    parser.add_argument("--clicked-only", action="store_true", help="Drop the other rows, which halves the time.")
    options, jobs, faults = parser.parse_args(), [], cycle([shuffled, shifted, dead, unit, leak, half_lost])
    warnings.simplefilter("ignore", td.DataWarning)
    for world in options.worlds:
        live = td.fit(day_of(world, 0, options.rows, options.clicked_only), **SETTINGS)
        for day in range(1, options.days + 1):
            whole, fault = day_of(world, day, options.rows * 4 // 3, options.clicked_only), next(faults)
            end = len(whole) * 3 // 4
            broken, random = (
                fault(whole, np.random.default_rng([world, day, 1])),
                np.random.default_rng([world, day, 2]),
            )
            # Half of the faults reach the test table too, which then cannot show them.
            tests = {"clean": whole[end:], "broken": broken[end:]}
            for name, log, test in ((fault.__name__, broken, random.choice(list(tests))), ("healthy", whole, "clean")):
                try:
                    model = td.fit(log[:end], seed=day, **SETTINGS)
                    stopped = offer(model, live, tests[test])
                except td.InputError:
                    stopped = "training"
                jobs.append({"job": name, "test table": test, "stopped": bool(stopped)})
                print(f"world {world}, day {day}, {name}, {test} test table: {stopped or 'published'}", flush=True)
            live = model
    print(pd.DataFrame(jobs).groupby("job")["stopped"].agg(["size", "sum"]))


if __name__ == "__main__":
    main()
