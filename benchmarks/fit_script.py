"""pipelines/extradebias_fit.py against `td.fit`, in the simulator's region: python benchmarks/fit_script.py"""

import argparse
import runpy
import tempfile
from pathlib import Path

from shared import print_table
from simulator import OTHER_WORLD_ROWS, SIZE, excess, new_rows, ratio

import tfrec_debias as td
from tfrec_debias.datasets import simulator


def main(seeds: list[int]) -> None:
    script, rows = runpy.run_path(str(Path(__file__).parents[1] / "pipelines/extradebias_fit.py")), []
    for seed in seeds:
        log, test = simulator.simulate(OTHER_WORLD_ROWS, seed=seed, **SIZE), new_rows(seed)
        with tempfile.TemporaryDirectory() as folder:
            models = {
                "the fit script": td.load(script["train"](script["dataset"](log), folder)),
                "td.fit": td.fit(log, seed=seed, verbose=False, **simulator.COLUMNS),
            }
        for name, model in models.items():
            scores, region = model.predict(test), test["blocked"]
            figures = {"excess, shown": excess(scores, test, ~region), "excess, region": excess(scores, test, region)}
            rows.append({"model": name, "seed": seed, **figures, "predicted / true": ratio(scores, test, region)})
    print_table("Excess log loss x 1000", rows, ["model"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    main(**vars(parser.parse_args()))
