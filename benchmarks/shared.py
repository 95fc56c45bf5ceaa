"""What the accuracy benchmarks have in common."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import parse_method
from tfrec_debias.features.table import encode_config
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.experiment import Experiment

TEACHER = parse_method("extradebias").teacher
BASELINES = {name: name for name in ("naive", "ips", "dr", "escm2-dr")}
ENSEMBLED = {"naive, ensembled": {"name": "naive", "members": TEACHER.members}}


def score_methods(
    folder: Path,
    methods: dict[str, Any],
    tables: Callable[[], tuple[pd.DataFrame, pd.DataFrame]],
    **settings: Any,
) -> dict[str, pd.DataFrame]:
    """Each method's scores of the test table. They are kept in `folder`, so an interrupted run continues.

    ExtraDebias also gives the scores of its `teacher alone`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [label for label in methods if not (folder / f"{label}.parquet").exists()]:
        train, test = tables()
        with closing(encode_config(to_config(train, settings))) as table:
            experiment = Experiment(table, Monitor(verbose=False))
            for label in missing:
                trained = experiment.train(parse_method(methods[label]))
                if label == "extradebias":
                    teacher = replace(
                        trained, scorer=replace(trained.scorer, predictor=trained.scorer.predictor.teacher)
                    )
                    pd.DataFrame(experiment.score(teacher, test)).to_parquet(folder / "teacher alone.parquet")
                pd.DataFrame(experiment.score(trained, test)).to_parquet(folder / f"{label}.parquet")
    labels = [name for label in methods for name in [*["teacher alone"] * (label == "extradebias"), label]]
    return {label: pd.read_parquet(folder / f"{label}.parquet") for label in labels}


def print_table(title: str, rows: list[dict[str, Any]], by: list[str], digits: int = 2) -> None:
    """A Markdown table of each column's mean and standard deviation over the seeds."""
    by_seed = pd.DataFrame(rows).groupby([*by, "seed"], sort=False).mean()
    groups = by_seed.groupby(by, sort=False)
    cells = groups.mean().map(f"{{:.{digits}f}}".format) + " ± " + groups.std().map(f"{{:.{digits}f}}".format)
    cells = cells.where(groups.mean().notna(), "").reset_index()
    print(f"\n{title}\n")
    for line in [cells.columns, ["---"] * cells.shape[1], *cells.to_numpy()]:
        print("| " + " | ".join(map(str, line)) + " |")
