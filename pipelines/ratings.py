"""Tables 1 and 2 and Figures 2 and 3 of the ExtraDebias paper: python pipelines/ratings.py coat FOLDER

The setting is the paper's: MF on ids, logistic propensities, and an isolation forest on the training ratings.
The methods' settings are those saved in settings/NAME.yaml, or with --trials are tuned on held-out training ratings.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import yaml
from matplotlib.figure import Figure
from scipy.stats import t as student_t

import tfrec_debias as td
from tfrec_debias.cli import plain_messages
from tfrec_debias.config import METHODS
from tfrec_debias.config.methods import PAPER_PERCENTILES, PAPER_TAUS
from tfrec_debias.evaluation.metrics import heading

LOADERS = {"coat": td.datasets.load_coat, "yahoo": td.datasets.load_yahoo_r3, "kuairec": td.datasets.load_kuairec}
TABLE_1 = [name for name in METHODS if name not in ("esmm", "dr", "catboost", "stack")]
PAPER, RIVAL = "extradebias-paper", "dce-dr"
PARTS = ["table1", "table2", "figure2", "figure3"]
SWEEPS = {"figure2": ("percentile", "Q, %", PAPER_PERCENTILES), "figure3": ("tau", "tau", PAPER_TAUS)}


def contestants(part, settings):
    if part == "table1":
        return settings
    if part == "table2":
        changes = {f"{terms} alone": {"terms": terms} for terms in ("interpolation", "extrapolation")} | {PAPER: {}}
    else:
        option, _, values = SWEEPS[part]
        changes = {f"{value:g}": {option: value} for value in values}
    return {RIVAL: settings[RIVAL]} | {label: settings[PAPER] | change for label, change in changes.items()}


def draw(comparison, axis_label, k):
    """Means over the seeds with 90% intervals, beside the paper's rival."""
    table = dict(next(iter(comparison.tables.values())))
    rival, count = table.pop(RIVAL), len(comparison.seeds)
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 3), ("auc", f"recall_at_{k}", f"ndcg_at_{k}"), strict=True):
        cells = [row[metric] for row in table.values()]
        reach = [student_t.ppf(0.95, count - 1) * (cell.deviation or 0) / np.sqrt(count) for cell in cells]
        axes.errorbar(list(table), [cell.mean for cell in cells], reach, marker="o", capsize=3, label=PAPER)
        axes.axhline(rival[metric].mean, color="grey", linestyle="--", label=RIVAL)
        axes.set(xlabel=axis_label, title=heading(metric))
    axes.legend(frameon=False)
    return figure


def main(name, folder, out, parts, seeds, trials, settings, **loading):
    ratings = LOADERS[name](folder, **{key: value for key, value in loading.items() if value is not None})
    config = ratings.config(side_features=False, backbone="mf", propensity_model="logistic")
    out = out or Path("runs") / name
    settings = settings or Path(__file__).with_name("settings") / f"{name}.yaml"
    if trials:
        td.compare(config, test=None, methods=TABLE_1, trials=trials, seeds=1, out=out / "tuning")
        settings = Path(shutil.copy(out / "tuning/methods.yaml", out / "settings.yaml"))
    elif not settings.exists():
        raise td.InputError(f"There is no {settings}. Tune the methods with --trials.")
    for part in parts:
        methods = contestants(part, yaml.safe_load(settings.read_text()))
        # The parts share one folder, and with it the runs that they have in common.
        comparison = td.compare(config, methods=methods, seed=1, seeds=seeds, out=out / "runs")
        (out / f"{part}.md").write_text(comparison.to_markdown(), "utf-8")
        print(f"# {part}\n\n{comparison.to_markdown()}")
        if part in SWEEPS:
            draw(comparison, SWEEPS[part][1], ratings.k).savefig(out / f"{part}.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LOADERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, help="default: runs/NAME")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=0, help="tune every method for this many trials")
    parser.add_argument("--settings", type=Path, help="a YAML file of methods by label, in place of the saved one")
    parser.add_argument("--threshold", type=float, help="the least rating or watch ratio that is liked")
    parser.add_argument("--outliers", type=float, default=0.05, help="the share that the isolation forest removes")
    with plain_messages():
        main(**vars(parser.parse_args()))
