"""Coat with its side features: python pipelines/coat_features.py FOLDER

Held-out training ratings choose one configuration. It and the untuned default are then scored on the test ratings.
"""

import argparse
from pathlib import Path

import tfrec_debias as td

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/coat-features"))
    parser.add_argument("--trials", type=int, default=12, help="for each backbone")
    arguments = parser.parse_args()
    coat, out = td.datasets.load_coat(arguments.folder), arguments.out

    # ExtraDebias's teacher decides its ranking, and trains in a third of the time.
    teacher, search = coat.config().method.teacher, {"trials": arguments.trials, "seed": 100, "seeds": 4}
    searches = {b: td.tune(coat.config(backbone=b, method=teacher), out=out / b, **search) for b in ("dcn", "mf")}
    for backbone, tuned in searches.items():
        print(f"{backbone}: validation log loss {tuned.untuned_score:.4f} untuned, {tuned.score:.4f} tuned")
    backbone = min(searches, key=lambda name: searches[name].score)
    chosen = {"name": "extradebias", "teacher": searches[backbone].config.method}
    print(f"Chosen: {backbone}, teacher {chosen['teacher'].model_dump_json(exclude_none=True)}")

    for label, settings in {"chosen": {"backbone": backbone, "method": chosen}, "default": {}}.items():
        config = coat.config(**settings)
        print(td.compare(config, methods={label: config.method}, seed=1, seeds=5, out=out / label).to_markdown())
