"""Table 5 and Figures 1 to 5 of the stacking paper, for any log: python pipelines/table5.py CONFIG

The config needs `data.time` and `data.test`, and `training.exposure` for the IPS weights.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit, logit

import tfrec_debias as td
from tfrec_debias.cli import plain_messages
from tfrec_debias.config.methods import parse_method
from tfrec_debias.data.tables.columns import seconds
from tfrec_debias.workflows.studies.compare import result_path
from tfrec_debias.workflows.training.training_run import check_suitable


def contestants(stack):
    """The config's own stack, if its method is one. It follows CatBoost, and so can reuse it."""
    stack = stack if stack.name == "stack" else parse_method("stack")
    bases = {base.name: base for base in stack.bases}
    if set(bases) != {"snips", "catboost"}:
        raise td.InputError("Table 5 is about a stack whose bases are snips and catboost.")
    network = parse_method({"name": "naive", **bases["snips"].model_dump(exclude={"name", "weight_power"})})
    trees = bases["catboost"].model_copy(update={"weight_power": 0.0})
    return {
        "NCF": network,
        "CatBoost, unweighted": trees,
        "Stacking, unweighted": stack.model_copy(update={"bases": [network, trees]}),
        "IPS-NCF": bases["snips"],
        "CatBoost": bases["catboost"],
        "Stacking": stack,
    }


def new_axes(count=1):
    return Figure(figsize=(5 * count, 3.2), layout="constrained").subplots(1, count)


def draw_log(config):
    """Figure 1, the rate by hour, and Figure 2, the rows of each day by their part."""
    data, table = config.data, td.features.encode(config)
    log, reader = table.log, table.reader
    tested = np.concatenate([seconds(rows, data.time) for rows in reader.scan(reader.open(data.test), [data.time])])
    times = pd.to_datetime(np.append(log.time, tested), unit="s", utc=True).tz_convert(data.time_zone)
    observed, hourly, daily = log.outcomes.labelled, new_axes(), new_axes()
    rates = pd.Series(log.outcomes.label[observed]).groupby(times[: len(log)][observed].hour).mean()
    rates.plot(ax=hourly, marker="o", xlabel="hour", ylabel=data.target.output)
    part = np.append(np.where(log.validation, "validation", "train"), ["test"] * len(tested))
    logged = np.append(~log.candidate, np.ones(len(tested), bool))
    counts = pd.crosstab(times[logged].date, part[logged])[["train", "validation", "test"]]
    counts.rename_axis(index=None, columns=None).plot.bar(ax=daily, stacked=True, ylabel="rows")
    return hourly.figure, daily.figure


def draw_curves(runs):
    """Figure 3. The paper draws test rows; these are validation rows."""
    pair = new_axes(2)
    for axes, metric in zip(pair, ("log_loss", "auc"), strict=True):
        for label in ("NCF", "IPS-NCF"):
            curve = runs[label]["curves"][runs[label]["method"]]
            axes.plot(range(1, len(curve) + 1), [epoch[metric] for epoch in curve], marker="o", label=label)
        axes.set(xlabel="epoch", ylabel=f"validation {metric.replace('_', ' ')}")
        axes.locator_params("x", integer=True)
    axes.legend(frameon=False)
    return axes.figure


def draw_calibration(label, rates, platt):
    """Figures 4 and 5: a base's scores of the test rows, before and after the stack's Platt scaling."""
    axes = new_axes()
    for name, values in {"raw": rates, "calibrated": expit(platt[0] * logit(rates) + platt[1])}.items():
        axes.hist(values, np.linspace(0, rates.max(), 60), density=True, histtype="step", label=name)
    axes.set(title=label, xlabel="predicted rate", ylabel="density")
    axes.legend(frameon=False)
    return axes.figure


def main(config, out, seeds):
    if not config.data.time or config.data.test is None:
        raise td.InputError("The config needs data.time and data.test.")
    config, methods = config.replace(backbone={"name": "ncf"}), contestants(config.method)
    for method in methods.values():
        check_suitable(parse_method(method), config.data)
    print(td.compare(config, methods=methods, seeds=seeds, out=out).to_markdown())
    paths = {label: result_path(out, config.training.seed, method) for label, method in methods.items()}
    if not all(path.exists() for path in paths.values()):
        raise td.InputError("A method was left out, so there are no figures.")
    runs = {label: json.loads(path.read_bytes()) for label, path in paths.items()}
    figures = [*draw_log(config), draw_curves(runs)]
    for label in ("IPS-NCF", "CatBoost"):
        rates = pd.read_parquet(paths[label].with_suffix(".parquet"))[config.data.target.output].to_numpy()
        figures.append(draw_calibration(label, rates, runs["Stacking"]["bases"][methods[label].name]["platt"]))
    for number, figure in enumerate(figures, 1):
        figure.savefig(out / f"figure{number}.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/table5"))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with plain_messages():
        main(td.Config.load(arguments.config), arguments.out, arguments.seeds)
