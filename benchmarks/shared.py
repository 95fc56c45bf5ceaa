"""What the accuracy benchmarks have in common."""

from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import tfrec_debias as td
from tfrec_debias.config.methods import parse_method
from tfrec_debias.evaluation.comparison import markdown_table
from tfrec_debias.workflows.studies.compare import METHODS_FILE, result_path

SETTINGS = Path(__file__).with_name("settings")
TEACHER = parse_method("extradebias").teacher
TRIALS = 24
TUNING = {"validation_share": 0.25, "patience": 1, "max_epochs": 4}  # steadier scores, and quicker trials


def tune_baselines(
    name: str, baselines: list[str], log: pd.DataFrame, out: Path, trials: int, peer: str = "", **settings: Any
) -> None:
    """Saves each baseline's best settings, and an ensemble of the best baseline that is as large as the teacher.

    Without `trials`, the saved settings stand for the search's result. A `peer` gets an ensemble too.
    """
    if trials:
        td.compare(log, methods=baselines, trials=trials, seeds=1, out=out / "search", **TUNING, **settings)
    tuned = yaml.safe_load((out / "search" / METHODS_FILE).read_bytes()) if trials else tuned_baselines(name)
    # The search flatters its winner, so that must beat the defaults again on other seeds.
    rivals = {method: {"name": method} for method in baselines} | {f"{each}, tuned": tuned[each] for each in baselines}
    comparison = td.compare(log, methods=rivals, seed=101, seeds=2, out=out / "choice", **TUNING, **settings)
    losses = {label: row["log_loss"].mean for label, row in next(iter(comparison.tables.values())).items()}
    winners = {method: min(method, f"{method}, tuned", key=losses.__getitem__) for method in baselines}
    best = min(baselines, key=lambda method: losses[winners[method]])
    chosen = {method: rivals[label] for method, label in winners.items()}
    ensembles = {f"{each}, ensembled": chosen[each] | {"members": TEACHER.members} for each in (best, peer or best)}
    save_tuned(name, chosen | ensembles)


def save_tuned(name: str, tuned: dict[str, Any]) -> None:
    (SETTINGS / f"{name}.yaml").write_text(yaml.safe_dump(tuned, sort_keys=False, default_flow_style=None, width=200))


def tuned_baselines(name: str) -> dict[str, Any]:
    return yaml.safe_load((SETTINGS / f"{name}.yaml").read_bytes())


def score_methods(
    folder: Path, methods: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame, seed: int, **settings: Any
) -> dict[str, pd.DataFrame]:
    """Each method's scores of the test table. They are kept in `folder`, so an interrupted run continues."""
    td.compare(train, test=test, methods=methods, seed=seed, seeds=1, out=folder, verbose=False, **settings)
    paths = {label: result_path(folder, seed, parse_method(method)) for label, method in methods.items()}
    return {label: pd.read_parquet(path.with_suffix(".parquet")) for label, path in paths.items()}


def print_table(title: str, rows: list[dict[str, Any]], by: list[str], digits: int = 2) -> None:
    """A Markdown table of each column's mean and standard deviation over the seeds."""
    by_seed = pd.DataFrame(rows).groupby([*by, "seed"], sort=False).mean()
    groups = by_seed.groupby(by, sort=False)
    cells = groups.mean().map(f"{{:.{digits}f}}".format) + " ± " + groups.std().map(f"{{:.{digits}f}}".format)
    cells = cells.where(groups.mean().notna(), "").reset_index()
    print(f"\n{title}\n\n{markdown_table([cells.columns, *cells.to_numpy()])}")
