"""Sequences and vectors: python benchmarks/histories.py simulator | kuairand FOLDER [--rechub PYTHON] | stack FOLDER"""

import argparse
import subprocess
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr
from shared import print_table, tuned_baselines
from sklearn.metrics import log_loss, roc_auc_score

import tfrec_debias as td
from tfrec_debias.datasets import browsing, kuairand
from tfrec_debias.workflows.evaluating.labelled import Labelled, stack

VALIDATION_DATE, LENGTH = 20220504, 20
CLICKS = {**kuairand.COLUMNS, "conversion": None}
FORMS = {
    "no history": {},
    "unordered lists": {"multi_valued": [*CLICKS["multi_valued"], *kuairand.SEQUENCES]},
    "sequences": {"sequence": kuairand.SEQUENCES},
}
NO_ORDER = {"mood": 0, "craving": 0}
RECHUB_RATES = (0.001, 0.003, 0.01)
Row = dict[str, Any]


def simulated(seed: int) -> Iterator[Row]:
    """The true rates without the order's effects are about the best that a model of unordered lists could give."""
    world = {"seed": seed, "users": 600, "shops": 120}
    log = td.datasets.simulate_browsing(60_000, **world)
    new, blind = (td.datasets.simulate_browsing(20_000, sample=1, **world, **each) for each in ({}, NO_ORDER))
    scores = td.fit(log, **browsing.COLUMNS, shown="shown", seed=seed, verbose=False).predict(new)
    for rates in (new, blind):
        rates["true_ctcvr"] = rates["true_ctr"] * rates["true_cvr"]
    for name in ("cvr", "ctr", "ctcvr"):
        true, row = new[f"true_{name}"], {"output": name, "seed": seed}
        row["predicted / true"] = scores[name].mean() / true.mean()
        for label, rates in {"excess log loss": scores[name], "truth without order": blind[f"true_{name}"]}.items():
            row[label] = (rel_entr(true, rates) + rel_entr(1 - true, 1 - rates)).mean()
        yield row


def split(folder: Path) -> list[pd.DataFrame]:
    log = kuairand.with_histories(kuairand.with_behaviour(kuairand.load_kuairand(folder)), length=LENGTH)
    return [log.query(f"date {sign} {VALIDATION_DATE}") for sign in ("<", "==", ">")]


def measured(model: str, seed: int, test: pd.DataFrame, rates: Any) -> Row:
    label = test["is_click"]
    return {"model": model, "seed": seed, "AUC": roc_auc_score(label, rates), "log loss": log_loss(label, rates)}


def ours(parts: list[pd.DataFrame], seed: int) -> Iterator[Row]:
    train, validation, test = parts
    for form, features in FORMS.items():
        model = td.fit(train, validation=validation, **CLICKS | features, refit=False, seed=seed, verbose=False)
        yield measured(f"DCN, {form}", seed, test, model.predict(test)["ctr"])


def write_for_rechub(parts: list[pd.DataFrame], path: Path) -> None:
    """It gets our encoder's ids and numbers, with 0 for padding, but not the sequences' summaries."""
    with closing(td.features.encode(parts[0], validation=parts[1], **CLICKS | FORMS["sequences"])) as table:
        layout, tested, held_out = table.encoder.layout, Labelled.encode(table, parts[2]), table.log.validation
        ids, dense = stack([table.cache.take(np.arange(len(held_out))), *tested.batches]).values()
        label = np.append(table.log.outcomes.label, tested.outcomes.label)
    columns = {f"number {at}": dense[:, at] for at in range(layout.dense_width - len(layout.computed))}
    for index, field in enumerate(layout.fields):
        levels = (ids[:, layout.slots_of(index)] - layout.first_rows[index] + 1).clip(0)
        columns[field.name] = levels if field.is_list else levels[:, 0]
    names, sizes = zip(*((field.name, field.rows + 1) for field in layout.fields), strict=True)
    about = {"names": names, "sizes": sizes, "item": CLICKS["item"], "sequences": list(kuairand.SEQUENCES)}
    np.savez(path, label=label, part=np.append(held_out, [2] * len(parts[2])), **about, **columns)


def theirs(parts: list[pd.DataFrame], seeds: range, python: Path) -> Iterator[Row]:
    """The validation day chooses the learning rate, on the first seed."""
    with TemporaryDirectory() as folder:
        write_for_rechub(parts, Path(folder, "rows.npz"))

        @cache
        def run(seed: int, rate: float) -> dict[str, np.ndarray]:
            script = Path(__file__).with_name("rechub_din.py")
            subprocess.run([python, "-I", script, folder, str(seed), str(rate)], check=True)
            return dict(np.load(Path(folder, "result.npz")))

        rate = min(RECHUB_RATES, key=lambda rate: float(run(seeds[0], rate)["validation_loss"]))
        for seed in seeds:
            yield measured(f"torch-rechub DIN, learning rate {rate}", seed, parts[2], run(seed, rate)["rates"])


def compare_stack(parts: list[pd.DataFrame], seeds: range, out: Path) -> None:
    """The features and the tuned settings of kuairand_clicks.py, and the sequences for every method."""
    from kuairand_clicks import SETTINGS

    bases = tuned_baselines("kuairand-clicks")
    methods = {**bases, "stack": {"name": "stack", "bases": list(bases.values())}}
    settings = SETTINGS | FORMS["sequences"] | {"numeric": SETTINGS["numeric"] + kuairand.BEHAVIOUR, "seed": seeds[0]}
    tables = {"validation": parts[1], "test": parts[2]}
    print(td.compare(parts[0], **tables, methods=methods, seeds=len(seeds), out=out, **settings).to_markdown())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["simulator", "kuairand", "stack"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rechub", type=Path, help="the Python of an environment with torch-rechub")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/histories"))
    given = parser.parse_args()
    seeds = range(1, given.seeds + 1)
    if given.part == "simulator":
        print_table("Simulator", [row for seed in seeds for row in simulated(seed)], ["output"], 4)
    elif given.part == "stack":
        compare_stack(split(given.folder), seeds, given.out)
    else:
        parts = split(given.folder)
        print_table("KuaiRand", [row for seed in seeds for row in ours(parts, seed)], ["model"], 4)
        if given.rechub:
            print_table("KuaiRand", list(theirs(parts, seeds, given.rechub)), ["model"], 4)
