"""Coat with its side features: python pipelines/coat_features.py FOLDER

Held-out training ratings choose one configuration. It and the untuned default are then scored on the test ratings.
"""

import argparse
from pathlib import Path

import tfrec_debias as td
from tfrec_debias.cli import plain_messages


def main(folder, out, trials):
    coat, searches, losses = td.datasets.load_coat(folder), {}, {}
    for backbone in ("dcn", "mf"):
        # ExtraDebias's teacher decides its ranking, and trains in a third of the time.
        config = coat.config(backbone=backbone, method=coat.config().method.teacher, test=None, seed=100)
        searches[backbone] = td.tune(config, trials=trials, seeds=4, out=out / backbone).config
        # Each backbone has its own propensities, so only the unweighted loss can compare the two.
        check = td.compare(searches[backbone], methods="ips", seeds=4, out=out / f"{backbone}-validation")
        losses[backbone] = check.tables["cvr on validation rows: rated"]["ips"]["log_loss"].mean
    backbone = min(losses, key=losses.get)
    teacher = searches[backbone].method
    print(f"Validation log loss: {losses}\nChosen: {backbone}, teacher {teacher.model_dump_json(exclude_none=True)}")

    chosen = coat.config(backbone=backbone, method={"name": "extradebias", "teacher": teacher})
    for label, config in {"chosen": chosen, "default": coat.config()}.items():
        print(td.compare(config, methods={label: config.method}, seed=1, seeds=5, out=out / label).to_markdown())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/coat-features"))
    parser.add_argument("--trials", type=int, default=10, help="for each backbone")
    with plain_messages():
        main(**vars(parser.parse_args()))
