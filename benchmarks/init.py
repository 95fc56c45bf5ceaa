"""How much AUC the config from `init` loses against one that was written with the truth in hand.

    python benchmarks/init.py [--kuairand FOLDER] [--seeds 3]

Both train `naive` without a refit, and are scored on the same validation rows. Where the two configs have the same
features, their AUCs are equal by construction, so nothing is trained.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from layouts import LAYOUTS, Layout, World

import tfrec_debias as td
from tfrec_debias.config.loading import read_yaml
from tfrec_debias.workflows.init import guess_config

ROWS = 30_000


def kuairand(folder: Path) -> Layout:
    truth = read_yaml(Path(__file__).parents[1] / "pipelines/kuairand.yaml")
    joins = [join | {"table": folder / Path(join["table"]).name} for join in truth["data"]["join"]]
    tables = [folder / Path(truth["data"].pop("train")).name, *(join["table"] for join in joins)]
    return Layout(tables, truth["data"] | {"join": joins}, truth["features"])


def configs(layout: Layout, folder: Path) -> tuple[td.Config, td.Config]:
    (path := folder / "config.yaml").write_text(guess_config(layout.tables, path, answers=layout.answers))
    return td.Config.load(path), td.Config(data={"train": layout.tables[0], **layout.data}, features=layout.features)


def aucs(config: td.Config, seed: int) -> dict[str, float]:
    scores = td.fit(config, method="naive", refit=False, seed=seed, verbose=False).metrics["validation"]
    target = config.data.target
    wanted = {"ctr": "shown"} | {target.output: target.observed_rows}
    return {output: scores[output][rows]["auc"] for output, rows in wanted.items() if rows in scores.get(output, ())}


def report(name: str, guessed: td.Config, truth: td.Config, seeds: range) -> None:
    if guessed.features == truth.features:
        print(f"{name}: the same features", flush=True)
        return
    pairs = [(aucs(guessed, seed), aucs(truth, seed)) for seed in seeds]
    for output in pairs[0][0]:
        of_init, of_truth = np.array([[each[output] for each in pair] for pair in pairs]).T
        print(f"{name}, {output}: init {of_init.round(4)}, truth {of_truth.round(4)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kuairand", type=Path, help="The folder of KuaiRand-Pure's files.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name, make in LAYOUTS.items():
        for seed in range(10, 10 + arguments.seeds):
            with TemporaryDirectory() as scratch:
                layout = make(Path(scratch), World(ROWS, seed))
                report(f"{name}, seed {seed}", *configs(layout, Path(scratch)), range(1))
    if arguments.kuairand:
        with TemporaryDirectory() as scratch:
            report("kuairand", *configs(kuairand(arguments.kuairand), Path(scratch)), range(arguments.seeds))
